"""VGG Image Annotator 1 and 2: a saved project, or annotations exported as JSON or CSV."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from phytoset.sources.annotations import (
    PARSE_ERRORS,
    Annotation,
    Rejection,
    Shape,
    UnknownGeometryError,
    create_box,
    create_circle,
    create_ellipse,
    create_polygon,
    create_polyline,
    point,
)
from phytoset.sources.directory import SourceDirectory
from phytoset.tabular import MissingColumnError, read_json, read_table

_CLASS_ATTRIBUTES = ("class", "label", "category", "type", "name")


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield an annotation for each image of each VIA file."""
    return directory.read_each(
        directory.label_files(".json", ".csv"), lambda file: parse_file(directory, file)
    )


def parse_file(directory: SourceDirectory, file: str) -> Iterator[Annotation | Rejection]:
    """Yield an annotation for each image of `file`, or nothing if it is not VIA's."""
    path = directory.root / file
    try:
        regions = (
            _read_json_regions(path)
            if path.suffix.lower() == ".json"
            else _read_table_regions(path)
        )
    except MissingColumnError:
        if directory.source.labels or directory.find_paired_image(file):
            raise
        return  # An unrelated table.
    for image, entries in regions.items():
        try:
            shapes = [shape for entry in entries if (shape := _parse_shape(directory, *entry))]
        except PARSE_ERRORS as error:
            yield directory.reject_invalid_entry(image, file, error)
        else:
            yield Annotation(file, shapes, image=image, paired=False)


def _read_json_regions(path: Path) -> dict[str, list[tuple[Any, Any]]]:
    document = read_json(path)
    images = document.get("_via_img_metadata", document) if isinstance(document, dict) else document
    regions: dict[str, list[tuple[Any, Any]]] = defaultdict(list)
    for image in _get_values(images):
        if isinstance(image, dict) and "regions" in image:
            regions[str(image["filename"])] += [
                (region["shape_attributes"], region.get("region_attributes"))
                for region in _get_values(image["regions"])
                if region
            ]
    return regions


def _get_values(collection: Any) -> Any:
    """VIA 1 uses objects where VIA 2 uses arrays."""
    return collection.values() if isinstance(collection, dict) else collection


def _read_table_regions(path: Path) -> dict[str, list[tuple[Any, Any]]]:
    if not path.read_bytes().strip():
        return {}
    required = ["filename", "region_shape_attributes"]
    table = read_table(path, required, ["region_attributes"], identifiers=["filename"])
    regions = defaultdict(list)
    for image, *entry in table.dropna(subset="filename").fillna("{}").to_numpy().tolist():
        regions[image].append(tuple(entry))
    return regions


def _parse_shape(directory: SourceDirectory, geometry: Any, attributes: Any) -> Shape | None:
    """Parse a region. In a table both arguments are JSON text, and `{}` means no region."""
    geometry, attributes = (
        json.loads(p) if isinstance(p, str) else p for p in (geometry, attributes)
    )
    if not geometry:
        return None
    label = _get_label(attributes or {}, directory.source.columns.get("class"))

    def get_numbers(*names: str) -> list[float]:
        return [float(geometry[name]) for name in names]

    match kind := geometry.get("name", "point"):
        case "point":
            return point(label, *get_numbers("cx", "cy"))
        case "circle":
            return create_circle(label, *get_numbers("cx", "cy", "r"))
        case "ellipse":
            x, y, radius_x, radius_y = get_numbers("cx", "cy", "rx", "ry")
            return create_ellipse(
                label, x, y, radius_x, radius_y, float(geometry.get("theta") or 0)
            )
        case "rect":
            x, y, width, height = get_numbers("x", "y", "width", "height")
            return create_box(label, x, y, x + width, y + height)
        case "polygon" | "polyline":
            pairs = zip(geometry["all_points_x"], geometry["all_points_y"], strict=True)
            outline = [float(value) for pair in pairs for value in pair]
            return (create_polygon if kind == "polygon" else create_polyline)(label, outline)
    raise UnknownGeometryError(kind)


def _get_label(attributes: dict[str, Any], class_attribute: str | None) -> str:
    """Return the value of `class_attribute`, or of a conventional attribute, or of all."""
    values = {name.lower(): value for name, value in attributes.items()}
    default_name = next((name for name in _CLASS_ATTRIBUTES if name in values), None)
    name = default_name if class_attribute is None else class_attribute.lower()
    words = []
    for value in values.values() if name is None else [values.get(name, "")]:
        selected = (
            [option for option in value if value[option]] if isinstance(value, dict) else [value]
        )
        words += [str(word).strip() for word in selected]
    return "+".join(filter(None, words))
