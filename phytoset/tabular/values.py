"""Parsing and checking the text columns of a table.

Each function takes the file's `path` for its error message, and columns indexed by row number.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from phytoset.errors import InputError

TRUE_VALUES, FALSE_VALUES = ("1", "true", "yes", "y", "t"), ("0", "false", "no", "n", "f")
MONTH_COUNT = 12

_MINUS_SIGN = "\u2212"
_GROUPING_MARKS = " \u00a0\u2009\u202f'\u2019"  # Spaces and apostrophes are never decimal marks.
_DAY_AND_MONTH = r"^(?P<first>\d{1,2})(?P<mark>[./-]) ?(?P<second>\d{1,2})[./-] ?\d{4}\b"
# A four-digit year with a month name or in first position, or Excel's format 3-May-26.
_UNAMBIGUOUS_DATE = r"[^\d:]{3}.*\b\d{4}\b|^\d{4}\D+\d+\D+\d|^\d{1,2}-[A-Za-z]{3}-\d\d\b"


def check_cells(path: Path, column: pd.Series, is_invalid: pd.Series, problem: str) -> None:
    """Raise an `InputError` for the first cell of `column` where `is_invalid` is true.

    Args:
        path: The table file.
        column: The cells as written.
        is_invalid: A mask with the index of `column`.
        problem: Follows the quoted cell in the message, and gives the cause and the remedy.
    """
    if is_invalid.any():
        row_number, value = next(iter(column[is_invalid].fillna("").items()))
        raise InputError(f"{path}, row {row_number}: {column.name} '{value}' {problem}.")


def require_values(path: Path, table: pd.DataFrame, columns: Sequence[str]) -> None:
    """Raise an `InputError` if `table` has no rows, or a blank cell in one of `columns`."""
    if table.empty:
        raise InputError(f"{path} has no rows below its header. Add the data.")
    for name in columns:
        check_cells(path, table[name], table[name].isna(), "is blank. Fill it in")


def parse_booleans(path: Path, column: pd.Series) -> pd.Series:
    """Return a text column as booleans. A blank cell is false."""
    words = column.str.lower().str.removesuffix(".0")
    is_invalid = words.notna() & ~words.isin(TRUE_VALUES + FALSE_VALUES)
    check_cells(path, column, is_invalid, "is not yes or no. Write 1 or 0")
    return words.isin(TRUE_VALUES)


def parse_numbers(path: Path, column: pd.Series) -> pd.Series:
    """Return a text column as floats, with either decimal mark and any thousands separator.

    `1,120` and `1.120` follow the decimal mark of the column's other values. If there are none,
    the point is a decimal mark and the comma is an error.
    """
    with suppress(ValueError):  # The fast path for plain numbers.
        if (values := pd.to_numeric(column).astype(float)).count() == column.count():
            return values
    text = column.str.replace(_MINUS_SIGN, "-")
    point_values = _parse_decimals(text, decimal_mark=".", grouping_mark=",")
    comma_values = _parse_decimals(text, decimal_mark=",", grouping_mark=".")
    uses_point = (point_values.notna() & comma_values.isna()).any()
    uses_comma = (comma_values.notna() & point_values.isna()).any()
    if uses_point == uses_comma:
        is_ambiguous = text.str.contains(",") & (point_values - comma_values).abs().gt(0)
        check_cells(path, column, is_ambiguous, "is ambiguous. Remove the thousands separator")
    values = comma_values if uses_comma and not uses_point else point_values.fillna(comma_values)
    check_cells(path, column, values.isna() & column.notna(), "is not a number. Correct it")
    return values


def parse_times(path: Path, column: pd.Series) -> pd.Series:
    """Return a text column of dates or times as naive UTC timestamps.

    The order of day and month in `03/05/2026` follows the column's other values.
    """
    times = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
    if len(text := column[times.isna()].dropna()):
        parts = text.str.extract(_DAY_AND_MONTH)
        first, second = parts["first"].astype(float), parts["second"].astype(float)
        is_day_first = bool(((first > MONTH_COUNT) | (parts["mark"] == ".")).any())
        is_order_known = is_day_first != (second > MONTH_COUNT).any()
        is_clear = (first.notna() & is_order_known) | (first == second)
        is_clear |= first.isna() & text.str.contains(_UNAMBIGUOUS_DATE)
        # `dayfirst` would also swap the day and month of 2026/05/03.
        for day_first, group in text[is_clear].groupby(first.notna() & is_day_first):
            parsed_times = pd.to_datetime(
                group, format="mixed", dayfirst=bool(day_first), utc=True, errors="coerce"
            )
            times = times.combine_first(parsed_times)
    problem = "is not a date, or could be read in several ways. Write it as 2026-05-31 14:30"
    check_cells(path, column.rename(f"the {column.name}"), times.isna() & column.notna(), problem)
    return times.dt.tz_localize(None)


def _parse_decimals(text: pd.Series, *, decimal_mark: str, grouping_mark: str) -> pd.Series:
    """Return floats, with NaN for a value that does not follow this convention."""
    marks = f"[{grouping_mark}{_GROUPING_MARKS}]"
    is_grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal_mark}]\d*)?")
    ungrouped = text.mask(is_grouped, text.str.replace(marks, "", regex=True))
    ungrouped = ungrouped.mask(ungrouped.str.contains(grouping_mark, regex=False))
    return pd.to_numeric(ungrouped.str.replace(decimal_mark, "."), errors="coerce").astype(float)
