-- The samples of every release in the store.
SELECT parse_filename(parse_dirpath(filename)) AS release_id, * EXCLUDE (filename)
FROM read_parquet('releases/[0-9a-f]*/samples.parquet', filename = true, union_by_name = true)
