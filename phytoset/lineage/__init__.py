"""Lineage queries, which trace images and scores through the releases of a store."""
