-- Samples whose count differs from their number of instances inside the image.
SELECT samples.source, samples.file, samples.count, count(instances.x) AS points
FROM samples
LEFT JOIN instances
    ON instances.record_id = samples.record_id
    AND (samples.published OR (instances.x <= samples.width AND instances.y <= samples.height))
GROUP BY samples.record_id, samples.source, samples.file, samples.count
HAVING points <> samples.count
