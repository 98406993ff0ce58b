"""The Parquet tables and credits that accompany every format."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from phytoset.exports.contents import GEOMETRY_COLUMNS, iter_instance_batches
from phytoset.exports.context import ExportContext
from phytoset.schema import COLUMNS as RELEASE_COLUMNS
from phytoset.schema.types import INTEGER, TEXT, ColumnSpec
from phytoset.spreadsheets import encode_spreadsheet_csv
from phytoset.store.objects import conform_to_schema
from phytoset.vocabulary import RANKS

EXPORT_COLUMNS = {
    **RELEASE_COLUMNS,
    "image_id": ColumnSpec(
        TEXT, "SHA-256 of the original image file, by which phytoset traces it."
    ),
    "path": ColumnSpec(TEXT, "The image's file in this export."),
    "file_name": ColumnSpec(TEXT, "The same without its directories, which is unique too."),
    "label": ColumnSpec(INTEGER, "The index of the class, from 0."),
    "group": ColumnSpec(INTEGER, "The same for images of one plant, plot, flight or observation."),
}
# An allow list, so that a column that releases gain later is not exported by accident.
PUBLIC_COLUMNS = [
    *("record_id", "image_id", "path", "file_name", "split", "fold", "label"),
    *("taxon", *RANKS, "taxon_vector", "conservation_status", "organ", "scale", "count"),
    *("width", "height", "group", "source", "license", "credit"),
]
# Names of files and plots, and observation ids, can reveal where a plant grows.
PRIVATE_COLUMNS = ["file", "group_id"]


def build_samples_table(context: ExportContext, samples: pd.DataFrame) -> pa.Table:
    """Return the exported columns of `samples`, a subset of `context.samples`."""
    names = [*PUBLIC_COLUMNS, *PRIVATE_COLUMNS] if context.keep_metadata else PUBLIC_COLUMNS
    columns = {}
    for name in filter(samples.columns.__contains__, names):
        values, arrow_type = samples[name], EXPORT_COLUMNS[name].type
        has_values = values.notna().any()
        columns[name] = (
            pa.array(values).cast(arrow_type) if has_values else pa.nulls(len(values), arrow_type)
        )
    return pa.table(columns)


def write_tables(context: ExportContext) -> None:
    """Write `CREDITS.csv` and `tables/`."""
    samples, directory = context.samples, context.output_directory / "tables"
    credit_columns = ["path", "record_id", "source", "license", "credit"]
    (context.output_directory / "CREDITS.csv").write_bytes(
        encode_spreadsheet_csv(samples.filter(credit_columns))
    )
    directory.mkdir()
    pq.write_table(build_samples_table(context, samples), directory / "samples.parquet")
    if not context.contents.is_counting:
        return
    pq.write_table(
        conform_to_schema("exemplars", context.contents.exemplars), directory / "exemplars.parquet"
    )
    columns = ["object_class", *GEOMETRY_COLUMNS]
    schema = pa.schema((name, EXPORT_COLUMNS[name].type) for name in ["record_id", *columns])
    with pq.ParquetWriter(directory / "instances.parquet", schema) as writer:
        for batch in iter_instance_batches(context.contents.release, samples["record_id"], columns):
            writer.write_batch(batch)
