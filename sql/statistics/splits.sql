-- The size and variety of each split.
SELECT
    split,
    count(*) AS samples,
    round(100 * count(*) / sum(count(*)) OVER (), 1) AS "% of samples",
    sum(count)::BIGINT AS instances,
    round(100 * sum(count) / nullif(sum(sum(count)) OVER (), 0), 1) AS "% of instances",
    count(DISTINCT unit) AS units,
    string_agg(DISTINCT organ, ', ' ORDER BY organ) AS organs,
    string_agg(DISTINCT scale, ', ' ORDER BY scale) AS scales
FROM samples
GROUP BY split
ORDER BY list_position(['train', 'val', 'test'], split)
