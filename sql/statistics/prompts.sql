-- The scores of text-prompted counters, by prompt form.
SELECT split, prompted AS method, prompt, model, variant, mae AS "MAE", rmse AS "RMSE", r2 AS "R²", images
FROM prompts
ORDER BY split, method, list_position(['none', 'species', 'ranks'], prompt), model
