"""Reading Parquet files as text."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from phytoset.errors import InputError
from phytoset.tabular.headers import ColumnRequest, Header, find_header


def read_parquet(path: Path, request: ColumnRequest) -> tuple[Header, pd.DataFrame]:
    """Return the header and the requested columns, indexed by row number from 1."""
    try:
        header = find_header(path, {"": [pq.read_schema(path).names]}, request)
        stored_names = {name: header.cells[i] for name, i in header.column_indexes.items()}
        stored_table = pq.read_table(path, columns=list(stored_names.values()))
        columns = {name: _format_column(stored_table[key]) for name, key in stored_names.items()}
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}. Save it again.") from None
    table = pd.DataFrame(columns, dtype="str")
    return header, table.set_axis(table.index + 1)


def _format_column(column: pa.ChunkedArray) -> pd.Series:
    text: pd.Series = column.cast(pa.string()).to_pandas()
    return text.replace("nan", "") if pa.types.is_floating(column.type) else text
