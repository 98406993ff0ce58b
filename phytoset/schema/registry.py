"""The specifications of all columns and tables."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
import pyarrow as pa

from phytoset.schema.stages import (
    counts,
    labels,
    ledgers,
    models,
    quality,
    samples,
    sources,
    taxonomy,
)
from phytoset.schema.types import ColumnSpec, TableSpec

Tables = dict[str, pd.DataFrame]

STAGE_MODULES = (sources, taxonomy, quality, labels, samples, models, counts, ledgers)
COLUMNS: dict[str, ColumnSpec] = {
    name: spec for stage in STAGE_MODULES for name, spec in stage.COLUMNS.items()
}
TABLES: dict[str, TableSpec] = {
    name: spec for stage in STAGE_MODULES for name, spec in stage.TABLES.items()
}


def get_arrow_schema(table: str) -> pa.Schema:
    """Return the Arrow schema of the registered `table`."""
    return pa.schema((name, COLUMNS[name].type) for name in TABLES[table].columns)


def create_frame(table: str, rows: Iterable[dict[Any, Any]] = ()) -> pd.DataFrame:
    """Return `rows` as a DataFrame with the columns and types of `table`, even if it is empty."""
    frame: pd.DataFrame = pa.Table.from_pylist(list(rows), get_arrow_schema(table)).to_pandas()
    return frame
