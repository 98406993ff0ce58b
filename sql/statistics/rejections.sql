-- The rejections by stage and reason, with one example of each.
SELECT
    stage,
    reason,
    count(*) AS rejected,
    min(source || ': ' || file || '. ' || detail) AS "for example"
FROM rejections
GROUP BY stage, reason
ORDER BY rejected DESC, reason
