-- The counters' errors on subsets of each split, in the order of `breakdowns`.
WITH numbered AS (SELECT *, row_number() OVER () AS row_index FROM breakdowns)
SELECT facet, split, level, model, variant, mae AS "MAE", rmse AS "RMSE", relative_error AS "relative error", images
FROM numbered
ORDER BY min(row_index) OVER (PARTITION BY facet), split, min(row_index) OVER (PARTITION BY facet, split, level), mae
