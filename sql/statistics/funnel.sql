-- The number of images and targets that remain after each stage that rejects any.
WITH stages AS (
    SELECT stage, count(*) AS rejected, list_position(
        ['records', 'quality', 'duplicates', 'labels', 'review', 'candidates', 'splits', 'exemplars'],
        stage) AS step
    FROM rejections GROUP BY stage
    UNION ALL SELECT 'found', 0, 0
)
SELECT
    if(step = 0, 'found', 'after ' || if(stage = 'records', 'reading', stage)) AS stage,
    ((SELECT count(*) FROM samples) + sum(rejected) OVER () - sum(rejected) OVER (ORDER BY step))::BIGINT AS remaining
FROM stages
ORDER BY step
