"""The SQL of the catalogue, as package data."""
