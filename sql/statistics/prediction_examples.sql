-- The largest errors of the best counter on val; then its best, median and worst sample of each category.
-- A prediction that rounds to the annotated count is not an error.
WITH best_model AS (
    SELECT arg_min(model, (variant = 'outside', model = 'constant', split <> 'val', mae)) AS model
    FROM benchmark
    WHERE shots = 3
),
ranked AS (
    SELECT
        samples.*, model, predicted, coalesce(points, []) AS points,
        abs(predicted - count) AS absolute_error,
        row_number() OVER (ORDER BY absolute_error DESC, record_id) AS overall_rank,
        row_number() OVER (category ORDER BY absolute_error, record_id) AS category_rank,
        count(*) OVER category AS category_size,
        dense_rank() OVER (ORDER BY split, taxon, organ, scale) AS category_number
    FROM predictions JOIN best_model USING (model) JOIN samples USING (record_id)
    WHERE shots = 3 AND model <> 'constant'
    WINDOW category AS (PARTITION BY split, taxon, organ, scale)
)
SELECT *, 'largest' AS selection, overall_rank AS sort_key
FROM ranked
WHERE overall_rank <= 6 AND absolute_error >= 0.5
UNION ALL
SELECT
    *, CASE category_rank WHEN category_size THEN 'worst' WHEN 1 THEN 'best' ELSE 'median' END,
    6 + row_number() OVER (ORDER BY category_number, category_rank)
FROM ranked
WHERE category_rank IN (1, (category_size + 1) // 2, category_size) AND category_number <= 16
ORDER BY sort_key
