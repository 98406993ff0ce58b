-- The source files behind the score of $model on $split, with their hashes.
SELECT
    CASE samples.split
        WHEN $split THEN 'scored' WHEN 'train' THEN 'trained on' ELSE 'chose the checkpoint'
    END AS part,
    samples.source, samples.file, image_id AS sha256,
    label_file, files.sha256 AS label_sha256,
    count, if(samples.split = $split, predicted, NULL) AS predicted,
    taxon, if(samples.split = $split, predicted_taxon, NULL) AS predicted_taxon,
    scores.weights_id, scores.release_id
FROM samples
JOIN (SELECT DISTINCT weights_id, release_id, variant FROM benchmark WHERE model = $model AND split = $split)
    AS scores ON true
LEFT JOIN files ON files.source = samples.source AND files.file = samples.label_file
LEFT JOIN (FROM predictions WHERE model = $model AND shots = 3) USING (record_id)
LEFT JOIN (
    SELECT record_id, arg_max(predicted_taxon, probability) AS predicted_taxon
    FROM probabilities WHERE model = $model GROUP BY record_id
) USING (record_id)
-- The training data of an external model is unknown.
WHERE samples.split = $split OR (samples.split <> 'test' AND scores.variant <> 'outside')
ORDER BY part, samples.source, samples.file
