-- Records that did not end as exactly one sample or one rejection, and outcomes with no record.
WITH outcomes AS (
    SELECT record_id FROM samples
    UNION ALL
    SELECT record_id FROM rejections WHERE record_id IS NOT NULL
)
SELECT records.source, records.file, count(outcomes.record_id) AS outcomes
FROM records FULL JOIN outcomes ON records.record_id = outcomes.record_id
GROUP BY records.record_id, records.source, records.file
HAVING outcomes <> 1 OR records.record_id IS NULL
