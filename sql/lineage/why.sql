-- The history of the file $file of the source $source, in the order of the stages.
WITH
file_records AS (FROM records WHERE source = $source AND file = $file),
file_entry AS (FROM files WHERE source = $source AND file = $file),
kept_records AS (SELECT DISTINCT kept_id AS record_id FROM copies SEMI JOIN file_records USING (record_id)),
released AS (FROM release_samples WHERE image_id IN (SELECT sha256 FROM file_entry)),
events(step, topic, detail) AS (
    SELECT 1, 'file', concat(bytes, ' bytes, SHA-256 ', sha256, ', ' || width || 'x' || height || ' px')
    FROM file_entry
    UNION ALL
    SELECT 2, 'record', concat_ws('; ',
        concat_ws(' ', 'target', target, 'with', count, organ, 'of', coalesce(name, category)),
        'labels in ' || label_file || ', SHA-256 ' || sha256, 'licence ' || license, 'credit ' || credit,
        'group ' || group_id)
    FROM file_records LEFT JOIN files ON files.source = file_records.source AND files.file = file_records.label_file
    UNION ALL
    SELECT 3, 'repair', repair || ': ' || detail FROM repairs WHERE source = $source AND file = $file
    UNION ALL
    SELECT 4, 'review', concat_ws('; ', reviewer || ', round ' || round, 'taxon ' || name,
        'organ ' || organ, 'added ' || add_points::TEXT, 'removed ' || remove_points::TEXT,
        if(exclude, 'excluded', NULL), note)
    FROM corrections WHERE source = $source AND file = $file
    UNION ALL
    SELECT 5, 'name', concat_ws('; ', '"' || name || '": ' || status, 'taken as ' || accepted_name,
        nullif(concat_ws(' > ', kingdom, phylum, class, "order", family, genus), ''),
        'backbone ' || backbone, 'id ' || backbone_id, 'candidates ' || candidates)
    FROM taxa
    WHERE name IN (SELECT name FROM file_records UNION SELECT name FROM ballots SEMI JOIN kept_records USING (record_id))
    UNION ALL
    SELECT 6, 'quality', coalesce(fault,
        format('sharpness {}, brightness {}, contrast {}', sharpness, brightness, contrast))
    FROM images SEMI JOIN file_records USING (image_id)
    UNION ALL
    SELECT 7, 'flag', flag || ': ' || detail FROM flags SEMI JOIN file_records USING (record_id)
    UNION ALL
    SELECT 8, 'copy', source || '/' || file || if(
        (source, file) IN (SELECT source, file FROM samples), ', which is kept', '')
    FROM duplicates
    WHERE cluster IN (SELECT cluster FROM duplicates WHERE source = $source AND file = $file)
        AND (source, file) <> ($source, $file)
    UNION ALL
    SELECT DISTINCT 9, 'overlap', records.source || '/' || records.file
    FROM ties
    JOIN file_records ON file_records.image_id IN (ties.image_id, ties.other_id)
    JOIN records ON records.image_id = if(file_records.image_id = ties.image_id, ties.other_id, ties.image_id)
    WHERE relation = 'overlap'
    UNION ALL
    SELECT 10, 'vote', concat(role, ' ', voter, ' said "', name, '", ',
        coalesce('weight ' || round(weight, 2), 'not counted'))
    FROM ballots SEMI JOIN kept_records USING (record_id)
    UNION ALL
    SELECT 11, 'label', format('{}: {} by {}, confidence {:.2f}, agreement {:.2f}',
        taxon, standing, method, confidence, agreement)
    FROM labels SEMI JOIN kept_records USING (record_id)
    UNION ALL
    SELECT 12, 'split', split || ': ' || placed_by || if(published, '', '; its unit is ' || unit)
    FROM samples JOIN splits USING (record_id, unit, split) SEMI JOIN file_records USING (record_id)
    UNION ALL
    SELECT 13, 'rejected', stage || ', ' || reason || ': ' || detail
    FROM rejections WHERE source = $source AND file = $file
    UNION ALL
    SELECT 14, 'withdrawn', time || ': ' || detail
    FROM withdrawn WHERE image_id IN (SELECT sha256 FROM file_entry)
    UNION ALL
    SELECT DISTINCT 15, 'release', format('{} {}, in {}', time, release_id, split)
    FROM released JOIN releases USING (release_id)
    UNION ALL
    SELECT DISTINCT 16, 'model', format('{} {} of release {}: {}', model, weights_id, release_id,
        CASE split WHEN 'train' THEN 'trained on it' ELSE 'scored on it in ' || split END)
    FROM released JOIN models USING (release_id)
    UNION ALL
    SELECT DISTINCT 17, 'export', format || ' in ' || folder
    FROM exports WHERE image_id IN (SELECT sha256 FROM file_entry)
)
SELECT $source AS source, $file AS file, topic, detail FROM events ORDER BY step, detail
