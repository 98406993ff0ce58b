"""COCO: one JSON file that lists many images and their objects."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from phytoset.schema.licenses import normalise_license
from phytoset.sources.annotations import (
    PARSE_ERRORS,
    Annotation,
    Facts,
    Rejection,
    Shape,
    create_box,
    create_polygon,
    parse_coordinate,
    parse_image_size,
    point,
)
from phytoset.sources.directory import SourceDirectory
from phytoset.tabular import read_json

JsonObject = dict[str, Any]
# The licence names that annotation tools write by default.
_UNSET_LICENSES = ("", "unknown", "undefined")


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield an annotation for each image of each COCO file."""

    def parse_file(file: str) -> Iterator[Annotation | Rejection]:
        document = read_json(directory.root / file, _drop_unused_outline)
        if "annotations" not in document or "images" not in document:
            return
        classes = {str(c["id"]): str(c["name"]).strip() for c in document.get("categories") or []}
        licenses = parse_licenses(document)
        objects = defaultdict(list)
        for entry in document.pop("annotations"):
            objects[str(entry["image_id"])].append(entry)
        if len({str(image["id"]) for image in document["images"]}) < len(document["images"]):
            raise ValueError("two images have the same id, so their objects cannot be assigned")
        for image in document["images"]:
            if image.get("model_labelled"):
                objects.pop(str(image["id"]), None)
                yield directory.reject_model_labelled(
                    str(image["file_name"]), file, "remove its `model_labelled`"
                )
                continue
            try:
                annotation = _parse_image(file, image, objects.pop(str(image["id"]), []), classes)
            except PARSE_ERRORS as error:
                yield directory.reject_invalid_entry(str(image["file_name"]), file, error)
                continue
            facts = licenses.get(license := str(image.get("license")))
            if license not in licenses and re.search("[A-Za-z]", str(image.get("license") or "")):
                facts = parse_license(license)  # A licence name instead of an id.
            yield annotation._replace(facts=facts) if facts else annotation
        if objects:
            detail = f"It has objects on images that it does not list, such as id {min(objects)}."
            yield Rejection(file, "missing-image", detail)

    return directory.read_each(directory.label_files(".json"), parse_file)


def _drop_unused_outline(entry: JsonObject) -> JsonObject:
    """Drop the outline of an entry that has a box, as outlines take most of the memory."""
    match entry.get("segmentation") and entry.get("bbox"):
        case [_, _, float() | int() as width, float() | int() as height] if width and height:
            entry["segmentation"] = None
    return entry


def parse_licenses(document: JsonObject) -> dict[str, Facts | None]:
    """Return the entries of the `licenses` list by id. A placeholder becomes None."""
    licenses = {}
    for entry in document.get("licenses") or []:
        if isinstance(entry, dict):
            url_license = normalise_license(str(entry.get("url") or ""))
            text = url_license if url_license.startswith("CC") else str(entry.get("name") or "")
            licenses[str(entry.get("id"))] = parse_license(text or url_license)
    return licenses


def parse_license(text: str) -> Facts | None:
    """Return the facts that state the licence `text`, or None if it is a placeholder."""
    return (
        None if text.strip().lower() in _UNSET_LICENSES else Facts(license=normalise_license(text))
    )


def _parse_image(
    file: str, image: JsonObject, entries: list[JsonObject], classes: dict[str, str]
) -> Annotation:
    crowds = [entry for entry in entries if entry.get("iscrowd") in (1, "1")]
    # CVAT and others set the flag on every mask, so it rarely means a crowd.
    repair = "crowd-region", f"{len(crowds)} marked iscrowd, counted once each"
    return Annotation(
        file,
        [_parse_shape(entry, classes) for entry in entries],
        image=str(image["file_name"]),
        paired=False,
        size=parse_image_size(image.get("width"), image.get("height")),
        classes=classes,
        repairs=[repair] if crowds else (),
    )


def _parse_shape(entry: JsonObject, classes: dict[str, str]) -> Shape:
    """Parse one entry as one object, whatever its number of keypoints or polygons."""
    label = classes.get(key := str(entry["category_id"]), key)
    x, y, width, height = map(float, entry.get("bbox") or (0, 0, 0, 0))
    if "keypoints" in entry and (keypoints := _select_labelled_keypoints(entry["keypoints"] or [])):
        if not (width and height):
            return _compute_keypoint_bounds(label, keypoints)
        if len(keypoints) == 1:
            return Shape(label, *keypoints[0], x, y, x + width, y + height)
    if width and height:
        return Shape(label, x + width / 2, y + height / 2, x, y, x + width, y + height)
    if isinstance(outline := entry.get("segmentation"), dict):
        return _parse_mask(label, outline)
    if outline:
        return create_polygon(
            label, [parse_coordinate(value) for part in outline for value in part]
        )
    if not entry.get("bbox"):
        raise ValueError("it has no geometry; for one taxon per image use inaturalist-2021")
    return create_box(label, x, y, x + width, y + height)


def _select_labelled_keypoints(values: list[float]) -> list[tuple[float, float]]:
    triples = zip(values[0::3], values[1::3], values[2::3], strict=True)
    return [(float(x), float(y)) for x, y, visibility in triples if visibility]


def _compute_keypoint_bounds(label: str, keypoints: list[tuple[float, float]]) -> Shape:
    xs, ys = zip(*keypoints, strict=True)
    shape = create_box(label, min(xs), min(ys), max(xs), max(ys))
    return shape if min(xs) < max(xs) and min(ys) < max(ys) else point(label, shape.x, shape.y)


def _parse_mask(label: str, rle: JsonObject) -> Shape:
    from pycocotools import mask

    height, width = map(int, rle["size"])
    if not (height > 0 and width > 0 and rle["counts"]):
        raise ValueError("a run-length mask has no size or no runs")
    if isinstance(rle["counts"], list):
        if sum(rle["counts"]) != height * width:
            raise ValueError("the runs of a mask do not add up to its size")
        rle = mask.frPyObjects(rle, height, width)
    x, y, box_width, box_height = mask.toBbox(rle).tolist()
    box = create_box(label, x, y, x + box_width, y + box_height)
    counts = rle["counts"].encode() if isinstance(rle["counts"], str) else rle["counts"]
    return box._replace(outline=hash(tuple(counts)))
