-- Up to six readable images for each reason. A withdrawn one is never shown.
SELECT reason, source, file, detail, count(*) OVER (PARTITION BY reason) AS total
FROM rejections JOIN records USING (record_id, source, file) JOIN images USING (image_id)
WHERE fault IS NULL AND image_id NOT IN (SELECT image_id FROM withdrawn)
QUALIFY row_number() OVER (PARTITION BY reason ORDER BY image_id, record_id) <= 6
ORDER BY total DESC, reason, source, file
