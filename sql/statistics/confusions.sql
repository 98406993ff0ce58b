-- The pairs of species that the best classifier on val confuses most often. Each has its most
-- confident error, and a training image of the predicted species.
WITH
best_model AS (SELECT arg_min(model, (split <> 'val', -macro_top_k, model)) AS model FROM benchmark WHERE k = 1),
top_predictions AS (
    SELECT
        model, record_id, max(probability) AS probability,
        arg_max(predicted_taxon, (probability, predicted_taxon)) AS predicted_taxon
    FROM probabilities JOIN best_model USING (model)
    GROUP BY model, record_id
),
errors AS (
    SELECT model, taxon, predicted_taxon, probability, image_id, source, file, count(*) OVER pair AS error_count
    FROM top_predictions JOIN samples USING (record_id)
    WHERE predicted_taxon <> taxon
    WINDOW pair AS (PARTITION BY least(taxon, predicted_taxon), greatest(taxon, predicted_taxon))
    QUALIFY row_number() OVER (pair ORDER BY probability DESC, record_id) = 1
),
reference_images AS (
    SELECT taxon AS predicted_taxon, arg_min(image_id, (split <> 'train', image_id)) AS reference_id
    FROM samples
    GROUP BY taxon
)
FROM errors JOIN reference_images USING (predicted_taxon)
ORDER BY error_count DESC, probability DESC, taxon
LIMIT 9
