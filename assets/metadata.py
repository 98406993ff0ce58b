"""The metadata that every asset has in the UI: its tables' sizes, a preview and column lineage."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import dagster as dg
import pandas as pd
import pyarrow.parquet as pq

from phytoset.lineage.columns import get_column_lineage
from phytoset.report.plotting import Chart
from phytoset.schema import COLUMNS, TABLES
from phytoset.store.objects import StoredObject
from phytoset.store.stages import Outputs

PlotFunction = Callable[[pd.DataFrame], Chart]
Metadata = dict[str, Any]

MAIN_TABLE_KEY = "table"
MAX_PREVIEW_ROWS = 20
MAX_CELL_LENGTH = 300  # characters


def to_asset_key(asset: str) -> dg.AssetKey:
    """Return the key of an asset that is named with `/` between its parts."""
    return dg.AssetKey(asset.split("/"))


def build_asset_ins(assets: Iterable[str]) -> dict[str, dg.AssetIn]:
    """Return inputs for a variable list of assets, which arrive as keyword arguments."""
    return {
        f"input_{index:04}": dg.AssetIn(to_asset_key(asset)) for index, asset in enumerate(assets)
    }


def sort_inputs(inputs: Mapping[str, Outputs]) -> list[Outputs]:
    """Return the inputs of `build_asset_ins` in the order of its assets."""
    return [inputs[name] for name in sorted(inputs)]


def describe_table(table: str) -> Metadata:
    """Return the definition metadata of an asset whose main table, shown in the UI, is `table`."""
    columns = [
        dg.TableColumn(name, str(COLUMNS[name].type), COLUMNS[name].description)
        for name in TABLES[table].columns
    ]
    return {MAIN_TABLE_KEY: table, "dagster/column_schema": dg.TableSchema(columns)}


def build_metadata(
    outputs: Outputs, inputs: Mapping[str, Outputs], table: str | None, plot: PlotFunction | None
) -> Metadata:
    """Return the metadata of a materialisation.

    Args:
        inputs: The outputs of the asset's parents, by name.
        table: The name of the main table, which `plot` draws.
    """
    metadata: Metadata = {"release": outputs.release_id} if outputs.release_id else {}
    if table:
        metadata |= _describe_main_table(table, outputs[table], inputs, plot)
    for name, stored in outputs.objects.items():
        if stored.is_table and name != table:
            metadata[f"rows of {name}"] = stored.row_count
        else:
            metadata[f"path of {name}"] = dg.MetadataValue.path(stored.path)
    return metadata | {"reused": outputs.is_cached}


def build_table_value(
    columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> dg.TableMetadataValue:
    """Return `rows` as table metadata, in which text from the data stays text, unlike Markdown."""
    records = [
        dg.TableRecord(dict(zip(columns, map(_format_cell, row), strict=True))) for row in rows
    ]
    return dg.MetadataValue.table(records, dg.TableSchema([*map(dg.TableColumn, columns)]))


def build_preview(label: str, rows: pd.DataFrame, row_count: int) -> Metadata:
    """Return the first of `row_count` rows under `label`, with a notice if any are left out."""
    first_rows = rows.head(MAX_PREVIEW_ROWS).astype(object)
    values = first_rows.where(first_rows.notna(), None).itertuples(index=False)
    metadata: Metadata = {label: build_table_value(list(rows.columns), values)}
    if row_count > len(first_rows):
        notice = f"The first {len(first_rows)} of {row_count:,} rows. `phytoset sql` shows all."
        metadata[f"{label} extent"] = notice
    return metadata


def _describe_main_table(
    table: str, stored: StoredObject, inputs: Mapping[str, Outputs], plot: PlotFunction | None
) -> Metadata:
    metadata: Metadata = {"dagster/row_count": stored.row_count}
    if not stored.row_count:
        return metadata
    if plot:
        metadata["plot"] = dg.MetadataValue.md(plot(stored.read()).to_markdown())
    first_rows = next(pq.ParquetFile(stored.path).iter_batches(MAX_PREVIEW_ROWS))
    metadata |= build_preview(
        "preview", pd.DataFrame(first_rows.to_pylist(), dtype=object), stored.row_count
    )
    return metadata | _describe_column_lineage(table, _list_filled_columns(stored), inputs)


def _list_filled_columns(stored: StoredObject) -> set[str]:
    """Return the columns with any value. Those of the other task have none, and so no origin."""
    footer = pq.read_metadata(stored.path)
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    return {
        chunk.path_in_schema.partition(".")[0]
        for group in groups
        for chunk in map(group.column, range(group.num_columns))
        if not chunk.statistics or chunk.statistics.null_count < chunk.num_values
    }


def _describe_column_lineage(
    table: str, columns: set[str], inputs: Mapping[str, Outputs]
) -> Metadata:
    lineage = get_column_lineage(table, {asset: inputs[asset].objects for asset in inputs})
    origins = {
        column: sorted({(asset, origin) for asset, _, origin in lineage[column]})
        for column in lineage
        if column in columns
    }
    # Open-source Dagster stores its own lineage type but does not draw it, hence the table.
    rows = [(column, ", ".join(map(".".join, pairs))) for column, pairs in origins.items()]
    dependencies = {
        column: [dg.TableColumnDep(to_asset_key(asset), origin) for asset, origin in pairs]
        for column, pairs in origins.items()
    }
    return {
        "column lineage": build_table_value(["column", "derived from"], rows),
        "dagster/column_lineage": dg.TableColumnLineage(dependencies),
    }


def _format_cell(value: object) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) <= MAX_CELL_LENGTH else f"{text[:MAX_CELL_LENGTH]}… (shortened)"
