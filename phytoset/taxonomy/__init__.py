"""Resolving scientific names to accepted taxa with seven ranks."""
