"""The `exemplars` stage: three boxes for each sample that show what to count."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import pandas as pd

from phytoset.files import hash_values
from phytoset.samples.box_selection import BOX_COLUMNS, SIZE_QUANTILES, select_instances
from phytoset.schema import Tables, create_frame
from phytoset.schema.rejections import build_rejections, exclude_records

EXEMPLARS_PER_SAMPLE = len(SIZE_QUANTILES)
# Where reference exemplars come from, in order. The same source most likely has the same scale.
REFERENCE_GROUP_COLUMNS = (["taxon", "organ", "scale", "source"], ["taxon", "organ", "scale"])


def choose_exemplars(
    candidates: pd.DataFrame,
    splits: pd.DataFrame,
    instances: pd.DataFrame,
    source_exemplars: pd.DataFrame,
    task: str = "counting",
) -> Tables:
    """Return `exemplars`, and `rejections` for the samples that can have none.

    A sample with fewer than three boxes is completed with reference exemplars from other images,
    which are marked `borrowed`.

    Args:
        candidates: The labelled records.
        splits: The split of each.
        instances: The annotated objects to select from.
        source_exemplars: Boxes that sources supply. A sample that has any gets no others.
        task: Only `counting` has exemplars.
    """
    if task != "counting":
        return {"exemplars": create_frame("exemplars"), "rejections": create_frame("rejections")}
    samples = candidates.merge(splits).fillna({"scale": ""})
    unsupplied = exclude_records(samples, source_exemplars)
    supplied = source_exemplars.sort_values("exemplar").assign(derived=False)
    boxes = pd.concat([supplied, select_instances(unsupplied, instances)])
    boxes = samples.merge(boxes[["record_id", *BOX_COLUMNS, "derived"]]).assign(borrowed=False)
    box_counts = boxes["record_id"].value_counts().reindex(unsupplied["record_id"], fill_value=0)
    unsupplied = unsupplied.assign(missing=EXEMPLARS_PER_SAMPLE - box_counts.to_numpy())
    indexes = [boxes.groupby([*columns, "split"]).indices for columns in REFERENCE_GROUP_COLUMNS]
    image_ids = boxes["image_id"].to_numpy()
    references = [
        (sample["record_id"], row)
        for sample in unsupplied[unsupplied["missing"] > 0].to_dict("records")
        for row in islice(_iterate_references(sample, indexes, image_ids), sample["missing"])
    ]
    borrowed = boxes.iloc[[row for _, row in references]].assign(borrowed=True)
    borrowed["record_id"] = pd.array([record_id for record_id, _ in references], dtype="str")
    table = samples[["record_id"]].merge(pd.concat([boxes, borrowed]))
    empty = exclude_records(samples, table)
    detail = "Neither it nor an image that it may borrow from has an object to show."
    return {
        "exemplars": table.assign(exemplar=table.groupby("record_id").cumcount()),
        "rejections": build_rejections(empty, "exemplars", "no-exemplars", detail),
    }


def _iterate_references(
    sample: dict[Any, Any], indexes: list[dict[Any, Any]], image_ids: Any
) -> Iterator[int]:
    """Yield rows of boxes from the sample's own split, then from train; never another split."""
    start, seen = int(hash_values(sample["record_id"]), 16), set()
    for columns, rows_by_group in zip(REFERENCE_GROUP_COLUMNS, indexes, strict=True):
        for split in (sample["split"], "train"):
            rows = rows_by_group.get((*map(sample.get, columns), split), [])
            # Start at an image's first box, so that one more backbone pass is usually enough.
            first = start % len(rows) if len(rows) else 0
            while first and image_ids[rows[first - 1]] == image_ids[rows[first]]:
                first -= 1
            for step in range(len(rows)):
                row = rows[(first + step) % len(rows)]
                if row not in seen and image_ids[row] != sample["image_id"]:
                    seen.add(row)
                    yield row
