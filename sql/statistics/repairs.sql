-- The repairs made while reading, by source.
SELECT source, repair, count(DISTINCT file) AS images, min(file || ': ' || detail) AS "for example"
FROM repairs
GROUP BY source, repair
ORDER BY source, repair
