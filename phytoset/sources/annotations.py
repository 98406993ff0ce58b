"""The types that a reader yields, and constructors for shapes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from phytoset.errors import InputError
from phytoset.images import DECODE_ERRORS

# The exceptions that parsing a malformed label file can raise.
PARSE_ERRORS = (
    *DECODE_ERRORS,
    *(InputError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError),
)


class UnknownGeometryError(ValueError):
    """A label file has a shape whose type the reader does not support."""

    def __init__(self, shape_type: str) -> None:
        super().__init__(
            f"shapes of type '{shape_type}' are not supported; "
            "convert them to boxes, polygons or points"
        )


class Shape(NamedTuple):
    """One object: its class, centre and bounding box, in the units of its `Annotation`.

    Two shapes that are equal in all fields after `label` are one repeated object.
    """

    label: str
    x: float
    y: float
    x0: float
    y0: float
    x1: float
    y1: float
    is_point: bool = False
    outline: int = 0  # A hash that distinguishes two outlines with the same bounding box.


class Facts(NamedTuple):
    """The metadata of one image."""

    name: str | None = None
    category: str | None = None
    organ: str | None = None
    scale: str | None = None
    license: str | None = None
    credit: str | None = None
    group: str | None = None
    split: str | None = None
    rating: float | None = None
    reports: int | None = None
    conservation_status: str | None = None
    url: str | None = None
    lineage: Mapping[str, str] = {}  # Taxon names by rank, and optionally `taxon_vector`.


class Annotation(NamedTuple):
    """The content of a label file for one image.

    Attributes:
        label_file: The label file's path, relative to the source directory.
        shapes: The objects, or None if the image has no object annotation.
        image: The image's name as written in the label file.
        paired: The label file belongs to this image alone, so their file names should match.
        size: The width and height that the label file declares, in pixels.
        relative: Coordinates are fractions of the image's width and height, not pixels.
        classes: Class names by class number.
        exemplars: Boxes that are examples of the objects, and are not counted.
        facts: The image's metadata.
        repairs: The kind and the description of each change that the reader made.
    """

    label_file: str
    shapes: Sequence[Shape] | None
    image: str | None = None
    paired: bool = True
    size: tuple[float, float] | None = None
    relative: bool = False
    classes: Mapping[str, str] = {}
    exemplars: Sequence[Shape] = ()
    facts: Facts = Facts()
    repairs: Sequence[tuple[str, str]] = ()


class Rejection(NamedTuple):
    """An image or label file that cannot be used."""

    file: str
    reason: str
    detail: str


class IgnoredInput(NamedTuple):
    """A file, or rows, columns or shapes of it, that a named rule skips."""

    file: str
    rule: str
    detail: str


def point(label: str, x: float, y: float) -> Shape:
    """Return a point object of class `label`. Its box is derived later."""
    return Shape(label, x, y, x, y, x, y, is_point=True)


def create_box(label: str, x0: float, y0: float, x1: float, y1: float) -> Shape:
    """Return a box with the left, top, right and bottom edges `x0`, `y0`, `x1` and `y1`."""
    return Shape(label, (x0 + x1) / 2, (y0 + y1) / 2, x0, y0, x1, y1)


def create_circle(label: str, x: float, y: float, radius: float) -> Shape:
    """Return the bounding box of a circle with the centre (`x`, `y`)."""
    return Shape(label, x, y, x - radius, y - radius, x + radius, y + radius)


def create_ellipse(
    label: str, x: float, y: float, radius_x: float, radius_y: float, angle: float = 0
) -> Shape:
    """Return the bounding box of an ellipse rotated about (`x`, `y`) by `angle` radians."""
    cos, sin = math.cos(angle), math.sin(angle)
    dx, dy = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return Shape(label, x, y, x - dx, y - dy, x + dx, y + dy)


def rotate_box(shape: Shape, angle: float, x: float, y: float) -> Shape:
    """Return the box `shape` rotated clockwise about (`x`, `y`) by `angle` radians."""
    if not angle:
        return shape
    label, _, _, x0, y0, x1, y1, *_ = shape
    pivot, rotation = complex(x, y), complex(math.cos(angle), math.sin(angle))
    corners = (complex(*corner) for corner in ((x0, y0), (x1, y0), (x1, y1), (x0, y1)))
    rotated = (pivot + (corner - pivot) * rotation for corner in corners)
    return create_polygon(label, [value for z in rotated for value in (z.real, z.imag)])


def create_polyline(label: str, outline: Sequence[float]) -> Shape:
    """Return an open `outline`. A horizontal or vertical one becomes its midpoint."""
    shape = create_polygon(label, outline)
    return point(label, shape.x, shape.y) if shape.x0 == shape.x1 or shape.y0 == shape.y1 else shape


def create_polygon(label: str, outline: Sequence[float]) -> Shape:
    """Return the polygon with the vertices `x, y, x, y, ...` of `outline`.

    Its centre is the centroid, or the centre of the bounding box if the polygon is degenerate.
    """
    xs, ys = outline[0::2], outline[1::2]
    box = create_box(label, min(xs), min(ys), max(xs), max(ys))._replace(outline=hash((*outline,)))
    double_area = sum_x = sum_y = 0.0
    for x, y, next_x, next_y in zip(xs, ys, [*xs[1:], xs[0]], [*ys[1:], ys[0]], strict=True):
        cross_product = x * next_y - next_x * y
        double_area += cross_product
        sum_x += (x + next_x) * cross_product
        sum_y += (y + next_y) * cross_product
    if double_area:
        x, y = sum_x / (3 * double_area), sum_y / (3 * double_area)
        if box.x0 <= x <= box.x1 and box.y0 <= y <= box.y1:
            return box._replace(x=x, y=y)
    return box


def parse_coordinate(value: Any) -> float:
    """Return `value` as a number. Text may have a decimal comma."""
    return float(value.replace(",", ".") if isinstance(value, str) else value)


def parse_image_size(width: object, height: object) -> tuple[float, float] | None:
    """Return a declared size in pixels, or None if `width` or `height` is missing or 0."""
    size = parse_coordinate(width or 0), parse_coordinate(height or 0)
    return size if all(size) else None


def describe_parse_error(error: Exception) -> str:
    """Return the cause of one of `PARSE_ERRORS`, as a clause for a message."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return f"the field {error} is missing" if isinstance(error, KeyError) else str(error)
