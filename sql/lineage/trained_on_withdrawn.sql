-- For each release, how many of its training images have been withdrawn.
SELECT release_id, count(DISTINCT image_id)
FROM release_samples SEMI JOIN withdrawn USING (image_id)
WHERE split = 'train'
GROUP BY release_id
