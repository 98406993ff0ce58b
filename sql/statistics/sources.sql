-- The samples and rejections of each source, with its licences. The totals are those of funnel.sql.
WITH
outcomes AS (SELECT source, true AS is_sample FROM samples UNION ALL SELECT source, false FROM rejections),
counts AS (
    SELECT source, count(*) AS found, count(*) FILTER (NOT is_sample) AS rejected, count(*) FILTER (is_sample) AS samples
    FROM outcomes
    GROUP BY source
),
terms AS (
    SELECT source, string_agg(DISTINCT license, ', ' ORDER BY license) AS licence, min(credit) AS credit
    FROM records
    GROUP BY source
)
FROM counts LEFT JOIN terms USING (source)
ORDER BY source
