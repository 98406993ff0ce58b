"""A depth-buffered canvas, on which sprites occlude and intersect each other."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from phytoset.scenes.sampling import FloatArray

COLOUR, HEIGHT, ALPHA = slice(0, 3), 3, 4  # the planes of a sprite
BACKGROUND_DEPTH = -1e3
MIN_ALPHA = 0.1  # of a pixel that belongs to its sprite


class Pose(NamedTuple):
    """The placement of a sprite, in canvas pixels and radians."""

    x: float
    y: float
    size: float  # the square root of length times width
    angle: float
    elevation: float = 0.0
    stretch: float = 1.0  # multiplies the length and divides the width


@dataclass
class Canvas:
    """Per-pixel buffers that describe the topmost surface."""

    colour: FloatArray
    relief: FloatArray  # height above the sprite's own base
    depth: FloatArray  # height above the background
    instance_ids: NDArray[np.int32]  # 0 where the surface is not annotated

    @classmethod
    def from_background(cls, colour: FloatArray, relief: FloatArray) -> "Canvas":
        """Return a canvas with no sprites, from rows x columns (x 3) arrays."""
        depth = np.full_like(relief, BACKGROUND_DEPTH)
        return cls(colour, relief, depth, np.zeros(relief.shape, np.int32))


class Sprite(NamedTuple):
    """An object seen from above, with its long axis along x."""

    planes: FloatArray  # rows x columns x (RGB, height in units of `size`, alpha)
    size: float  # in the sprite's own pixels


def paint_sprite(
    canvas: Canvas, sprite: Sprite, pose: Pose, tint: FloatArray, instance_id: int = 0
) -> None:
    """Paint `sprite` at `pose` where it passes the depth test, with its RGB times `tint`."""
    height, width, _ = sprite.planes.shape
    zoom = pose.size / sprite.size
    zoom_x, zoom_y = zoom * pose.stretch, zoom / pose.stretch
    cos, sin = math.cos(pose.angle), math.sin(pose.angle)
    xx, xy, yx, yy = cos * zoom_x, -sin * zoom_y, sin * zoom_x, cos * zoom_y
    half_width = (abs(xx) * width + abs(xy) * height) / 2
    half_height = (abs(yx) * width + abs(yy) * height) / 2
    left, top = max(0, int(pose.x - half_width)), max(0, int(pose.y - half_height))
    right = min(canvas.depth.shape[1], int(pose.x + half_width) + 1)
    bottom = min(canvas.depth.shape[0], int(pose.y + half_height) + 1)
    if left >= right or top >= bottom:
        return
    shift_x = pose.x - left - (xx * width + xy * height) / 2
    shift_y = pose.y - top - (yx * width + yy * height) / 2
    transform = np.array([[xx, xy, shift_x], [yx, yy, shift_y]])
    planes = np.asarray(cv2.warpAffine(sprite.planes, transform, (right - left, bottom - top)))
    window = slice(top, bottom), slice(left, right)
    relief, alpha = planes[..., HEIGHT] * np.float32(pose.size), planes[..., ALPHA]
    depth = relief + np.float32(pose.elevation)
    is_visible = (alpha > MIN_ALPHA) & (depth > canvas.depth[window])
    colour, opacity = canvas.colour[window], alpha * is_visible
    for channel in range(3):  # NumPy is slow to broadcast over a last axis of length 3
        previous = colour[..., channel]
        previous += opacity * (planes[..., channel] * tint[channel] - previous)
    np.copyto(canvas.relief[window], relief, where=is_visible)
    np.copyto(canvas.depth[window], depth, where=is_visible)
    np.copyto(canvas.instance_ids[window], instance_id, where=is_visible)


def compute_area(sprite: Sprite, pose: Pose) -> float:
    """Return the canvas pixels that `sprite` covers at `pose` without occlusion or cropping."""
    pixel_count = int(np.count_nonzero(sprite.planes[..., ALPHA] > MIN_ALPHA))
    return pixel_count * (pose.size / sprite.size) ** 2
