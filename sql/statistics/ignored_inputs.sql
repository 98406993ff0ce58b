-- The files, or parts of files, that were skipped while reading, with one example of each rule.
SELECT source, rule, count(DISTINCT file) AS files, min(file || ': ' || detail) AS "for example"
FROM ignored_inputs
GROUP BY source, rule
ORDER BY source, rule
