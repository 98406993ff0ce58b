-- The images without a tombstone that share a cluster of copies with a withdrawn one, and its reason.
WITH clustered AS (SELECT image_id, cluster FROM duplicates JOIN records USING (source, file))
SELECT copy.image_id, min(detail)
FROM withdrawn JOIN clustered USING (image_id) JOIN clustered AS copy USING (cluster)
WHERE copy.image_id NOT IN (SELECT image_id FROM withdrawn)
GROUP BY ALL
ORDER BY ALL
