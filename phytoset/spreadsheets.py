"""Preventing formula injection in CSV files that may be opened in a spreadsheet."""

import csv
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_PREFIX = r"[=+\-@'\t\r]"
# Many ids start with a sign, which executes nothing unless `(`, `|` or `!` follows.
_EXECUTABLE_FORMULA = re.compile(r"^(?=\s*(=|[-+@].*[(|!]))", re.DOTALL)


def escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would execute.

    The change is minimal, for output that programs read too.
    """
    return _EXECUTABLE_FORMULA.sub("'", value) if isinstance(value, str) else value


def encode_spreadsheet_csv(table: pd.DataFrame) -> bytes:
    """Return `table` as UTF-8 CSV with a byte order mark, with all formula-like text escaped."""
    escaped_table = table.replace(f"^({_FORMULA_PREFIX})", r"'\1", regex=True)
    text = escaped_table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    return text.encode("utf-8-sig")


def unescape_formulas(column: pd.Series) -> pd.Series:
    """Reverse the escaping of `encode_spreadsheet_csv` in a text column."""
    return column.str.replace(f"^'({_FORMULA_PREFIX})", r"\1", regex=True)
