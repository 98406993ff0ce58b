"""Exemplar boxes as a user types them."""

import math
import re
from collections.abc import Sequence

from phytoset.counting.inputs import Box
from phytoset.errors import InputError

_FORMAT_HINT = "Write it as x0,y0,x1,y1: the left, top, right and bottom edges, in pixels."


def parse_boxes(text: str) -> list[Box]:
    """Return the boxes in `text`: commas separate edges, and spaces, `;`, `|` or brackets boxes."""
    parts = re.split(r"[\s;|()\[\]]+", re.sub(r"\s*,\s*", ",", text))
    boxes = []
    for part in filter(None, (part.strip(",") for part in parts)):
        try:
            x0, y0, x1, y1 = map(float, part.split(","))
        except ValueError:
            raise InputError(f"The box '{part}' is not four numbers. {_FORMAT_HINT}") from None
        boxes.append((x0, y0, x1, y1))
    return boxes


def clip_box(box: Sequence[float], width: int, height: int, image_name: str) -> Box:
    """Return the part of `box` inside an image of `width` x `height` pixels.

    Raises:
        InputError: If `box` is malformed, or less than half of it lies on the image.
    """
    subject = f"The box {','.join(f'{edge:g}' for edge in box)} on {image_name}"
    if len(box) != 4 or not all(map(math.isfinite, box)):
        raise InputError(f"{subject} is not four numbers. {_FORMAT_HINT}")
    x0, y0, x1, y1 = map(float, box)
    if x1 <= x0 or y1 <= y0:
        raise InputError(f"{subject} is empty. {_FORMAT_HINT}")
    if max(x1 - x0, y1 - y0) <= 1:
        raise InputError(f"{subject} covers no more than a pixel. {_FORMAT_HINT}")
    left, top, right, bottom = max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)
    if max(right - left, 0) * max(bottom - top, 0) < (x1 - x0) * (y1 - y0) / 2:
        raise InputError(
            f"{subject} lies outside the image, which is {width} wide and {height} high when "
            f"upright. {_FORMAT_HINT}"
        )
    return left, top, right, bottom


def compute_box_side(box: Box) -> float:
    """Return the side of the square that has the area of `box`."""
    return math.sqrt((box[2] - box[0]) * (box[3] - box[1]))
