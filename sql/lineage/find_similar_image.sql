-- The files whose perceptual hash is nearest to $phash, within $max_distance bits.
WITH distances AS (
    SELECT image_id, bit_count(xor(('0x' || phash)::UBIGINT, ('0x' || $phash)::UBIGINT)) AS distance
    FROM images
)
SELECT DISTINCT source, file, image_id
FROM distances JOIN records USING (image_id)
WHERE distance <= $max_distance AND distance = (SELECT min(distance) FROM distances)
ORDER BY source, file
