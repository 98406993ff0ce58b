-- The images of the source, or under the licence, named $text, and their kept copies.
-- $license is $text in its SPDX spelling, which may be one of several joined by AND.
WITH matches AS (
    SELECT record_id, image_id FROM records
    WHERE source = $text OR lower(license) IN (lower($text), lower($license))
        OR list_contains(string_split(lower(license), ' and '), lower($license))
    UNION
    SELECT NULL, image_id FROM release_samples
    WHERE source = $text OR lower(license) IN (lower($text), lower($license))
        OR list_contains(string_split(lower(license), ' and '), lower($license))
)
SELECT image_id FROM matches
UNION
SELECT records.image_id
FROM matches JOIN copies USING (record_id) JOIN records ON records.record_id = copies.kept_id
