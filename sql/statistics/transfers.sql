-- The transfers to and from this release.
SELECT
    trained_on AS "trained on", tested_on AS "tested on", model, variant, protocol,
    mae AS "MAE", rmse AS "RMSE", r2 AS "R²", native_mae AS "native MAE", images, left_out AS "left out"
FROM transfers
WHERE getvariable('release_id') IN (trained_on, tested_on)
ORDER BY trained_on, tested_on, mae
