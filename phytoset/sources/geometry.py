"""Conversion of shapes to pixels of the upright image, and their validation.

All objects of a source form one table, whose column `owner` is the index of an object's image.
Coordinate arrays have the shape (2, object_count), with x before y.
"""

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phytoset.images import ImageHeader
from phytoset.sources.annotations import Annotation, Shape

type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]

COORDINATE_COLUMNS = ["x", "y", "x0", "y0", "x1", "y1"]
EDGE_TOLERANCE = 1.0  # Pixels outside the image that rounding and 1-based coordinates explain.
MAX_OUTSIDE_FRACTION = 0.5  # Of an image's objects; more rejects the image.
MIN_DERIVED_SIDE = 4  # Pixels.
MAX_DERIVED_SIDE_FRACTION = 0.25  # Of the image's shorter side.

# The EXIF orientations that swap the axes, and those that then mirror x and y.
_TRANSPOSED = (5, 6, 7, 8)
_MIRRORED = (2, 3, 6, 7), (3, 4, 7, 8)


class SizeMismatchError(Exception):
    """An annotation declares a size that differs from its image's."""


class CoordinateFrames(NamedTuple):
    """The coordinate system of each image's annotation."""

    sizes: FloatArray  # The upright width and height in pixels, with the shape (image_count, 2).
    orientations: NDArray[np.int64]  # The EXIF orientation to apply to the coordinates.
    is_relative: BoolArray  # Coordinates are fractions of the size.


class NormalisedShapes(NamedTuple):
    """Shapes in pixels of the upright image. A point's box has no area until `derive_boxes`."""

    objects: pd.DataFrame
    errors: dict[int, tuple[str, str]]  # The reason and detail of a rejection, by `owner`.
    repairs: list[tuple[int, str, str]]  # `owner`, the kind of repair, and its detail.


def uses_stored_frame(annotation: Annotation, header: ImageHeader, frame: str | None) -> bool:
    """Return whether the shapes refer to the pixels before the EXIF orientation is applied.

    Args:
        frame: The source setting, which applies if the declared size does not decide.

    Raises:
        SizeMismatchError: The declared size is neither the upright nor the stored size.
    """
    upright_size, declared_size = header[:2], annotation.size
    stored_size = upright_size[::-1] if header.orientation in _TRANSPOSED else upright_size
    is_size_valid = declared_size in (upright_size, stored_size)
    if declared_size and not (is_size_valid or annotation.relative):
        raise SizeMismatchError(
            f"{annotation.label_file} was drawn on {declared_size[0]:g}x{declared_size[1]:g} px, "
            f"but the image has {header.width}x{header.height}. Use the original image."
        )
    if header.orientation == 1:
        return False
    if is_size_valid and upright_size != stored_size:
        return declared_size == stored_size
    if frame or annotation.relative:
        return frame == "stored"
    return _are_inside(annotation, stored_size) and not _are_inside(annotation, upright_size)


def tabulate_shapes(shapes_by_image: Sequence[Sequence[Shape]]) -> pd.DataFrame:
    """Return a table with `owner`, an index into `shapes_by_image`, and the fields of `Shape`."""
    shapes = list(chain.from_iterable(shapes_by_image))
    dtypes = {"label": object, "is_point": bool, "outline": np.int64}
    columns: dict[str, np.ndarray] = {
        name: np.fromiter(map(itemgetter(index), shapes), dtypes.get(name, float), len(shapes))
        for index, name in enumerate(Shape._fields)
    }
    codes, labels = pd.factorize(columns.pop("label"))
    owner = np.arange(len(shapes_by_image)).repeat(list(map(len, shapes_by_image)))
    label = pd.Categorical.from_codes(codes, pd.Index(labels, dtype="str"))
    return pd.DataFrame({"owner": owner, "label": label, **columns}, copy=False)


@np.errstate(all="ignore")
def normalise_shapes(
    objects: pd.DataFrame, frames: CoordinateFrames, *, exact: bool
) -> NormalisedShapes:
    """Convert `objects` to pixels of the upright image, and order their corners.

    Args:
        exact: Keep every object as it is. Otherwise boxes are clipped, and repeated objects,
            boxes with no area and objects outside the image are dropped.
    """
    owner, is_point = objects["owner"].to_numpy(), objects["is_point"].to_numpy()
    size = frames.sizes[owner].T

    def count_by_image(mask: BoolArray) -> NDArray[np.intp]:
        return np.bincount(owner[mask], minlength=len(frames.sizes))

    points = np.array([objects[name] for name in COORDINATE_COLUMNS]).reshape(3, 2, -1)
    non_finite_counts = count_by_image(~np.asarray(np.isfinite(points).all(axis=(0, 1))))
    errors = dict.fromkeys(
        np.flatnonzero(non_finite_counts).tolist(),
        ("unreadable-labels", "A coordinate is not a finite number. Correct it."),
    )
    is_swapped = _is_any_axis(points[1] > points[2])
    centre, *corners = _to_upright_pixels(
        points, size, frames.orientations[owner], frames.is_relative[owner]
    )
    low, high = np.minimum(*corners), np.maximum(*corners)
    if exact:
        return NormalisedShapes(_assign_coordinates(objects, centre, low, high), errors, [])

    is_distinct = ~_find_repeats(objects)
    has_no_area = is_distinct & ~is_point & _is_any_axis(low == high)
    crosses_edge = _is_any_axis((low < -EDGE_TOLERANCE) | (high > size + EDGE_TOLERANCE))
    low, high = low.clip(0, size), high.clip(0, size)
    is_outside = np.where(is_point, crosses_edge, _is_any_axis(low == high))
    is_outside &= is_distinct & ~has_no_area
    outside_counts, total_counts = count_by_image(is_outside), count_by_image(is_distinct)
    is_mismatched = outside_counts > MAX_OUTSIDE_FRACTION * total_counts
    for index in np.flatnonzero(is_mismatched & (non_finite_counts == 0)).tolist():
        errors[index] = (
            "labels-outside-image",
            f"{outside_counts[index]} of {total_counts[index]} objects lie outside the image. "
            "Check that the labels belong to this image and use the format's units.",
        )
    centre = np.where(_is_any_axis((centre < low) | (centre > high)), (low + high) / 2, centre)

    is_kept = is_distinct & ~has_no_area & ~is_outside
    repair_counts = [
        ("repeated-object", count_by_image(~is_distinct), "counted once"),
        ("swapped-corners", count_by_image(is_swapped & is_distinct), "put in order"),
        ("zero-area-box", count_by_image(has_no_area), "dropped"),
        ("outside-image", outside_counts, "dropped"),
        ("past-the-edge", count_by_image(crosses_edge & is_kept), "clipped"),
    ]
    repairs = [
        (index, repair, f"{counts[index]} {action}")
        for repair, counts, action in repair_counts
        for index in np.flatnonzero(counts).tolist()
    ]
    objects = _assign_coordinates(objects, centre, low, high)
    return NormalisedShapes(objects[is_kept], errors, repairs)


