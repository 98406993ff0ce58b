"""LabelMe: one JSON file per image. A shape, or a group of shapes of one class, is one object."""

import math
from collections.abc import Iterator
from typing import Any

from phytoset.sources.annotations import (
    Annotation,
    Rejection,
    Shape,
    UnknownGeometryError,
    create_box,
    create_circle,
    create_polygon,
    create_polyline,
    parse_coordinate,
    parse_image_size,
    point,
)
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.formats.groups import merge_groups
from phytoset.tabular import read_json

# X-AnyLabeling writes a `rectangle`, a `rotation` or a `quadrilateral` as four corners.
_POLYGON_TYPES = (None, "polygon", "oriented_rectangle", "rectangle", "rotation", "quadrilateral")


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield an annotation for each LabelMe file."""

    def parse_file(file: str) -> Iterator[Annotation]:
        document = read_json(directory.root / file)
        if "shapes" in document:
            parts = ((_parse_shape(entry), entry.get("group_id")) for entry in document["shapes"])
            shapes, repairs = merge_groups(parts)
            size = parse_image_size(document.get("imageWidth"), document.get("imageHeight"))
            image = str(document.get("imagePath") or "")
            yield Annotation(file, shapes, image=image, size=size, repairs=repairs)

    return directory.read_each(directory.label_files(".json"), parse_file)


def _parse_shape(entry: dict[str, Any]) -> Shape:
    label = str(entry["label"]).strip()
    coordinates = [parse_coordinate(value) for x, y in entry["points"] for value in (x, y)]
    match shape_type := entry.get("shape_type"), coordinates:
        case _, [x, y]:
            return point(label, x, y)
        case "circle", [x, y, edge_x, edge_y]:
            return create_circle(label, x, y, math.hypot(edge_x - x, edge_y - y))
        case "rectangle" | "mask", [x0, y0, x1, y1]:
            return create_box(label, min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))
        case "line" | "linestrip", _:
            return create_polyline(label, coordinates)
    if shape_type not in _POLYGON_TYPES:
        raise UnknownGeometryError(str(shape_type))
    return create_polygon(label, coordinates)
