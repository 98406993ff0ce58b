"""Reading xlsx workbooks."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
from openpyxl import load_workbook

from phytoset.errors import InputError
from phytoset.tabular.headers import (
    MAX_HEADER_ROW,
    ColumnRequest,
    Header,
    collect_columns,
    find_header,
)

MAX_UNPACKED_BYTES = 2 << 30
_READ_ERRORS = (OSError, zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, ValueError)


def read_workbook(path: Path, request: ColumnRequest) -> tuple[Header, pd.DataFrame]:
    """Return the header and the requested columns of the first sheet that has them."""
    try:
        with path.open("rb") as file:
            members = zipfile.ZipFile(file).infolist()
            if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to more than 2 GiB. Save it as CSV.")
            workbook = load_workbook(file, read_only=True, data_only=True)
            first_rows = {}
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # Some writers store wrong dimensions.
                values = sheet.iter_rows(max_row=MAX_HEADER_ROW, values_only=True)
                first_rows[sheet.title] = _format_rows(values)
            header = find_header(path, first_rows, request)
            values = workbook[header.layout].iter_rows(
                min_row=header.row_number + 1,
                max_col=max(header.column_indexes.values(), default=0) + 1,
                values_only=True,
            )
            return header, collect_columns(_format_rows(values), header)
    except _READ_ERRORS as error:
        raise InputError(f"{path} cannot be read as xlsx: {error}. Save it again.") from None


def _format_rows(rows: Iterable[Iterable[object]]) -> Iterator[list[str]]:
    return ([_format_cell(value) for value in row] for row in rows)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # The precision that Excel shows.
    return "" if value is None else str(value)
