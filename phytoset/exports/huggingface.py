"""Hugging Face Parquet: one row for each sample, with the image embedded."""

import json
from collections.abc import Iterator
from itertools import count, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from phytoset.exports.contents import ObjectArray, iter_samples_with_objects
from phytoset.exports.context import ExportContext
from phytoset.exports.tables import build_samples_table
from phytoset.parallel import map_files
from phytoset.progress import track_progress

SPLIT_NAMES = {"train": "train", "val": "validation", "test": "test"}
SHARD_BYTES = 400_000_000
# A row group is read whole, so its size is limited.
ROW_GROUP_PIXELS, ROW_GROUP_IMAGES = 100_000_000, 100

_IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_EXEMPLAR = pa.struct(
    {"image_id": pa.string(), "box": pa.list_(pa.float64()), "borrowed": pa.bool_()}
)


def write_huggingface(context: ExportContext) -> None:
    """Write the shards `data/<split>-<index>.parquet`."""
    (context.output_directory / "data").mkdir()
    features = {
        "image": {"_type": "Image"},
        "label": {"_type": "ClassLabel", "names": context.classes},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for split, samples in context.samples.groupby("split"):
        row_groups = _iter_row_groups(context, samples)
        names = (f"data/{SPLIT_NAMES[str(split)]}-{index:05}.parquet" for index in count())
        paths = (context.output_directory / name for name in names)
        row_group = next(row_groups, None)
        while row_group is not None:
            schema, size = row_group.schema.with_metadata(metadata), 0
            with pq.ParquetWriter(next(paths), schema, use_dictionary=False) as shard:
                while row_group is not None and size < SHARD_BYTES:
                    shard.write_table(row_group)
                    size, row_group = size + row_group.nbytes, next(row_groups, None)


def _iter_row_groups(context: ExportContext, samples: pd.DataFrame) -> Iterator[pa.Table]:
    table = build_samples_table(context, samples)
    objects = (array for _, array in iter_samples_with_objects(context.contents.release, samples))
    pixels = (samples["width"] * samples["height"]).clip(lower=ROW_GROUP_PIXELS // ROW_GROUP_IMAGES)
    group_indices = (pixels.cumsum() - 1) // ROW_GROUP_PIXELS
    _, starts, sizes = np.unique(group_indices, return_index=True, return_counts=True)
    ranges = zip(starts, sizes, strict=True)
    for start, size in track_progress(ranges, len(starts), "writing row groups"):
        rows = table.slice(start, size)
        record_ids = rows["record_id"].to_pylist()
        encoded = map_files(context.encode_image, rows["image_id"].to_pylist(), "exporting images")
        images = [
            {"bytes": content, "path": f"{record_id}{suffix}"}
            for record_id, (content, suffix) in zip(record_ids, encoded, strict=True)
        ]
        rows = rows.add_column(0, "image", pa.array(images, _IMAGE))
        if context.contents.is_counting:
            batch_objects = list(islice(objects, int(size)))
            exemplars = list(map(context.contents.get_exemplars, record_ids))
            rows = rows.append_column("points", _build_nested_lists(batch_objects, slice(0, 2)))
            rows = rows.append_column("boxes", _build_nested_lists(batch_objects, slice(2, 6)))
            rows = rows.append_column("exemplars", pa.array(exemplars, pa.list_(_EXEMPLAR)))
        yield rows


def _build_nested_lists(objects: list[ObjectArray], columns: slice) -> pa.Array:
    """Return, for each sample, a list of its objects' values in `columns`."""
    values = np.concatenate(objects)[:, columns]
    object_lists = pa.ListArray.from_arrays(
        np.arange(len(values) + 1) * values.shape[1], values.ravel()
    )
    return pa.ListArray.from_arrays(np.cumsum([0, *map(len, objects)]), object_lists)
