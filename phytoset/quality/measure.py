"""The `images` stage: the measures of each distinct image."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from phytoset.quality.image_descriptors import ImageDescriptor, open_descriptor_cache
from phytoset.schema import Tables, create_frame


def measure_images(
    records: pd.DataFrame, *, source_directories: Mapping[str, Path], cache_directory: Path
) -> Tables:
    """Return the table `images`. Only images that `cache_directory` lacks are decoded."""
    with open_descriptor_cache(records, source_directories, cache_directory) as cache:
        rows = [
            {"image_id": image_id, **ImageDescriptor.unpack(cache[image_id]).measures}
            for image_id in sorted(set(records["image_id"]))
        ]
    return {"images": create_frame("images", rows)}
