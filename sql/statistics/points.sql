-- The localisation scores of counters that predict points.
SELECT split, model, variant, 100 * point_precision AS "precision, %", 100 * point_recall AS "recall, %", images
FROM benchmark
WHERE coalesce(point_precision, point_recall) IS NOT NULL
ORDER BY split, point_recall DESC, model
