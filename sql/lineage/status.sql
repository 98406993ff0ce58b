-- The rows of `phytoset status`.
SELECT topic, detail FROM (
    SELECT 1, 'release', format('{}, with {} samples, first built {}', release_id, samples, time)
    FROM releases WHERE release_id = getvariable('release_id')
    UNION ALL
    SELECT 2, 'model', format('{}: {}, trained on release {}', model, weights_id, release_id)
        || if(withdrawn_images > 0, format(' with {} images since withdrawn', withdrawn_images), '')
    FROM models WHERE is_current
    UNION ALL
    SELECT 3, 'withdrawn', count(*) || ' samples of this release; run `phytoset build` to exclude them'
    FROM samples SEMI JOIN withdrawn USING (image_id) HAVING count(*) > 0
    UNION ALL
    SELECT 4, 'to review', count(*)::TEXT FROM review_queue HAVING count(*) > 0
) AS lines(step, topic, detail)
ORDER BY step, detail
