"""Distinguishing copies from separate exposures whose grayscale thumbnails are alike."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from phytoset import images
from phytoset.errors import InputError
from phytoset.files import hash_file
from phytoset.quality import align
from phytoset.quality.compare import compare_images
from phytoset.quality.features import Array
from phytoset.quality.image_descriptors import (
    ImageDescriptor,
    get_image_paths,
    open_descriptor_cache,
)
from phytoset.quality.padding import compute_content_mask, measure_corner_padding
from phytoset.quality.residuals import measure_residual
from phytoset.store.caches import BlobCache
from phytoset.store.code_versions import get_code_version

# The resolutions of the comparison. Most changes show at the first, which decodes quickly.
PIXEL_COUNTS = (500_000, 25_000_000)
GRID_SIDE = 12  # the alignment is refined at this many points along each axis
MIN_TRACKED_POINTS = 12
MIN_ROTATION = 0.5  # degrees from a right angle
CORNER_MARGIN = 0.02  # of the side; the tip of a blank corner runs along the border, undetected


def find_changed_pairs(
    ties: pd.DataFrame,
    records: pd.DataFrame,
    directories: Mapping[str, Path],
    cache_directory: Path,
) -> pd.Series:
    """Whether each row of `ties` is an apparent copy that is in fact a separate exposure.

    Only apparent copies are decoded, from the sources' `directories`, and `cache_directory` keeps
    the result.
    """
    keys = ties["image_id"] + " " + ties["other_id"]
    pairs = {key: key.split() for key in keys[ties["relation"] == "copy"]}
    if not pairs:
        return pd.Series(False, ties.index)
    with (
        open_descriptor_cache(records, directories, cache_directory) as descriptors,
        closing(BlobCache(cache_directory / "changes", get_code_version(__name__))) as results,
    ):
        compare = partial(_compare_pair, descriptors, get_image_paths(records, directories))
        results.fill(compare, pairs, "confirming copies")
        return keys.isin([key for key in pairs if results[key] == b"changed"])


def _compare_pair(descriptors: BlobCache, paths: Mapping[str, Path], image_ids: list[str]) -> bytes:
    files = [paths[image_id] for image_id in image_ids]
    pair = [ImageDescriptor.unpack(descriptors[image_id]) for image_id in image_ids]
    capture_times = {descriptor.measures["capture_time"] for descriptor in pair} - {""}
    is_changed = len(capture_times) > 1 or any(r > 1 for r in _measure_residuals(files, pair))
    for image_id, file in zip(image_ids, files, strict=True):
        if hash_file(file) != image_id:
            raise InputError(f"{file} changed during the build. Build again.")
    return b"changed" if is_changed else b"same"


def _measure_residuals(paths: list[Path], descriptors: list[ImageDescriptor]) -> Iterator[float]:
    """The residual at each of `PIXEL_COUNTS`, up to the resolution that both images have."""
    thumbnails = [descriptor.thumbnail for descriptor in descriptors]
    sizes = [np.array(images.read_header(path)[:2]) for path in paths]
    from_thumbnails = [
        _create_scaling(t.shape[::-1], s) for t, s in zip(thumbnails, sizes, strict=True)
    ]
    affine = _align_thumbnails(*descriptors)
    transform = from_thumbnails[1] @ affine @ np.linalg.inv(from_thumbnails[0])
    # Along each of its axes, an image is reduced to the resolution of the other.
    common_sizes = [
        size * np.minimum(np.linalg.norm(matrix[:2, :2], axis=0), 1)
        for size, matrix in zip(sizes, (transform, np.linalg.inv(transform)), strict=True)
    ]
    angle = math.degrees(math.atan2(affine[1, 0], affine[0, 0]))
    is_rotated = MIN_ROTATION < angle % 90 < 90 - MIN_ROTATION
    corners = list(map(measure_corner_padding, thumbnails))
    for pixel_count in PIXEL_COUNTS:
        zoom = min((pixel_count / max(map(np.prod, common_sizes))) ** 0.5, 1)
        shapes = [tuple(max(round(side * zoom), 1) for side in size) for size in common_sizes]
        first, second = map(_decode_resized, paths, shapes, strict=False)
        masks = [
            _create_content_mask(image, padding, is_rotated)
            for image, padding in zip((first, second), corners, strict=True)
        ]
        scales = list(map(_create_scaling, sizes, shapes, strict=False))
        scaled = _refine_transform(scales[1] @ transform @ np.linalg.inv(scales[0]), first, second)
        transform = np.linalg.inv(scales[1]) @ scaled @ scales[0]
        mask = cv2.warpAffine(masks[0], scaled[:2], shapes[1], flags=cv2.INTER_NEAREST) & masks[1]
        yield measure_residual(_warp_image(first, scaled, second), second, mask)
        if zoom == 1:
            return


def _align_thumbnails(first: ImageDescriptor, second: ImageDescriptor) -> Array:
    """The 3 x 3 transform between the thumbnails under which they differ least."""
    thumbnails = first.thumbnail, second.thumbnail

    def measure_change(affine: Array) -> float:
        result = compare_images(*thumbnails, affine)
        return result.change if result and result.window_count else math.inf

    affines = (
        align.align_by_frames(*thumbnails),
        align.align_by_features(first.features, second.features),
    )
    best = min((affine for affine in affines if affine is not None), key=measure_change)
    return np.vstack([best, (0, 0, 1)])


def _refine_transform(transform: Array, first: Array, second: Array) -> Array:
    """Corrects `transform` by the optical flow that remains once it is applied to `first`."""
    source, target = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (first, second))
    source = _warp_image(source, transform, target)
    fractions = (np.arange(GRID_SIDE) + 0.5) / GRID_SIDE
    grid = np.stack(np.meshgrid(fractions, fractions), axis=-1).reshape(-1, 2)
    points = (grid * first.shape[1::-1] @ transform[:2, :2].T + transform[:2, 2]).astype(np.float32)
    # Optical flow assumes equal brightness, which a high-pass filter restores.
    source, target = (
        cv2.addWeighted(gray, 2, cv2.blur(gray, (15, 15)), -2, 128) for gray in (source, target)
    )
    moved, status, _ = cv2.calcOpticalFlowPyrLK(source, target, points, points.copy(), maxLevel=2)
    is_tracked = status.ravel() > 0
    if is_tracked.sum() < MIN_TRACKED_POINTS:
        return transform
    correction, inliers = cv2.estimateAffine2D(
        points[is_tracked], moved[is_tracked], ransacReprojThreshold=0.7
    )
    if correction is None or inliers.sum() < max(MIN_TRACKED_POINTS, len(inliers) / 3):
        return transform
    return np.asarray(np.vstack([correction, (0, 0, 1)]) @ transform)


def _create_content_mask(image: Array, padding: list[float], is_rotated: bool) -> Array:
    """255, except in the blank corners that a rotation leaves, whose areas are `padding`."""
    if not is_rotated and np.count_nonzero(padding) < 2:
        return np.full(image.shape[:2], 255, np.uint8)
    mask = compute_content_mask(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), padding)
    side = 2 * round(CORNER_MARGIN * mask.size**0.5) + 1
    return cv2.erode(mask, np.ones((side, side), np.uint8), borderValue=(0,))


def _decode_resized(path: Path, size: tuple[int, ...]) -> Array:
    image = images.decode_image(path, min_side=min(size))
    return cv2.resize(np.asarray(image), size, interpolation=cv2.INTER_AREA)


def _warp_image(image: Array, transform: Array, target: Array) -> Array:
    size = target.shape[1::-1]
    return cv2.warpAffine(image, transform[:2], size, borderMode=cv2.BORDER_REPLICATE)


def _create_scaling(
    source_size: Array | tuple[int, ...], target_size: Array | tuple[int, ...]
) -> Array:
    """The 3 x 3 transform between the pixel centres of one image at two sizes (width, height)."""
    x, y = np.divide(target_size, source_size)
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
