-- The files with the hash $sha256, or else those that match $text: a path, a path suffix or an id prefix.
WITH source_files AS (
    SELECT source, file, image_id, record_id FROM records
    UNION ALL
    SELECT source, file, sha256, NULL
    FROM rejections LEFT JOIN files USING (source, file)
    WHERE record_id IS NULL
),
matched AS (
    SELECT source, file, image_id, CASE
        WHEN $sha256 IS NOT NULL THEN if(image_id = $sha256, 1, NULL)
        WHEN source || '/' || file = $text THEN 1
        WHEN ends_with('/' || source || '/' || file, '/' || $text) THEN 2
        WHEN length($text) >= 6 AND (starts_with(image_id, $text) OR starts_with(record_id, $text))
            THEN 3
    END AS priority
    FROM source_files
)
SELECT DISTINCT source, file, image_id
FROM matched
WHERE priority = (SELECT min(priority) FROM matched)
ORDER BY source, file
