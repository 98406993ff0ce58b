"""Factories, fixtures and servers that the tests and benchmarks share."""
