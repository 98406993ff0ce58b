-- The release's mix of licences.
SELECT license AS licence, count(*) AS samples, count(DISTINCT source) AS sources
FROM samples
GROUP BY license
ORDER BY samples DESC, license
