-- Each counter's test scores with three exemplars, best first.
SELECT model, mae AS "MAE", rmse AS "RMSE", images, variant, weights_id, release_id
FROM benchmark
WHERE split = 'test' AND shots = 3
ORDER BY mae, model
