"""The geometry of Label Studio's regions. Coordinates are percentages of the image's size."""

import base64
import io
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from phytoset import images
from phytoset.sources.annotations import (
    Shape,
    UnknownGeometryError,
    create_box,
    create_ellipse,
    create_polygon,
    create_polyline,
    parse_image_size,
    point,
    rotate_box,
)
from phytoset.sources.formats.masks import build_mask_annotation

type JsonObject = dict[str, Any]
type ImageSize = tuple[float, float]

# A painted region is one object if its largest connected component has this fraction of its pixels.
MIN_COMPONENT_FRACTION = 0.9
_GEOMETRY_KEYS = ("x", "y", "width", "height", "points", "vertices", "rle", "imageDataURL")
# The results that describe an image or a region, and have no geometry of their own.
_ATTRIBUTE_KEYS = {"choices", "text", "rating", "taxonomy", "number", "datetime", "from_id"}
_RGBA_CHANNEL_COUNT = 4


def is_region(value: Any) -> bool:
    """Return whether a list item in a JSON-MIN row is a result, as opposed to the task's data."""
    return isinstance(value, dict) and any(
        key in (*_GEOMETRY_KEYS, "original_width") or key.endswith("labels") for key in value
    )


def parse_results(results: list[JsonObject]) -> tuple[list[Shape], ImageSize | None]:
    """Return an annotation's shapes as fractions of the image's size, and that size in pixels."""
    # A shape, its labels and its attributes are separate results with the same id and geometry.
    regions: dict[object, JsonObject] = defaultdict(dict)
    for result in results:
        value = result.get("value") or {}
        geometry = str([value.get(key) for key in _GEOMETRY_KEYS])
        regions[result.get("id"), geometry].update(result | value)
    sizes = (
        parse_image_size(region.get("original_width"), region.get("original_height"))
        for region in regions.values()
    )
    size = next(filter(None, sizes), None)
    shapes = (_parse_region(region, size or (100, 100)) for region in regions.values())
    return list(filter(None, shapes)), size


def _parse_region(region: JsonObject, size: ImageSize) -> Shape | None:
    labels: list[str] = next((v for key, v in region.items() if key.endswith("labels") and v), [])
    label = "+".join(str(name).strip() for name in labels)
    if "points" in region:
        return create_polygon(label, _parse_outline(region["points"]))
    if "vertices" in region:
        outline = _parse_outline((vertex["x"], vertex["y"]) for vertex in region["vertices"])
        return (create_polygon if region.get("closed") else create_polyline)(label, outline)
    if "rle" in region:
        return _measure_mask(label, _decode_brush(region["rle"], size))
    if "imageDataURL" in region:
        return _measure_mask(label, _decode_bitmask(region["imageDataURL"]))
    if "x" in region:
        return _divide_by_size(_parse_anchored_shape(label, region, size), size)
    if region.keys() & _ATTRIBUTE_KEYS:
        return None
    raise UnknownGeometryError(region.get("type") or ", ".join(region["value"]))


def _parse_outline(vertices: Iterable[tuple[Any, Any]]) -> list[float]:
    return [float(value) / 100 for x, y in vertices for value in (x, y)]


def _parse_anchored_shape(label: str, region: JsonObject, size: ImageSize) -> Shape:
    """Parse a rectangle, an ellipse or a key point in pixels, where angles are not distorted."""

    def get_pixels(x_key: str, y_key: str) -> tuple[float, float]:
        return float(region[x_key]) * size[0] / 100, float(region[y_key]) * size[1] / 100

    x, y = get_pixels("x", "y")
    angle = math.radians(float(region.get("rotation") or 0))
    if "radiusX" in region:
        return create_ellipse(label, x, y, *get_pixels("radiusX", "radiusY"), angle)
    if "height" in region:
        width, height = get_pixels("width", "height")
        return rotate_box(create_box(label, x, y, x + width, y + height), angle, x, y)
    return point(label, x, y)


def _divide_by_size(shape: Shape, size: ImageSize) -> Shape:
    x, y, x0, y0, x1, y1 = (value / side for value, side in zip(shape[1:7], size * 3, strict=True))
    return shape._replace(x=x, y=y, x0=x0, y0=y0, x1=x1, y1=y1)


def _measure_mask(label: str, mask: NDArray[np.bool_]) -> Shape | None:
    """Return the box and centroid of a painted region, or None if it was erased."""
    if not mask.any():
        return None
    components, component_count = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(components[mask])
    if areas.max() < MIN_COMPONENT_FRACTION * areas.sum():
        raise ValueError(
            f"a painted region has {component_count} separate parts, which may be one object or "
            "several; paint one region per object, or export PNG masks and use binary-masks"
        )
    [shape] = build_mask_annotation("", (components == areas.argmax()).view(np.uint8)).shapes or ()
    return _divide_by_size(shape._replace(label=label), (mask.shape[1], mask.shape[0]))


def _decode_bitmask(data_url: str) -> NDArray[np.bool_]:
    """Decode a PNG data URL, in which the region is opaque."""
    with images.open_image(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))) as image:
        if not image.has_transparency_data:
            raise ValueError("a bitmask has no transparent background")
        return np.asarray(image.convert("RGBA").getchannel("A")) > 0


def _decode_brush(rle: list[int], size: ImageSize) -> NDArray[np.bool_]:
    """Decode a brush region: RGBA bytes as a bit stream of repeated and literal runs."""
    bits = io.StringIO("".join(f"{byte:08b}" for byte in bytes(iter(rle))))

    def read_bits(count: int) -> int:
        if len(digits := bits.read(count)) < count:
            raise ValueError("a brush region is truncated")
        return int(digits, 2)

    width, height = map(int, size)
    byte_count, value_bits = read_bits(32), read_bits(5) + 1
    if byte_count != width * height * _RGBA_CHANNEL_COUNT or width * height > images.MAX_PIXELS:
        raise ValueError("a brush region does not have the size of its image, or is too large")
    length_bits = [read_bits(4) + 1 for _ in range(4)]
    is_set, start = np.zeros(byte_count, dtype=bool), 0
    while start < byte_count:
        is_repeated = read_bits(1)
        end = start + 1 + read_bits(length_bits[read_bits(2)])
        is_set[start:end] = [
            read_bits(value_bits) for _ in range(1 if is_repeated else end - start)
        ]
        start = end
    return is_set.reshape(height, width, _RGBA_CHANNEL_COUNT)[..., -1]
