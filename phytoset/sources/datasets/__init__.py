"""Readers of named datasets, each with its own layout, taxa and licence."""
