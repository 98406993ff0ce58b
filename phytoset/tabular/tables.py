"""Reading a table from delimited text, an xlsx workbook or Parquet."""

import fnmatch
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from phytoset.tabular.delimited import read_delimited
from phytoset.tabular.headers import MAX_UNNAMED_COLUMN, ColumnRequest, Header, normalise_header
from phytoset.tabular.values import require_values

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
# What R, spreadsheets and databases write for a missing value. An identifier may be spelled so too.
MISSING_MARKERS = ("NA", "N/A", "#N/A", "NULL", "\\N")


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    identifiers: Sequence[str] = (),
) -> pd.DataFrame:
    """Return the named columns as text, indexed by row number as a spreadsheet shows it.

    Cells are stripped, blank cells and `MISSING_MARKERS` are null, and blank rows are dropped.

    Args:
        path: The table file.
        required: Column names. The header is the first row that has all of them.
        optional: Column names. An absent one is all null.
        aliases: Column names by normalised header. A key with the wildcard `*` applies only if no
            other header gives that column.
        identifiers: Columns in which `MISSING_MARKERS` stay text, as `NA` may be a site or a user.
    """
    column_names, alias_map = [*required, *optional], aliases or {}
    patterns = {alias: name for alias, name in alias_map.items() if "*" in alias}

    def map_headers(headers: list[str]) -> list[str]:
        names = [alias_map.get(header, header) for header in headers]
        for pattern, column_name in patterns.items():
            if column_name not in names:
                matches = set(fnmatch.filter(names, pattern)).difference(column_names)
                names = [column_name if name in matches else name for name in names]
        return [name if name in column_names else "" for name in names]

    _, table = _read_cells(path, ColumnRequest(required, map_headers))
    return mask_missing(table, identifiers).reindex(columns=column_names).astype("str")


def read_columns(
    path: Path,
    headers: Mapping[str, Sequence[str]],
    required: Sequence[str],
    identifiers: Sequence[str] = (),
) -> pd.DataFrame:
    """Like `read_table`, but with ranked headers for each column. Absent columns are omitted.

    Args:
        path: The table file.
        headers: For each column name, its headers in order of preference; `*` is a wildcard. A
            header is assigned to the first column that lists it.
        required: As in `read_table`.
        identifiers: As in `read_table`.
    """

    def map_headers(file_headers: list[str]) -> list[str]:
        names: dict[str, str] = {}
        for column_name, choices in headers.items():
            patterns = ("*".join(map(normalise_header, choice.split("*"))) for choice in choices)
            matches = (h for pattern in patterns for h in fnmatch.filter(file_headers, pattern))
            names[next((header for header in matches if header not in names), "")] = column_name
        return [header and names.get(header, "") for header in file_headers]

    _, table = _read_cells(path, ColumnRequest(required, map_headers))
    return mask_missing(table[[name for name in headers if name in table]], identifiers)


def read_all_columns(path: Path, required: Sequence[str]) -> pd.DataFrame:
    """Like `read_table`, but with every column, and with `MISSING_MARKERS` left as text.

    A column is named by its normalised header, or `column_<number from 1>` if that is blank.
    """
    return _read_cells(path, ColumnRequest(required, _fill_blank_headers))[1]


def read_original_table(path: Path, required: Sequence[str]) -> pd.DataFrame:
    """Like `read_all_columns`, but with the headers as written, for output that extends a table."""
    header, table = _read_cells(path, _request_all_columns(required))
    return table.set_axis([header.cells[i].strip() for i in header.column_indexes.values()], axis=1)


def read_column(path: Path, name: str) -> pd.Series:
    """Return one column with `MISSING_MARKERS` left as text, and null for a blank cell.

    A blank row is dropped, unless it lies inside a table that has only this column.
    """
    _, table = _read_cells(path, _request_all_columns([name]))
    require_values(path, table, [])
    if len(table.columns) > 1:
        return table[name]
    return table[name].reindex(range(table.index[0], table.index[-1] + 1))


def mask_missing(table: pd.DataFrame, identifiers: Sequence[str] = ()) -> pd.DataFrame:
    """Replace `MISSING_MARKERS` outside the `identifiers` columns by null, and drop blank rows."""
    is_marker = table.isin(MISSING_MARKERS)
    is_missing = is_marker & ~table.columns.isin(identifiers)
    # R writes a blank row with a marker in every cell.
    is_blank_row = (is_marker | table.isna()).all(axis=1) & is_missing.any(axis=1)
    return table.mask(is_missing)[~is_blank_row]


def _request_all_columns(required: Sequence[str]) -> ColumnRequest:
    """Name the other columns by their numbers, so that their headers may repeat."""
    return ColumnRequest(
        required,
        lambda headers: [
            name if not name or name in required else str(index)
            for index, name in enumerate(_fill_blank_headers(headers))
        ],
    )


def _fill_blank_headers(headers: list[str]) -> list[str]:
    return [
        header or (f"column_{column_number}" if column_number <= MAX_UNNAMED_COLUMN else "")
        for column_number, header in enumerate(headers, 1)
    ]


def _read_cells(path: Path, request: ColumnRequest) -> tuple[Header, pd.DataFrame]:
    match path.suffix.lower():
        case ".parquet":
            from phytoset.tabular.parquet import read_parquet

            header, table = read_parquet(path, request)
        case ".xlsx":
            from phytoset.tabular.excel import read_workbook

            header, table = read_workbook(path, request)
        case _:
            header, table = read_delimited(path, request)
    table = pd.DataFrame({name: table[name].str.strip() for name in table}, dtype="str")
    return header, table.mask(table == "").dropna(how="all")
