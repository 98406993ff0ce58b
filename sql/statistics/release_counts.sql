-- Named totals of a release, to be plotted across releases.
SELECT split || ' samples', count(*) FROM samples GROUP BY split
UNION ALL
SELECT 'rejected', count(*) FROM rejections
ORDER BY 1 DESC
