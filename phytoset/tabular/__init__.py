"""Reading users' text files and tables, as people and spreadsheets save them."""

from phytoset.tabular.delimited import SEPARATORS
from phytoset.tabular.headers import (
    CHUNK_ROWS,
    DuplicateColumnError,
    MissingColumnError,
    normalise_header,
)
from phytoset.tabular.tables import (
    MISSING_MARKERS,
    TABLE_SUFFIXES,
    mask_missing,
    read_all_columns,
    read_column,
    read_columns,
    read_original_table,
    read_table,
)
from phytoset.tabular.text import read_json, read_text
from phytoset.tabular.values import (
    FALSE_VALUES,
    TRUE_VALUES,
    check_cells,
    parse_booleans,
    parse_numbers,
    parse_times,
    require_values,
)

__all__ = [
    "CHUNK_ROWS", "FALSE_VALUES", "MISSING_MARKERS", "SEPARATORS", "TABLE_SUFFIXES", "TRUE_VALUES",
    "DuplicateColumnError", "MissingColumnError", "check_cells", "mask_missing",
    "normalise_header", "parse_booleans", "parse_numbers", "parse_times", "read_all_columns",
    "read_column", "read_columns", "read_json", "read_original_table", "read_table", "read_text",
    "require_values",
]  # fmt: skip
