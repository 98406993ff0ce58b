"""Reading CSV and other delimited text."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from pathlib import Path

import pandas as pd

from phytoset.errors import InputError
from phytoset.tabular.headers import (
    MAX_HEADER_ROW,
    ColumnRequest,
    Header,
    collect_columns,
    find_header,
)
from phytoset.tabular.text import read_encoded_text

SEPARATORS = ",;\t|"
HEADER_SEARCH_CHARACTERS = 100_000


def read_delimited(path: Path, request: ColumnRequest) -> tuple[Header, pd.DataFrame]:
    """Return the header and the requested columns. The header decides the separator."""
    content, encoding = read_encoded_text(path)

    def open_lines() -> io.TextIOWrapper:
        return io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace")

    first_lines = open_lines().read(HEADER_SEARCH_CHARACTERS).split("\n")[:MAX_HEADER_ROW]
    first_lines = [f"{line}\n" for line in first_lines] if any(first_lines) else []
    header = find_header(path, {sep: _parse_rows(first_lines, sep) for sep in SEPARATORS}, request)
    if len(header.cells) == 1:  # A plain list, in which a comma is text.
        header = header._replace(layout="\t")
    rows = _parse_rows(open_lines(), header.layout)
    if b'"' in content and (row_number := _find_unbalanced_quote(open_lines(), header)):
        # Databases such as GBIF write tab-separated values in which a quote is plain text.
        if header.layout != "\t" or any('"' in line for line in first_lines[: header.row_number]):
            raise InputError(
                f"{path}, row {row_number}: a cell opens a quotation mark and does not close it, "
                "or is too long. Close or remove the quotation mark."
            )
        rows = (line.removesuffix("\n").split("\t") for line in open_lines())
    body_rows = _check_row_lengths(path, islice(rows, header.row_number, None), header)
    try:
        return header, collect_columns(body_rows, header)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read: {error}. Shorten the cell.") from None


def _parse_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_unbalanced_quote(lines: Iterable[str], header: Header) -> int | None:
    """Return the number of the first row in which a quotation mark merges cells or rows."""
    # The appended line makes an unclosed quote in the last row span two lines.
    parsed_lines, raw_lines = tee(chain(lines, ["\n"]))
    reader = csv.reader(
        parsed_lines, delimiter=header.layout, skipinitialspace=True, strict=header.layout == "\t"
    )
    row_number, line_count = 1, 0
    try:
        for _ in reader:
            row_lines = list(islice(raw_lines, reader.line_num - line_count))
            if len(row_lines) > 1:
                next(_parse_rows(row_lines, header.layout, strict=True))
                if _are_complete_rows(row_lines, header):
                    return row_number
            row_number, line_count = row_number + 1, reader.line_num
    except csv.Error:
        return row_number
    return None


def _are_complete_rows(lines: list[str], header: Header) -> bool:
    """Return whether each line has the header's cell count, as between two unescaped quotes."""
    separator_count = len(header.cells) - 1
    # One comma in each line of a multi-line cell is common by chance.
    min_separator_count = 1 if header.layout == "\t" else 2
    return separator_count >= min_separator_count and all(
        line.count(header.layout) == separator_count for line in lines if line.strip()
    )


def _check_row_lengths(
    path: Path, rows: Iterable[list[str]], header: Header
) -> Iterator[list[str]]:
    column_count = len(header.cells)
    for row_number, row in enumerate(rows, header.row_number + 1):
        if len(row) > column_count and any(map(str.strip, row[column_count:])):
            raise InputError(
                f"{path}, row {row_number} has more cells than the header. "
                f"Put quotes around values that contain {header.layout!r}."
            )
        yield row
