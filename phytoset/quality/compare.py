"""Measuring how well two aligned thumbnails agree."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from phytoset.quality.features import Array, apply_gaussian_blur
from phytoset.quality.padding import compute_content_mask, measure_corner_padding

CELL_SIDE = 6  # px; images are compared in windows of two by two cells
MIN_COMMON_AREA = 16 * CELL_SIDE**2  # px
NOISE_LEVEL = 1.5  # grey levels
MIN_RELATIVE_ENERGY = 0.1  # of the mean variance, above the noise, in a textured window
MIN_WINDOW_CORRELATION = 0.6
WORST_WINDOW_COUNT = 4
MIN_TONE_CHANGE = 6  # grey levels, in the mean or the standard deviation
MIN_STATIC_FRACTION, MAX_STATIC_TILT = 0.9, 3  # of both frames in common; degrees
MIN_MASKED_TILT, MIN_VISIBLE_TILT = 0.5, 1  # degrees
MAX_UNSMOOTHED_ZOOM = 0.8  # a stronger reduction needs a low-pass filter
MIN_TRACKED_POINTS, MAX_TRACKED_POINTS = 6, 40
MIN_INLIER_FRACTION, MAX_DRIFT = 0.5, 0.1  # of a correction that is accepted


class ImageComparison(NamedTuple):
    """The agreement of two aligned images. Fractions are between 0 and 1."""

    inside: tuple[float, float]  # the fraction of each frame that lies within the other
    shift: float  # between the centres, as a fraction of the side
    tilt: float  # degrees from the nearest right angle
    mirrored: bool
    padded: bool  # one image has the blank corners that a rotation leaves
    retoned: bool  # the images differ in brightness or contrast
    match_fraction: float  # of the textured windows
    change: float  # the mean mismatch of the worst windows
    window_count: int  # of textured windows

    @property
    def is_static(self) -> bool:
        """Whether both images have the same field of view."""
        return min(self.inside) > MIN_STATIC_FRACTION and self.tilt < MAX_STATIC_TILT


def compare_images(first: Array, second: Array, affine: Array) -> ImageComparison | None:
    """Compare two grey images, or return None if they have too little area in common.

    `affine` is the 2 x 3 transform from the pixels of `first` to those of `second`.
    """
    zoom = abs(np.linalg.det(affine[:, :2])) ** 0.5
    if zoom > 1.001:  # compare at the coarser of the two resolutions
        swapped = compare_images(second, first, cv2.invertAffineTransform(affine))
        return swapped and swapped._replace(inside=swapped.inside[::-1])
    mirrored = bool(np.linalg.det(affine[:, :2]) < 0)
    tilt = abs((math.degrees(math.atan2(affine[1, 0], affine[0, 0])) + 45) % 90 - 45)
    masks, padded_corner_count = [np.full_like(first, 255), np.full_like(second, 255)], 0
    if tilt > MIN_MASKED_TILT:
        padding = measure_corner_padding(first), measure_corner_padding(second)
        masks = list(map(compute_content_mask, (first, second), padding, strict=False))
        padded_corner_count = int(np.count_nonzero(padding))
    size = second.shape[1], second.shape[0]
    smoothed = first
    if zoom < MAX_UNSMOOTHED_ZOOM:
        smoothed = apply_gaussian_blur(first, 0.5 * (zoom**-2 - 1) ** 0.5)

    def warp_image(affine: Array) -> tuple[Array, Array]:
        mask = cv2.warpAffine(masks[0], affine, size, flags=cv2.INTER_NEAREST) & masks[1]
        warped = cv2.warpAffine(smoothed, affine, size, borderMode=cv2.BORDER_REPLICATE)
        return warped, cv2.erode(mask, np.ones((5, 5), np.uint8), borderValue=(0,))

    warped, mask = warp_image(affine)
    if cv2.countNonZero(mask) < MIN_COMMON_AREA:
        return None
    affine = _refine_affine(affine, *_match_histograms(warped, second, mask), mask)
    warped, mask = warp_image(affine)
    if cv2.countNonZero(mask) < MIN_COMMON_AREA:
        return None
    match_fraction, change, window_count = _measure_agreement(
        *_match_histograms(warped, second, mask), mask
    )
    frame = (_get_corners(first) @ affine[:, :2].T + affine[:, 2]).astype(np.float32)
    target_frame = _get_corners(second).astype(np.float32)
    area = cv2.intersectConvexConvex(frame, target_frame)[0]
    tones = [np.array(cv2.meanStdDev(grey, mask=mask)) for grey in (warped, second)]
    return ImageComparison(
        inside=(round(area / cv2.contourArea(frame), 3), round(area / second.size, 3)),
        shift=round(float(np.hypot(*(frame - target_frame).mean(axis=0))) / second.size**0.5, 3),
        tilt=round(tilt, 1),
        mirrored=mirrored,
        padded=tilt > MIN_VISIBLE_TILT and padded_corner_count >= 2,
        retoned=bool(np.abs(tones[0] - tones[1]).max() > MIN_TONE_CHANGE),
        match_fraction=round(match_fraction, 2),
        change=round(change, 2),
        window_count=window_count,
    )


def _get_corners(grey: Array) -> Array:
    height, width = grey.shape
    return np.asarray(np.array([(0, 0), (width, 0), (width, height), (0, height)]) - 0.5)


def _refine_affine(affine: Array, warped: Array, second: Array, mask: Array) -> Array:
    """Correct `affine` by the optical flow that remains between `warped` and `second`."""
    points = np.argwhere(mask[4::8, 4::8])[:, ::-1] * 8 + 4
    points = points[:: len(points) // MAX_TRACKED_POINTS + 1].astype(np.float32)
    if len(points) < MIN_TRACKED_POINTS:
        return affine
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        warped, second, points, points.copy(), winSize=(15, 15), maxLevel=0, criteria=(3, 8, 0.03)
    )
    tracked = status.ravel() > 0
    if tracked.sum() < MIN_TRACKED_POINTS:
        return affine
    drift, inliers = cv2.estimateAffine2D(
        points[tracked], moved[tracked], ransacReprojThreshold=0.7, maxIters=50
    )
    if drift is None or inliers.mean() < MIN_INLIER_FRACTION:
        return affine
    is_plausible = np.abs(drift[:, :2] - np.eye(2)).max() <= MAX_DRIFT
    return np.asarray(drift @ np.vstack([affine, (0, 0, 1)])) if is_plausible else affine


def _match_histograms(first: Array, second: Array, mask: Array) -> tuple[Array, Array]:
    """Map both images to one histogram, without the detail that either has lost to clipping."""
    counts = [cv2.calcHist([grey], [0], mask, [256], [0, 256]).ravel() for grey in (first, second)]
    ranks = [(np.cumsum(count) - count / 2) / count.sum() for count in counts]
    steps = np.linspace(0, 1, 129)
    levels = [
        np.interp(steps, rank[count > 0], np.flatnonzero(count))
        for rank, count in zip(ranks, counts, strict=True)
    ]
    curve = np.concatenate([[0], np.minimum(*np.diff(levels)).cumsum()])
    tables = [np.interp(rank, steps, curve).round().astype(np.uint8) for rank in ranks]
    return cv2.LUT(first, tables[0]), cv2.LUT(second, tables[1])


def _measure_agreement(first: Array, second: Array, mask: Array) -> tuple[float, float, int]:
    """Return `match_fraction`, `change` and `window_count` of an `ImageComparison`."""
    is_inside = _pool_windows(mask) == 255
    a, b = (apply_gaussian_blur(grey.astype(np.float32), 1) for grey in (first, second))
    mean_a, mean_b = _pool_windows(a), _pool_windows(b)
    energy = ((_pool_windows(a * a) - mean_a**2) + (_pool_windows(b * b) - mean_b**2))[is_inside]
    covariance = (_pool_windows(a * b) - mean_a * mean_b)[is_inside]
    floor = 2 * NOISE_LEVEL**2 + MIN_RELATIVE_ENERGY * energy.mean() if is_inside.any() else 0
    is_textured = energy > floor
    if not is_textured.any():
        return 0, 1, 0
    mismatch = (energy - 2 * covariance) / (energy + floor)
    match_fraction = (2 * covariance > MIN_WINDOW_CORRELATION * energy)[is_textured].mean()
    change = np.sort(mismatch)[-WORST_WINDOW_COUNT:].mean()
    return float(match_fraction), float(change), int(is_textured.sum())


def _pool_windows(values: Array) -> Array:
    rows, columns = values.shape[0] // CELL_SIDE, values.shape[1] // CELL_SIDE
    cropped = values[: rows * CELL_SIDE, : columns * CELL_SIDE]
    return cv2.blur(cv2.resize(cropped, (columns, rows), interpolation=cv2.INTER_AREA), (2, 2))
