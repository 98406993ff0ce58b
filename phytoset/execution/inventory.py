"""The image and instance counts of each source."""

import pandas as pd

from phytoset.schema import Tables, create_frame
from phytoset.sources.scan import hash_file_table


def compute_inventory(
    entries: dict[str, str], records: pd.DataFrame, files: pd.DataFrame, images: pd.DataFrame
) -> Tables:
    """Return the table `sources`. Only images that can be decoded are counted.

    Args:
        entries: A hash of each source's settings, by name.
    """
    is_readable = ~records["image_id"].isin(images.loc[images["fault"].notna(), "image_id"])
    files_by_source = dict(iter(files.groupby("source")))
    rows = (
        {
            "source": name,
            "images": source_records.loc[source_records["is_readable"], "file"].nunique(),
            "instances": int(source_records.loc[source_records["is_readable"], "count"].sum()),
            "settings_id": entries[str(name)],
            "files_id": hash_file_table(files_by_source[name]),
        }
        for name, source_records in records.assign(is_readable=is_readable).groupby("source")
    )
    return {"sources": create_frame("sources", rows)}
