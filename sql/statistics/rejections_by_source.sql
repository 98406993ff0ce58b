-- The number of rejections of each source and reason, with one example.
SELECT
    source,
    reason,
    count(*) AS rejections,
    min(file) AS "example file",
    arg_min(detail, file) AS detail
FROM rejections
GROUP BY source, reason
ORDER BY rejections DESC, source, reason
