-- The store's releases, newest first.
SELECT
    release_id, time, samples,
    release_id = getvariable('release_id') AS current,
    (SELECT string_agg(tag, ' ' ORDER BY tag) FROM tags WHERE tags.release_id = r.release_id) AS tags,
    pruned
FROM releases AS r
ORDER BY time DESC
