"""The CSV files without a header row that keras-retinanet and makesense.ai use."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from phytoset import images
from phytoset.errors import InputError
from phytoset.tabular import SEPARATORS, read_text

EXCERPT_BYTES = 1 << 14
MAX_TITLE_CELLS = 2  # A row with more cells is a header or data.
_NUMBER_PATTERN = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")
# The columns' roles, by the cell types of the first row: Image, Number, Text or - for blank.
_LAYOUTS = {
    r"I(NNNN[NT]|-----)": ["image", "x0", "y0", "x1", "y1", "class"],
    r".NNNNINN": ["class", "x0", "y0", "w", "h", "image"],
    r".NNINN": ["class", "x", "y", "image"],
}


def read_headerless_rows(path: Path) -> pd.DataFrame | None:
    """Return the rows with columns named by role, or None if the file has none of the layouts."""
    with path.open("rb") as file:  # The cell types are in ASCII, also in UTF-16 without its zeros.
        excerpt = file.read(EXCERPT_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    for separator in SEPARATORS:
        if layout := _detect_layout(excerpt, separator):
            roles, start_row = layout
            rows = enumerate(_parse_rows(read_text(path), separator), 1)
            padding = [""] * len(roles)
            cells = {i: (row + padding)[: len(roles)] for i, row in rows if i >= start_row}
            table = pd.DataFrame.from_dict(cells, orient="index", dtype="str", columns=roles)
            return table.mask(table == "").dropna(how="all")
    return None


def _detect_layout(text: str, separator: str) -> tuple[list[str], int] | None:
    """Return the columns' roles, and the number of the first row below any title."""
    for index, row in enumerate(_parse_rows(text, separator), 1):
        cell_types = "".join(map(_classify_cell, row))
        for pattern, roles in _LAYOUTS.items():
            if re.fullmatch(f"{pattern}-*", cell_types):
                return roles, index
        if "I" in cell_types or sum(map(bool, row)) > MAX_TITLE_CELLS:
            break
    return None


def _parse_rows(text: str, separator: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(io.StringIO(text, newline=None), delimiter=separator):
            yield [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"{error}; check its quotation marks") from None


def _classify_cell(cell: str) -> str:
    if cell.lower().endswith(tuple(images.IMAGE_SUFFIXES)):
        return "I"
    return "N" if _NUMBER_PATTERN.fullmatch(cell) else "T" if cell else "-"
