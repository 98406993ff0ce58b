"""Tables go to standard output; all else goes to standard error."""

import csv
import io
import logging
import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from phytoset.progress import logger, set_progress_tracker
from phytoset.spreadsheets import escape_formula

if TYPE_CHECKING:
    import pandas as pd

MAX_TERMINAL_ROWS = 200


def configure_streams() -> None:
    """Write UTF-8 to standard output, and logs and progress to standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    if sys.stderr.isatty():
        from .terminal import TerminalHandler

        handler = TerminalHandler()
        logger.addHandler(handler)
        set_progress_tracker(handler.track_progress)
    else:
        logger.addHandler(logging.StreamHandler(sys.stderr))
    logger.setLevel(logging.INFO)
    logger.propagate = False


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` as CSV, or as an aligned table if standard output is a terminal."""
    if not sys.stdout.isatty():
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(map(escape_formula, row) for row in rows)
        return
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in columns), box=None)
    remaining_rows = iter(rows)
    for row in islice(remaining_rows, MAX_TERMINAL_ROWS):
        table.add_row(*map(_format_cell, row))
    Console(markup=False, emoji=False).print(table)
    if next(remaining_rows, None):
        logger.info(
            "These are the first %d rows. Redirect the output to get all.", MAX_TERMINAL_ROWS
        )


def print_frame(table: pd.DataFrame) -> None:
    """Print `table` as `print_rows` does."""
    if not sys.stdout.isatty():
        text_columns = table.select_dtypes(["str", "object"])
        formula_columns = (
            name
            for name in text_columns
            if text_columns[name].astype("str").str.match(r"\s*[-+=@]").any()
        )
        table = table.assign(
            **{str(name): table[name].map(escape_formula) for name in formula_columns}
        )
        table.to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    table = table.head(MAX_TERMINAL_ROWS + 1)
    rows = table.astype(object).where(table.notna(), None).itertuples(index=False)
    print_rows(list(table.columns), rows)


def _format_cell(value: object) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
