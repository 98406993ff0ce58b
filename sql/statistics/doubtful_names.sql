-- Names that were corrected, or did not resolve to the rank at which they were written.
SELECT name, status, accepted_name AS "resolved to", candidates
FROM taxa
WHERE status IN ('unresolved', 'ambiguous', 'genus-only', 'corrected')
ORDER BY name
