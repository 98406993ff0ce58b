"""What the values of a mask image mean: background, foreground, soft edges or an ignore value."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from phytoset import images

type LabelImage = NDArray[np.integer]

WHITE = 0xFFFFFF
# The usual values of outlines and unlabelled areas. The second colour is Pascal VOC's.
IGNORE_INDEXES, IGNORE_COLOURS = (255, 65535, -1), (WHITE, 0xE0E0C0)
MAX_CLASS_INDEX = 63  # Larger values are grey levels, unless nearly all smaller ones occur too.
# A soft edge has at least this many grey levels or palette indexes that fill no 3 x 3 window.
MIN_EDGE_LEVELS, MIN_EDGE_INDEXES = 2, 8
# An outline is adjacent to at least this fraction of the boundaries of the other regions.
MIN_OUTLINE_FRACTION = 0.5  # If it has one of the usual values.
MIN_UNUSUAL_OUTLINE_FRACTION = 0.9


@dataclass(frozen=True, kw_only=True)
class Mask:
    """A mask's pixels as grey levels or palette indexes, or as 0xRRGGBB if `is_colour`."""

    values: LabelImage
    distinct_values: LabelImage
    background: int
    is_colour: bool

    def list_foreground_values(self, ignore_value: int | None = None) -> list[int]:
        """Return the values other than the background and `ignore_value`, in ascending order."""
        return [
            v for v in self.distinct_values.tolist() if v not in (self.background, ignore_value)
        ]

    def format_value(self, value: int | None) -> str | None:
        """Return `value` as a class name, such as `2` or `#00ff00`."""
        if value is None:
            return None
        return f"#{value:06x}" if self.is_colour else str(value)


def read_mask(path: Path, is_darkest_background: bool = False) -> Mask:
    """Read a lossless mask. The background is 0, or white in a mask without black.

    Args:
        path: The image file.
        is_darkest_background: Take the darkest value or palette entry in place of 0.
    """
    with images.open_image(path) as image:
        if image.format == "JPEG":
            raise ValueError("JPEG compression alters the values of objects; save masks as PNG")
        palette = np.reshape(image.getpalette() or [], (-1, 3))
        if len(image.getbands()) == 1:
            values, is_colour = np.asarray(image).astype(np.int32), False
        else:
            red, green, blue = np.asarray(image.convert("RGB")).transpose(2, 0, 1)
            is_colour = not (np.array_equal(red, green) and np.array_equal(red, blue))
            values = red.astype(np.int32)
            values = (values << 8 | green) << 8 | blue if is_colour else values
    distinct_values, background = np.unique(values), 0
    white = WHITE if is_colour else 255
    has_white_background = distinct_values[0] != 0 and distinct_values[-1] == white
    if has_white_background and (is_colour or not is_darkest_background):
        background = white
    elif is_darkest_background and len(palette) > distinct_values[-1] >= 0:
        background = int(distinct_values[palette[distinct_values].max(axis=1).argmin()])
    elif is_darkest_background:
        background = max(int(distinct_values[0]), 0)
    return Mask(
        values=values,
        distinct_values=distinct_values,
        background=background,
        is_colour=is_colour,
    )


def find_interior(values: LabelImage) -> NDArray[np.bool_]:
    """Return which pixels have the same value as all eight neighbours."""
    return np.asarray(ndimage.minimum_filter(values, 3) == ndimage.maximum_filter(values, 3))


def is_soft_edged(mask: Mask) -> bool:
    """Return whether several values are anti-aliasing or blur, so that they cannot be classes."""
    foreground = [v for v in mask.list_foreground_values() if v not in IGNORE_INDEXES]
    if len(foreground) < MIN_EDGE_LEVELS:
        return False
    edge_values = np.setdiff1d(foreground, mask.values[find_interior(mask.values)])
    has_indexes = max(foreground) <= MAX_CLASS_INDEX
    return len(edge_values) >= (MIN_EDGE_INDEXES if has_indexes else MIN_EDGE_LEVELS)


def find_ignore_value(mask: Mask, has_instances: bool) -> int | None:
    """Return the value that marks outlines or unlabelled areas, if there is one.

    Args:
        mask: The mask.
        has_instances: Whether values identify objects. One class may enclose another, as a stoma
            does its pore, so only among instances can an outline have an unusual value.
    """
    foreground = mask.list_foreground_values()
    if len(foreground) < 2:
        return None
    for value in {*foreground} & {*(IGNORE_COLOURS if mask.is_colour else IGNORE_INDEXES)}:
        max_other = max(mask.list_foreground_values(value))
        is_dense = max_other <= max(MAX_CLASS_INDEX, len(foreground))
        follows_indexes = not mask.is_colour and is_dense and max_other != value - 1
        if follows_indexes or _measure_outline(mask, value)[1] >= MIN_OUTLINE_FRACTION:
            return value
    if has_instances and len(foreground) > 2:
        value, fraction = _measure_outline(mask, None)
        return value if fraction >= MIN_UNUSUAL_OUTLINE_FRACTION else None
    return None


def _measure_outline(mask: Mask, value: int | None) -> tuple[int, float]:
    """Return `value`, and the fraction of the other regions' boundaries that is adjacent to it.

    By default, `value` is the foreground value with the longest boundary.
    """
    pairs = []
    for values in (mask.values, mask.values.T):
        is_boundary = values[:-1] != values[1:]
        pairs.append(np.stack([values[:-1][is_boundary], values[1:][is_boundary]]))
    inner, outer = np.hstack([*pairs, *(pair[::-1] for pair in pairs)])
    is_foreground = inner != mask.background
    if value is None:
        candidates, lengths = np.unique(inner[is_foreground], return_counts=True)
        value = int(candidates[lengths.argmax()])
    return value, float(np.mean(outer[is_foreground & (inner != value)] == value))
