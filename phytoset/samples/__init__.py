"""Assembling the samples of a release: labels, taxon vectors and exemplars."""
