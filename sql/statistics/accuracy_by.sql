-- The classifiers' accuracy on subsets of each split, in the order of `breakdowns`.
WITH numbered AS (SELECT *, row_number() OVER () AS row_index FROM breakdowns)
SELECT facet, split, level, model, variant, 100 * top_1 AS "top-1", 100 * macro_top_1 AS "macro top-1", images
FROM numbered
ORDER BY min(row_index) OVER (PARTITION BY facet), split, min(row_index) OVER (PARTITION BY facet, split, level), top_1 DESC
