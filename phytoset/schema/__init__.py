"""One registry yields the Parquet types, the expectation suites and the data dictionary."""

from phytoset.schema.registry import COLUMNS, TABLES, Tables, create_frame, get_arrow_schema

__all__ = ["COLUMNS", "TABLES", "Tables", "create_frame", "get_arrow_schema"]
