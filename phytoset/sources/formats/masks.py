"""Mask images, with one value per object or one connected component per object."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from phytoset import images
from phytoset.errors import InputError
from phytoset.sources.annotations import Annotation, Rejection, Shape
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.formats.mask_values import (
    LabelImage,
    Mask,
    find_ignore_value,
    find_interior,
    is_soft_edged,
    read_mask,
)

BRIGHTNESS_THRESHOLD = 127  # Of 255. It separates the foreground of a soft-edged mask.
# Occlusion splits a few instances, whereas a class has many components.
MAX_COMPONENTS_PER_INSTANCE = 1.5
MAX_CLASS_COUNT = 8  # More values than this in one mask are taken as instances.
_BINARY_LABELS = {"1", "255", "#ffffff"}  # Spellings of the foreground in a two-valued mask.
_EIGHT_CONNECTED = np.ones((3, 3))

# Returns a mask's annotation, in which each shape's label is its value, and its ignore value.
type MaskParser = Callable[[Path, str, int], tuple[Annotation, str | None]]


def read_instances(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield one object for each value or colour of each mask."""
    for entry in _read_masks(directory, _parse_instance_mask):
        yield _clear_labels(entry)


def read_binary(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield one object for each connected component. Several values or colours are classes."""
    entries = _read_masks(directory, _parse_class_mask)
    annotations = [entry for entry in entries if isinstance(entry, Annotation)]
    labels = {shape.label for entry in annotations for shape in entry.shapes or ()} - {""}
    is_binary = not directory.source.classes and (len(labels) < 2 or labels <= _BINARY_LABELS)
    yield from (
        map(_clear_labels, entries) if is_binary and not directory.source.targets else entries
    )


def detect_mask_format(paths: Iterable[Path]) -> str:
    """Return `instance-masks` if the values of the masks identify objects, else `binary-masks`."""
    value_counts, component_count = [0], 0
    for path in paths:
        try:
            regions = label_instances(path)
        except images.DECODE_ERRORS:
            continue
        # Values and components without an interior are soft edges.
        interior = find_interior(regions)
        windows = ndimage.find_objects(regions)
        solid_values = np.setdiff1d(regions[interior], [0])
        value_counts.append(len(solid_values))
        for value in solid_values:
            window = windows[value - 1]
            is_value = regions[window] == value
            components, _ = ndimage.label(is_value, _EIGHT_CONNECTED)
            component_count += len(np.unique(components[is_value & interior[window]]))
    is_connected = component_count < MAX_COMPONENTS_PER_INSTANCE * sum(value_counts)
    has_instances = max(value_counts) > (1 if is_connected else MAX_CLASS_COUNT)
    return "instance-masks" if has_instances else "binary-masks"


def label_instances(path: Path) -> LabelImage:
    """Return a mask's objects numbered from 1 in order of value. The background is 0."""
    mask = read_mask(path)
    return _index_values(mask, find_ignore_value(mask, has_instances=True))[0]


def label_connected_components(path: Path) -> LabelImage:
    """Return the 8-connected components of an image's bright pixels, numbered from 1."""
    brightness = np.asarray(images.decode_image(path)).max(axis=2)
    is_two_valued = np.count_nonzero(np.bincount(brightness.ravel())) == 2
    threshold = brightness.min() if is_two_valued else BRIGHTNESS_THRESHOLD
    regions, _ = ndimage.label(brightness > threshold, _EIGHT_CONNECTED)
    return regions


def build_mask_annotation(
    file: str, regions: LabelImage, min_area: int = 1, labels: list[str] | None = None
) -> Annotation:
    """Return a box and a centroid for each region. A pixel's centre is its index plus 0.5.

    Args:
        file: The mask's path, relative to the source.
        regions: The region of each pixel, numbered from 1, or 0 for the background.
        min_area: Regions with fewer pixels are dropped.
        labels: The class of each region, in order.
    """
    shapes, dropped_count = [], 0
    for index, window in enumerate(ndimage.find_objects(regions)):
        if window is None:
            continue
        rows, columns = np.nonzero(regions[window] == index + 1)
        if len(rows) < min_area:
            dropped_count += 1
            continue
        y_range, x_range = window
        x, y = x_range.start + columns.mean() + 0.5, y_range.start + rows.mean() + 0.5
        edges = x_range.start, y_range.start, x_range.stop, y_range.stop
        shapes.append(Shape(labels[index] if labels else "", x, y, *edges))
    repairs = [("speck", f"{dropped_count} under {min_area} px dropped")] if dropped_count else []
    return Annotation(file, shapes, size=(regions.shape[1], regions.shape[0]), repairs=repairs)


def _read_masks(directory: SourceDirectory, parse_mask: MaskParser) -> list[Annotation | Rejection]:
    if not (directory.source.images and directory.source.labels):
        raise InputError(
            "masks and photos are both images, so say which is which, for example with "
            "`images: images/{id}.jpg` and `labels: masks/{id}.png`."
        )
    ignore_labels = set()

    def parse_file(file: str) -> Iterator[Annotation]:
        annotation, ignore_label = parse_mask(
            directory.root / file, file, directory.source.min_area
        )
        if ignore_label:
            ignore_labels.add(ignore_label)
            repair = "ignore-value", f"the outline or void value {ignore_label} is not counted"
            annotation = annotation._replace(repairs=[*annotation.repairs, repair])
        yield annotation

    def is_void(entry: Annotation) -> bool:
        """A mask with the ignore value alone looks like one with objects."""
        return {shape.label for shape in entry.shapes or ()} <= ignore_labels

    entries = list(directory.read_each(directory.label_files(*images.IMAGE_SUFFIXES), parse_file))
    return [
        e._replace(shapes=[]) if isinstance(e, Annotation) and is_void(e) else e for e in entries
    ]


def _parse_instance_mask(path: Path, file: str, min_area: int) -> tuple[Annotation, str | None]:
    mask = read_mask(path)
    ignore_value = find_ignore_value(mask, has_instances=True)
    regions, labels = _index_values(mask, ignore_value)
    return build_mask_annotation(file, regions, min_area, labels), mask.format_value(ignore_value)


def _parse_class_mask(path: Path, file: str, min_area: int) -> tuple[Annotation, str | None]:
    with images.open_image(path) as image:
        mask = None if image.format == "JPEG" else read_mask(path, is_darkest_background=True)
    if mask is None or len(mask.distinct_values) == 1 or is_soft_edged(mask):
        return build_mask_annotation(file, label_connected_components(path), min_area), None
    ignore_value = find_ignore_value(mask, has_instances=False)
    regions, labels = np.zeros(mask.values.shape, np.int32), list[str]()
    for value in mask.list_foreground_values(ignore_value):
        is_value = mask.values == value
        components, component_count = ndimage.label(is_value, _EIGHT_CONNECTED)
        regions[is_value] = components[is_value] + len(labels)
        labels += [mask.format_value(value) or ""] * component_count
    return build_mask_annotation(file, regions, min_area, labels), mask.format_value(ignore_value)


def _index_values(mask: Mask, ignore_value: int | None) -> tuple[LabelImage, list[str]]:
    """Return the foreground values numbered from 1, and their labels."""
    foreground = mask.list_foreground_values(ignore_value)
    is_foreground = np.isin(mask.distinct_values, foreground)
    numbers = (is_foreground.cumsum() * is_foreground).astype(np.int32)
    regions = numbers[np.searchsorted(mask.distinct_values, mask.values)]
    return regions, [mask.format_value(value) or "" for value in foreground]


def _clear_labels(entry: Annotation | Rejection) -> Annotation | Rejection:
    if isinstance(entry, Rejection):
        return entry
    return entry._replace(shapes=[shape._replace(label="") for shape in entry.shapes or ()])
