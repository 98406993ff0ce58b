-- Every release, model and export that contains one of $images, or the kept copy of one.
WITH
requested AS (SELECT unnest($images::TEXT[]) AS image_id),
traced AS (
    FROM requested
    UNION
    SELECT kept.image_id
    FROM requested JOIN records USING (image_id) JOIN copies USING (record_id)
    JOIN records AS kept ON kept.record_id = copies.kept_id
),
release_counts AS (
    SELECT
        release_id,
        count(DISTINCT image_id) AS images,
        format('{} in train, {} in val, {} in test',
            count(DISTINCT image_id) FILTER (split = 'train'),
            count(DISTINCT image_id) FILTER (split = 'val'),
            count(DISTINCT image_id) FILTER (split = 'test')) AS detail
    FROM release_samples SEMI JOIN traced USING (image_id)
    GROUP BY release_id
)
SELECT 'release' AS kind, release_id AS id, time, release_id, images, detail
FROM release_counts JOIN releases USING (release_id)
UNION ALL
SELECT 'model', weights_id, time, release_id, images, model || ': ' || release_counts.detail
FROM release_counts JOIN models USING (release_id)
UNION ALL
SELECT 'export', folder, time, release_id, count(DISTINCT image_id), format
FROM exports SEMI JOIN traced USING (image_id)
GROUP BY folder, time, release_id, format
ORDER BY time, kind
