"""CVAT's XML for images, from a job, a task or a project, as a file or in the exported zip."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element
from zipfile import BadZipFile, ZipFile

from phytoset.sources.annotations import (
    PARSE_ERRORS,
    Annotation,
    Facts,
    Rejection,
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
from phytoset.sources.classes import extract_exemplars
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.formats.groups import GroupedShape, merge_groups
from phytoset.sources.formats.xml_files import parse_xml
from phytoset.sources.scan import MAX_FILE_BYTES
from phytoset.sources.split_names import parse_split_name
from phytoset.vocabulary import MODEL_LABELLED

_NO_GROUP = "0"


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield an annotation for each image of each CVAT file."""

    def parse_file(file: str) -> Iterator[Annotation | Rejection]:
        root = parse_xml(_read_content(directory.root / file))
        if root.tag != "annotations":
            return
        if root.find("track") is not None:
            raise ValueError("it holds video tracks; export as 'CVAT for images' instead")
        if tag_count := sum(tag.get("label") != MODEL_LABELLED for tag in root.iter("tag")):
            directory.ignore(file, "image-tag", f"{tag_count} tags mark no object.")
        names = [name.text.strip() for name in root.iterfind("meta//label/name") if name.text]
        classes = {name: name for name in names}
        subset = root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""
        for image in root.iterfind("image"):
            name = _resolve_image_name(directory, file, image)
            if any(tag.get("label") == MODEL_LABELLED for tag in image.iterfind("tag")):
                hint = f"delete the image's tag {MODEL_LABELLED}"
                yield directory.reject_model_labelled(name, file, hint)
                continue
            try:
                shapes, repairs = merge_groups(_parse_image(image))
                size = parse_image_size(image.get("width"), image.get("height"))
            except PARSE_ERRORS as error:
                yield directory.reject_invalid_entry(name, file, error)
                continue
            facts = Facts(split=parse_split_name(image.get("subset", subset)))
            annotation = Annotation(
                file, shapes, name, False, size, classes=classes, facts=facts, repairs=repairs
            )
            yield extract_exemplars(annotation, _find_exemplar_classes(shapes))

    return directory.read_each(directory.label_files(".xml", ".zip"), parse_file)


def _read_content(path: Path) -> bytes:
    if path.suffix.lower() != ".zip":
        return path.read_bytes()
    try:
        with ZipFile(path) as archive:
            if archive.getinfo("annotations.xml").file_size > MAX_FILE_BYTES:
                raise ValueError("its annotations.xml is too large")
            return archive.read("annotations.xml")
    except BadZipFile, KeyError:
        raise ValueError("it is damaged, or holds no annotations.xml") from None


def _resolve_image_name(directory: SourceDirectory, file: str, image: Element) -> str:
    """A task's export has its images in images/, and a project's in images/<subset>/."""
    name, subset = image.attrib["name"], image.get("subset")
    exported_name = f"images/{name}" if subset is None else f"images/{subset or 'default'}/{name}"
    match = directory.find_image_by_name(exported_name, file)
    is_exported = match and (match.is_path_match or not directory.find_image_by_name(name, file))
    return exported_name if is_exported else name


def _parse_image(image: Element) -> Iterator[GroupedShape]:
    for element in image:
        if element.get("outside") == "1" or element.tag in ("tag", "attribute"):
            continue
        group_id = element.get("group_id") or _NO_GROUP
        # A box around a point is an exemplar, so the two must stay separate.
        is_grouped = group_id != _NO_GROUP and element.tag != "points"
        yield from ((shape, group_id if is_grouped else None) for shape in _parse_shapes(element))


def _parse_shapes(element: Element) -> list[Shape]:
    label = element.attrib["label"].strip()
    angle = math.radians(float(element.get("rotation", 0)))

    def get_numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    match element.tag:
        case "box":
            box = create_box(label, *get_numbers("xtl", "ytl", "xbr", "ybr"))
            return [rotate_box(box, angle, box.x, box.y)]
        case "ellipse":
            x, y, radius_x, radius_y = get_numbers("cx", "cy", "rx", "ry")
            return [create_ellipse(label, x, y, radius_x, radius_y, angle)]
        case "mask":
            left, top, width, height = get_numbers("left", "top", "width", "height")
            box = create_box(label, left, top, left + width, top + height)
            return [box._replace(outline=hash(tuple(map(int, element.attrib["rle"].split(",")))))]
        case "points":
            outline = _parse_outline(element)
            return [point(label, x, y) for x, y in zip(outline[::2], outline[1::2], strict=True)]
        case "polygon":
            return [create_polygon(label, _parse_outline(element))]
        case "polyline":
            return [create_polyline(label, _parse_outline(element))]
        case "skeleton":
            nodes = [node for node in element.iterfind("points") if node.get("outside") != "1"]
            outline = [value for node in nodes for value in _parse_outline(node)]
            return [create_polyline(label, outline)] if outline else []
    raise UnknownGeometryError(element.tag)


def _parse_outline(element: Element) -> list[float]:
    pairs = (pair.split(",") for pair in element.attrib["points"].split(";"))
    return [float(value) for x, y in pairs for value in (x, y)]


def _find_exemplar_classes(shapes: list[Shape]) -> list[str]:
    """Return the classes that are named as exemplars, or whose boxes accompany their points."""
    points: dict[str, list[Shape]] = defaultdict(list)
    boxes: dict[str, list[Shape]] = defaultdict(list)
    for shape in shapes:
        (points if shape.is_point else boxes)[shape.label].append(shape)

    def contains_point(box: Shape) -> bool:
        return any(box.x0 <= p.x <= box.x1 and box.y0 <= p.y <= box.y1 for p in points[box.label])

    return [
        label
        for label in boxes
        if "exemplar" in label.lower()
        or len(boxes[label]) <= len(points[label])
        or all(map(contains_point, boxes[label]))
    ]
