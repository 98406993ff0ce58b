-- Each classifier's test scores, best first.
SELECT model, macro_top_k AS "macro top-1", top_k AS "top-1", images, variant, weights_id, release_id
FROM benchmark
WHERE split = 'test' AND k = 1
ORDER BY macro_top_k DESC, model
