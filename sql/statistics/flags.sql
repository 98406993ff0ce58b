-- The quality flags of records that were kept.
SELECT flag, count(*) AS records, min(source || ': ' || file || '. ' || detail) AS "for example"
FROM flags
GROUP BY flag
ORDER BY records DESC, flag
