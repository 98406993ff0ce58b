"""Finding fixed-camera pairs in which only the background matches."""

from collections.abc import Iterator

import cv2
import numpy as np
import pandas as pd

from phytoset.quality.features import Array
from phytoset.quality.image_descriptors import ImageDescriptor
from phytoset.store.caches import BlobCache

MIN_SERIES_LENGTH = 12  # images; fewer do not determine their background
BACKGROUND_SAMPLE_SIZE = 31  # images whose median is the background
MIN_FOREGROUND_CORRELATION = 0.5
# The middle frames of a time series equal its median, so their residuals do not correlate. They
# stay tied if they differ by less than this fraction of a typical residual.
MAX_STEP = 0.8


def find_background_only_pairs(static_pairs: pd.DataFrame, descriptors: BlobCache) -> list[int]:
    """Return the index of the `static_pairs` that do not correlate once the background is removed.

    `static_pairs` has `image_id` and `other_id`, which are keys of `descriptors`.
    """
    indices = []
    for ids, pairs in iterate_series(static_pairs):
        sample = [_load_pixels(descriptors, image_id) for image_id in ids[:BACKGROUND_SAMPLE_SIZE]]
        background = _normalise_pixels(np.median(sample, axis=0))
        residuals = {}
        for image_id in ids:
            pixels = _load_pixels(descriptors, image_id)
            residuals[image_id] = pixels - (pixels * background).sum() * background
        max_step = MAX_STEP * np.median(list(map(cv2.norm, residuals.values())))
        for index, first_id, second_id in pairs[["image_id", "other_id"]].itertuples():
            first, second = residuals[first_id], residuals[second_id]
            correlation = round(
                float((_normalise_pixels(first) * _normalise_pixels(second)).sum()), 2
            )
            if correlation < MIN_FOREGROUND_CORRELATION and cv2.norm(first - second) > max_step:
                indices.append(index)
    return indices


def iterate_series(static_pairs: pd.DataFrame) -> Iterator[tuple[list[str], pd.DataFrame]]:
    """Yield the image ids and pairs of each connected component with `MIN_SERIES_LENGTH` images."""
    if len(static_pairs) < MIN_SERIES_LENGTH - 1:
        return
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends, ids = pd.concat([static_pairs["image_id"], static_pairs["other_id"]]).factorize()
    first, second = ends.reshape(2, -1)
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(len(ids), len(ids)))
    components = connected_components(graph, directed=False)[1]
    for _, pairs in static_pairs.groupby(components[first]):
        members = sorted({*pairs["image_id"], *pairs["other_id"]})
        if len(members) >= MIN_SERIES_LENGTH:
            yield members, pairs


def _load_pixels(descriptors: BlobCache, image_id: str) -> Array:
    thumbnail = ImageDescriptor.unpack(descriptors[image_id]).thumbnail.astype(np.float32)
    return _normalise_pixels(cv2.resize(thumbnail, (48, 48), interpolation=cv2.INTER_AREA))


def _normalise_pixels(pixels: Array) -> Array:
    centred = pixels - pixels.mean()
    return np.asarray(centred / (cv2.norm(centred) + 1e-9))
