-- Every source of a release, with the hashes of its files and of its settings.
SELECT source, images, instances, files_id AS "hash of files", settings_id AS "hash of settings"
FROM sources
ORDER BY source
