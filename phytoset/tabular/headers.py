"""Finding a table's header and reading the requested columns, whatever the file format."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from phytoset.errors import InputError

MAX_HEADER_ROW = 20
MAX_UNNAMED_COLUMN = 256  # A column further right with a blank header is ignored.
CHUNK_ROWS = 20_000  # Python strings take ten times the memory of Arrow strings.


class MissingColumnError(InputError):
    """No row of the file is a header with all the required columns."""


class DuplicateColumnError(InputError):
    """Two headers map to the same column name."""


class ColumnRequest(NamedTuple):
    """The columns to read.

    Attributes:
        required: The column names that identify the header row.
        map_headers: Maps a row's normalised headers to column names. A blank name skips the column.
    """

    required: Sequence[str]
    map_headers: Callable[[list[str]], list[str]]


class Header(NamedTuple):
    """A header row.

    Attributes:
        layout: The separator or the sheet name under which it was found.
        row_number: One-based, as a spreadsheet shows it.
        cells: The headers as written.
        column_indexes: The zero-based index of each requested column, by column name.
    """

    layout: str
    row_number: int
    cells: Sequence[str]
    column_indexes: dict[str, int]


def normalise_header(header: str) -> str:
    """Return `header` in lower case, with one underscore for each run of punctuation or spaces."""
    return re.sub(r"[\W_]+", "_", header.lower()).strip("_")


def find_header(
    path: Path, rows_by_layout: Mapping[str, Iterable[Sequence[str]]], request: ColumnRequest
) -> Header:
    """Return the first row that has all the required columns.

    Args:
        path: The file, for error messages.
        rows_by_layout: The file's first rows under each candidate separator, or in each sheet.
        request: The columns to look for.
    """
    candidates = []
    for layout, rows in rows_by_layout.items():
        for row_number, cells in enumerate(rows, 1):
            names = request.map_headers([normalise_header(cell) for cell in cells])
            missing_names = [name for name in request.required if name not in names]
            candidates.append((missing_names, row_number, layout, cells, names))
    required_names = ", ".join(request.required)
    if not candidates:
        raise MissingColumnError(f"{path} is empty. It needs the columns {required_names}.")
    missing_names, row_number, layout, cells, names = min(
        candidates, key=lambda candidate: (len(candidate[0]), candidate[1])
    )
    if missing_names:
        raise MissingColumnError(
            f"{path} has no column '{missing_names[0]}'. Its header must name {required_names}."
        )
    column_indexes: dict[str, int] = {}
    for index, name in enumerate(names):
        if name and column_indexes.setdefault(name, index) != index:
            raise DuplicateColumnError(
                f"{path} has two columns that mean '{name}': '{cells[column_indexes[name]]}' and "
                f"'{cells[index]}'. Remove or rename one."
            )
    return Header(layout, row_number, cells, column_indexes)


def collect_columns(rows: Iterable[Sequence[str]], header: Header) -> pd.DataFrame:
    """Return the requested columns of the `rows` below `header`, indexed by row number."""
    chunks = [pd.DataFrame(columns=list(header.column_indexes), dtype="str")]
    for batch in batched(rows, CHUNK_ROWS, strict=False):
        columns = {
            name: [row[index] if index < len(row) else "" for row in batch]
            for name, index in header.column_indexes.items()
        }
        chunks.append(pd.DataFrame(columns, dtype="str"))
    table = pd.concat(chunks, ignore_index=True)
    return table.set_axis(table.index + header.row_number + 1)
