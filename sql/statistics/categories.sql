-- Each taxon and organ, with its split.
SELECT
    taxon, family, organ, scale, split,
    count(*) AS samples,
    sum(count)::BIGINT AS instances,
    min(count) || ' / ' || round(median(count))::BIGINT || ' / ' || max(count) AS "min / median / max"
FROM samples
GROUP BY taxon, family, organ, scale, split
ORDER BY list_position(['train', 'val', 'test'], split), taxon, organ, scale
