-- The changes from the release whose views are called old_* to this one, each with its cause.
WITH
old_annotations AS (SELECT record_id, sum(hash(x, y, x0, y0, x1, y1)) AS annotation_hash FROM old_instances GROUP BY 1),
annotations AS (SELECT record_id, sum(hash(x, y, x0, y0, x1, y1)) AS annotation_hash FROM instances GROUP BY 1),
edits AS (SELECT record_id, reviewer, add_points, remove_points FROM corrections),
old_edits AS (SELECT record_id, reviewer, add_points, remove_points FROM old_corrections),
editors AS (
    SELECT record_id, string_agg(DISTINCT reviewer, ', ' ORDER BY reviewer) AS editor
    FROM ((FROM edits EXCEPT FROM old_edits) UNION (FROM old_edits EXCEPT FROM edits))
    GROUP BY 1
),
same_files AS (SELECT source, file FROM files SEMI JOIN old_files USING (source, file, sha256)),
pairs AS (
    SELECT
        record_id, old_sample, new_sample, old_records AS old_record, records AS new_record,
        coalesce(new_sample.source, old_sample.source) AS source,
        coalesce(new_sample.file, old_sample.file) AS file,
        old_annotations.annotation_hash IS DISTINCT FROM annotations.annotation_hash AS is_reannotated,
        record_id IN (SELECT record_id FROM corrections) AS is_reviewed
    FROM old_samples AS old_sample
    FULL JOIN samples AS new_sample USING (record_id)
    LEFT JOIN old_records USING (record_id)
    LEFT JOIN records USING (record_id)
    LEFT JOIN old_annotations USING (record_id)
    LEFT JOIN annotations USING (record_id)
),
changes(change, record_id, before, after, cause) AS (
    SELECT 'added', record_id, NULL, new_sample.split, coalesce(
        (SELECT 'no longer ' || min(reason) FROM old_rejections AS rejection
            WHERE (rejection.source, rejection.file) = (pair.source, pair.file)),
        if(source IN (SELECT source FROM old_sources), 'new file or target', 'new source'))
    FROM pairs AS pair WHERE old_sample.record_id IS NULL
    UNION ALL
    SELECT 'removed', record_id, old_sample.split, NULL, coalesce(
        (SELECT min(reason || ': ' || detail) FROM rejections AS rejection
            WHERE (rejection.source, rejection.file) = (pair.source, pair.file)
                AND coalesce(rejection.record_id, pair.record_id) = pair.record_id),
        if(source IN (SELECT source FROM sources), 'the file or target was removed', 'the source was removed'))
    FROM pairs AS pair WHERE new_sample.record_id IS NULL
    UNION ALL
    SELECT 'relabelled', record_id,
        concat_ws(' / ', old_sample.taxon, old_sample.organ), concat_ws(' / ', new_sample.taxon, new_sample.organ), CASE
        WHEN (old_record.name, old_record.organ) IS DISTINCT FROM (new_record.name, new_record.organ)
            THEN if(is_reviewed AND old_record.name = new_record.name, 'a correction', 'the name in the source changed')
        WHEN standing = 'corrected' THEN 'a correction'
        WHEN standing = 'trusted-source' THEN 'the accepted name changed'
        ELSE 'the votes' END
    FROM pairs JOIN labels USING (record_id)
    WHERE old_sample.taxon <> new_sample.taxon OR old_sample.organ <> new_sample.organ
    UNION ALL
    SELECT 'moved', record_id, old_sample.split, new_sample.split,
        if(old_sample.unit <> new_sample.unit, 'its unit changed; ', '') || placed_by
    FROM pairs JOIN splits USING (record_id) WHERE old_sample.split <> new_sample.split
    UNION ALL
    SELECT 'reannotated', record_id, old_sample.count::TEXT, new_sample.count::TEXT,
        concat_ws(', or ', 'a correction by ' || editor, CASE
            WHEN editor IS NULL OR (source, new_sample.label_file) NOT IN (FROM same_files)
            THEN 'the labels in ' || new_sample.label_file END)
    FROM pairs LEFT JOIN editors USING (record_id)
    WHERE is_reannotated AND old_sample.record_id = new_sample.record_id
    UNION ALL
    SELECT 'replaced', record_id, left(old_sample.image_id, 16), left(new_sample.image_id, 16), 'the image file changed'
    FROM pairs WHERE old_sample.image_id <> new_sample.image_id
    UNION ALL
    SELECT 'redescribed', record_id, before, after, 'the metadata of the source, a copy or the backbone changed'
    FROM (
        SELECT
            record_id,
            concat_ws('; ', old_sample.license, old_sample.credit, old_sample.scale,
                old_sample.group_id, old_sample.family, old_sample."order") AS before,
            concat_ws('; ', new_sample.license, new_sample.credit, new_sample.scale,
                new_sample.group_id, new_sample.family, new_sample."order") AS after
        FROM pairs WHERE old_sample.taxon = new_sample.taxon
    )
    WHERE before <> after
)
SELECT change, source, file, before, after, cause
FROM changes JOIN pairs USING (record_id)
ORDER BY change, source, file, record_id
