-- The images of the source $source, in the current build or in any release.
SELECT image_id FROM records WHERE source = $source
UNION
SELECT image_id FROM release_samples WHERE source = $source
