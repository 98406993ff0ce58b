-- The counters' scores, best first within each split and number of exemplars.
SELECT
    split, shots, model, variant,
    mae AS "MAE", format('± {:.2f}', mae_sd) AS "MAE SD",
    format('{:.2f} to {:.2f}', mae_low, mae_high) AS "MAE, 95 %",
    rmse AS "RMSE", format('± {:.2f}', rmse_sd) AS "RMSE SD",
    r2 AS "R²", images, derived_exemplars AS "with derived exemplars"
FROM benchmark
ORDER BY split, shots DESC, mae
