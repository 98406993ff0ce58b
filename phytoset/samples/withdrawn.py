"""Removing withdrawn images from the records, so that no later stage opens or uploads them."""

from collections.abc import Mapping

import pandas as pd

from phytoset.schema import Tables
from phytoset.schema.rejections import exclude_records


def remove_withdrawn(rejected_images: Mapping[str, tuple[str, str]], tables: Tables) -> Tables:
    """Return `tables` with some records moved to `withdrawn_records`, and their files rejected.

    Args:
        rejected_images: The `reason` and `detail` of each rejection, by image id.
    """
    rows = [(image_id, *rejection) for image_id, rejection in rejected_images.items()]
    rejections = pd.DataFrame(rows, columns=["image_id", "reason", "detail"], dtype="str")
    removed = tables["records"].merge(rejections, on="image_id")
    files = removed.drop_duplicates(["source", "file"])[["source", "file", "reason", "detail"]]
    remaining = {
        name: exclude_records(table, removed) if "record_id" in table else table
        for name, table in tables.items()
    }
    return remaining | {
        "withdrawn_records": removed,
        "rejections": pd.concat([tables["rejections"], files.assign(stage="records")]),
    }
