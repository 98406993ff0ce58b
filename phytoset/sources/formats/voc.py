"""Pascal VOC: one XML file per image, with a box for each object."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from phytoset.sources.annotations import (
    Annotation,
    Rejection,
    Shape,
    UnknownGeometryError,
    create_box,
    parse_coordinate,
    parse_image_size,
)
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.formats.xml_files import parse_xml

_CHALLENGE_PATTERN = re.compile(r"VOC ?20\d\d")


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield an annotation for each XML file whose root is `annotation`."""

    def parse_file(file: str) -> Iterator[Annotation]:
        root = parse_xml((directory.root / file).read_bytes())
        if root.tag != "annotation":
            return
        boxes, repairs = [_parse_box(element) for element in root.iterfind("object")], []
        if (origin := _find_index_origin(root, boxes)) is not None:
            boxes = [_convert_pixel_indexes(box, origin) for box in boxes]
            repairs = [("pixel-indexes", f"corners read as inclusive and {origin}-based")]
        size = parse_image_size(root.findtext("size/width"), root.findtext("size/height"))
        image = root.findtext("filename", "").strip()
        yield Annotation(file, boxes, image=image, size=size, repairs=repairs)

    return directory.read_each(directory.label_files(".xml"), parse_file)


def _parse_box(element: Element) -> Shape:
    if not (edges := {edge.tag: edge.text for edge in element.iterfind("bndbox/*")}):
        shape_types = [child.tag for child in element if len(child) and child.tag != "attributes"]
        raise UnknownGeometryError(shape_types[0]) if shape_types else KeyError("bndbox")
    corners = (parse_coordinate(edges[name]) for name in ("xmin", "ymin", "xmax", "ymax"))
    return create_box(element.findtext("name", "").strip(), *corners)


def _find_index_origin(root: Element, boxes: list[Shape]) -> int | None:
    """Return the index of the first pixel, or None if the corners are continuous coordinates.

    The VOC challenge defines corners as 1-based inclusive pixel indexes, but most tools write
    coordinates. Indexes are assumed if the file names the challenge, or has a box with equal
    opposite edges, which as coordinates would have no area.
    """
    has_thin_box = any(box.x0 == box.x1 or box.y0 == box.y1 for box in boxes)
    if not (has_thin_box or _CHALLENGE_PATTERN.search(root.findtext("source/database", ""))):
        return None
    edges = [edge for box in boxes for edge in (box.x0, box.y0, box.x1, box.y1)]
    if not (edges and all(edge.is_integer() for edge in edges)):
        return None
    if min(edges) >= 1:
        return 1
    return 0 if has_thin_box else None


def _convert_pixel_indexes(box: Shape, origin: int) -> Shape:
    (x0, x1), (y0, y1) = sorted((box.x0, box.x1)), sorted((box.y0, box.y1))
    return create_box(box.label, x0 - origin, y0 - origin, x1 - origin + 1, y1 - origin + 1)
