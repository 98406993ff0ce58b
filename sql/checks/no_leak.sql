-- Units, groups, images, copies and overlaps that lie in more than one split. A published split is exempt.
SELECT coalesce(unit, image_id, group_id) AS leaked, list(DISTINCT split) AS splits
FROM samples
WHERE NOT published
GROUP BY GROUPING SETS (unit, image_id, group_id)
HAVING leaked IS NOT NULL AND count(DISTINCT split) > 1
UNION ALL
SELECT first_sample.file || ' and ' || second_sample.file, [first_sample.split, second_sample.split]
FROM ties
JOIN samples AS first_sample USING (image_id)
JOIN samples AS second_sample ON second_sample.image_id = ties.other_id
WHERE first_sample.split <> second_sample.split AND NOT first_sample.published AND NOT second_sample.published