def derive_boxes(
    objects: pd.DataFrame, exemplars: pd.DataFrame, sizes: FloatArray, object_size: float | None
) -> pd.DataFrame:
    """Give each point in `objects` a square box.

    Args:
        objects: Sorted by `owner`, which indexes `sizes`, as does that of `exemplars`.
        sizes: The width and height of each image, in pixels.
        object_size: The side in pixels. By default it is estimated for each image.
    """
    is_point = objects["is_point"].to_numpy()
    if not is_point.any():
        return objects
    point_owner = objects["owner"].to_numpy()[is_point]
    side = object_size or _estimate_sides(objects, exemplars, sizes)[point_owner, None]
    coordinates = objects[COORDINATE_COLUMNS].to_numpy(copy=True)
    centres, size = coordinates[is_point, :2], sizes[point_owner]
    coordinates[is_point, 2:4] = (centres - side / 2).clip(0, size)
    coordinates[is_point, 4:] = (centres + side / 2).clip(0, size)
    return _assign_coordinates(objects, coordinates.T)


def _estimate_sides(
    objects: pd.DataFrame, exemplars: pd.DataFrame, sizes: FloatArray
) -> FloatArray:
    """Return each image's object size: the median side of its boxes, or else the point spacing."""
    owner, centres = objects["owner"].to_numpy(), objects[["x", "y"]].to_numpy()
    spacings = np.full(len(sizes), np.inf)
    for index in np.unique(owner[objects["is_point"]]):
        start, end = np.searchsorted(owner, [index, index + 1])
        spacings[index] = _measure_spacing(centres[start:end])
    # In a sparse image the spacing overestimates the size, so the source's median is its limit.
    if (is_finite := np.isfinite(spacings)).any():
        spacings = spacings.clip(max=np.median(spacings[is_finite]))
    sides: FloatArray = np.minimum(spacings, sizes.min(axis=1) * MAX_DERIVED_SIDE_FRACTION)
    boxes = pd.concat([objects[~objects["is_point"]], exemplars])
    areas = (boxes["x1"] - boxes["x0"]) * (boxes["y1"] - boxes["y0"])
    box_sides = (areas**0.5).groupby(boxes["owner"].to_numpy()).median()
    sides[box_sides.index] = box_sides
    return sides.clip(min=MIN_DERIVED_SIDE)


def _measure_spacing(centres: FloatArray) -> float:
    """Return the median distance to the nearest neighbour, which is infinite for one point."""
    from scipy.spatial import KDTree

    distances, _ = KDTree(centres).query(centres, k=[2])
    return float(np.median(distances))


def _assign_coordinates(objects: pd.DataFrame, *coordinates: FloatArray) -> pd.DataFrame:
    return objects.assign(**dict(zip(COORDINATE_COLUMNS, chain(*coordinates), strict=True)))


def _is_any_axis(mask: BoolArray) -> BoolArray:
    return np.asarray(mask[0] | mask[1])


def _find_repeats(objects: pd.DataFrame) -> BoolArray:
    # Comparing all columns is slow, so it is limited to objects whose centres have the same hash.
    centre_hashes = objects["owner"] * 1e5 + objects["x"] * np.pi + objects["y"]
    is_candidate = centre_hashes.duplicated(keep=False)
    is_repeat = np.zeros(len(objects), dtype=bool)
    is_repeat[is_candidate] = objects[is_candidate].drop(columns="label").duplicated()
    return is_repeat


def _are_inside(annotation: Annotation, size: tuple[int, ...]) -> bool:
    return all(shape.x <= size[0] and shape.y <= size[1] for shape in annotation.shapes or ())


def _to_upright_pixels(
    points: FloatArray, size: FloatArray, orientation: NDArray[np.int64], is_relative: BoolArray
) -> FloatArray:
    """Convert `points`, of the shape (point_count, 2, object_count), in place."""
    is_transposed = np.isin(orientation, _TRANSPOSED)
    points[..., is_transposed] = points[:, ::-1, is_transposed]
    np.multiply(points, size, out=points, where=is_relative)
    is_mirrored = np.array([np.isin(orientation, values) for values in _MIRRORED])
    return np.subtract(size, points, out=points, where=is_mirrored)
