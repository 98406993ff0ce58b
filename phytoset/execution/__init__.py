"""Build internals: input fingerprints, run records, model training and promotion."""
