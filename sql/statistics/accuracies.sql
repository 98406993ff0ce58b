-- The classifiers' scores, best first within each split and k.
SELECT
    split, k, model, variant,
    100 * top_k AS "top-k", 100 * macro_top_k AS "macro top-k",
    100 * average_k AS "average-k", 100 * macro_average_k AS "macro average-k",
    set_size AS "mean set size", images
FROM benchmark
ORDER BY split, k, macro_top_k DESC
