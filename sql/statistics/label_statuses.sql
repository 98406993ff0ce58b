-- The labels by status and method.
SELECT standing, method, count(*) AS records
FROM labels
GROUP BY standing, method
ORDER BY records DESC, standing, method
