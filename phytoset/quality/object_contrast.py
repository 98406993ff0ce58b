"""Contrast at full resolution around annotated objects, which a thumbnail may not resolve."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from phytoset import images
from phytoset.files import hash_values
from phytoset.quality.features import apply_gaussian_blur
from phytoset.quality.image_descriptors import FINE_SIGMA
from phytoset.store.caches import map_with_cache
from phytoset.store.code_versions import get_code_version

MAX_OBJECT_COUNT = 5  # per record
WINDOW_RADIUS = 32  # px


def measure_object_contrast(
    records: pd.DataFrame, instances: pd.DataFrame, paths: Mapping[str, Path], cache_directory: Path
) -> dict[str, float]:
    """Return by `record_id` the highest contrast, from 0 to 1, around its first few `instances`.

    Records with no instance are omitted. `paths` holds a file for each image id.
    """
    points = records[["record_id", "image_id"]].merge(instances[["record_id", "x", "y"]])
    keys, tasks = {}, {}
    for (record_id, image_id), rows in points.groupby(["record_id", "image_id"]):
        centres = rows[["x", "y"]].to_numpy(int)[:MAX_OBJECT_COUNT].tolist()
        keys[str(record_id)] = key = hash_values(image_id, centres)
        tasks[key] = paths[str(image_id)], centres
    cache_path = cache_directory / f"contrast/{get_code_version(__name__)}.json"
    contrasts = map_with_cache(cache_path, _measure_windows, tasks, "measuring") if tasks else {}
    return {record_id: contrasts[key] for record_id, key in keys.items()}


def _measure_windows(task: tuple[Path, list[list[int]]]) -> float:
    path, centres = task
    grey, ranges = np.asarray(images.decode_image(path).convert("L")), [0.0]
    for x, y in centres:
        rows, columns = (
            slice(*np.clip([c - WINDOW_RADIUS, c + WINDOW_RADIUS], 0, None)) for c in (y, x)
        )
        if (window := grey[rows, columns]).size:
            ranges.append(float(np.ptp(apply_gaussian_blur(window.astype(np.float32), FINE_SIGMA))))
    return round(max(ranges) / 255, 3)
