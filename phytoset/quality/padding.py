"""Detecting the blank corners that a rotation leaves."""

from itertools import product

import cv2
import numpy as np

from phytoset.quality.features import Array

MAX_PADDING_DEVIATION = 3  # grey levels from the corner pixel
MAX_CORNER_FRACTION = 1 / 8  # of the image; no rotation leaves more in one corner
MIN_TRIANGLE_WIDTH = 3  # px
_SLOPES = np.tan(np.radians(np.arange(1, 45.5, 0.5)))[:, None]


def measure_corner_padding(grey: Array) -> list[float]:
    """Return for each corner the fraction of `grey` that a long, flat triangle covers there."""
    corners = (grey[::y_step, ::x_step] for x_step, y_step in product((1, -1), repeat=2))
    return [
        max(_measure_triangle_area(c), _measure_triangle_area(c.T)) / grey.size for c in corners
    ]


def compute_content_mask(grey: Array, padding: list[float]) -> Array:
    """Return a mask that is 0 in the blank corners and 255 elsewhere, even on a plain background.

    `padding` is the result of `measure_corner_padding`.
    """
    height, width = grey.shape
    mask = np.full_like(grey, 255)
    flags = 4 | cv2.FLOODFILL_MASK_ONLY | cv2.FLOODFILL_FIXED_RANGE
    for corner, fraction in zip(product((0, width - 1), (0, height - 1)), padding, strict=True):
        flat = np.zeros((height + 2, width + 2), np.uint8)
        deviation = (MAX_PADDING_DEVIATION,)
        area = cv2.floodFill(grey, flat, corner, (0,), deviation, deviation, flags)[0]
        if fraction or area < MAX_CORNER_FRACTION * grey.size:
            mask[flat[1:-1, 1:-1] > 0] = 0
    return mask


def _measure_triangle_area(grey: Array) -> float:
    """Return the area in px of a flat triangle along the left edge, by a Hough transform."""
    length, corner = max(min(grey.shape) // 6, 8), int(grey[0, 0])
    if np.abs(grey[:length, 0].astype(int) - corner).max() > MAX_PADDING_DEVIATION:
        return 0
    runs = (np.abs(grey.astype(np.int16) - corner) > MAX_PADDING_DEVIATION).argmax(axis=1)
    # Each row's flat run votes for the lines through its end, indexed by slope and top width.
    rows = np.flatnonzero(runs)
    bins = (runs[rows] + _SLOPES * rows).astype(int)
    widths = np.arange(bins.max(initial=0) + 2)
    bins += np.arange(len(_SLOPES))[:, None] * len(widths)
    shape = len(_SLOPES), len(widths)
    votes = np.bincount(bins.ravel(), minlength=shape[0] * shape[1]).reshape(shape)
    is_straight = votes + np.roll(votes, 1, axis=1) >= np.maximum(length, 0.5 * widths / _SLOPES)
    areas = widths**2 / _SLOPES / 2
    return float(areas[is_straight & (widths >= MIN_TRIANGLE_WIDTH)].max(initial=0))
