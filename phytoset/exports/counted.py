"""Predicted points in other tools' formats, each marked as model-labelled.

Each function takes the table that `phytoset.operations.count.count` returns.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import pandas as pd

from phytoset.errors import InputError
from phytoset.files import hash_values
from phytoset.parallel import map_files
from phytoset.report.overlays import render_overlay
from phytoset.spreadsheets import escape_formula
from phytoset.store.temporary import create_temporary_directory
from phytoset.vocabulary import MODEL_LABELLED, OVERLAY_SUFFIX

Row = dict[Any, Any]
OVERLAY_SIDE_RANGE = 800, 2400  # pixels: minimum and maximum


def encode_points_csv(counts: pd.DataFrame) -> bytes:
    """Return a CSV row per point. An image with no object has one row with empty `x` and `y`."""
    rows = (
        (escape_formula(row["image"]), escape_formula(row["label"]), x, y, 1)
        for row in _list_labelled_rows(counts)
        for x, y in row["points"] or [(None, None)]
    )
    table = pd.DataFrame(rows, columns=["image", "label", "x", "y", "model_labelled"])
    return table.to_csv(index=False, lineterminator="\n").encode()


def coco(counts: pd.DataFrame) -> bytes:
    """Return COCO JSON in which each object is a keypoint in a box of the exemplars' size."""
    labels: dict[str, int] = {}
    images, objects = [], list[Row]()
    for index, (name, rows) in enumerate(_group_by_image(counts), 1):
        width, height = rows[0]["width"], rows[0]["height"]
        size = {"width": width, "height": height}
        images.append({"id": index, "file_name": name, **size, "model_labelled": True})
        for row in rows:
            label, half_side = labels.setdefault(row["label"], len(labels) + 1), row["side"] / 2
            for x, y in row["points"]:
                left, top = max(x - half_side, 0), max(y - half_side, 0)
                box_width, box_height = (
                    min(x + half_side, width) - left,
                    min(y + half_side, height) - top,
                )
                entry: Row = {"id": len(objects) + 1, "image_id": index, "category_id": label}
                entry |= {"bbox": [round(value, 1) for value in (left, top, box_width, box_height)]}
                entry |= {"area": round(box_width * box_height, 1), "iscrowd": 0, "derived": True}
                objects.append(entry | {"keypoints": [x, y, 2], "num_keypoints": 1})
    categories = [
        {"id": index, "name": label, "keypoints": ["centre"], "skeleton": []}
        for label, index in labels.items()
    ]
    info = {"description": f"Counted by phytoset: {MODEL_LABELLED}"}
    document = {"info": info, "categories": categories, "images": images, "annotations": objects}
    return json.dumps(document).encode()


def encode_cvat(counts: pd.DataFrame) -> bytes:
    """Return CVAT XML. Each image has a tag that the reviewer deletes to mark it as checked."""
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    labels = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for label in sorted({MODEL_LABELLED, *(row["label"] for row in _list_labelled_rows(counts))}):
        SubElement(SubElement(labels, "label"), "name").text = label
    for index, (name, rows) in enumerate(_group_by_image(counts)):
        size = {side: str(rows[0][side]) for side in ("width", "height")}
        image = SubElement(root, "image", {"id": str(index), "name": name, **size})
        SubElement(image, "tag", label=MODEL_LABELLED, source="auto")
        for row in rows:
            common = {"label": row["label"], "source": "auto", "occluded": "0", "z_order": "0"}
            for x, y in row["points"]:
                SubElement(image, "points", common, points=f"{x},{y}")
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True))


def encode_label_studio(counts: pd.DataFrame) -> bytes:
    """Return Label Studio tasks whose predictions become annotations only when submitted."""
    tasks = []
    for name, rows in _group_by_image(counts):
        width, height = rows[0]["width"], rows[0]["height"]
        common: Row = {"from_name": "points", "to_name": "image", "type": "keypointlabels"}
        common |= {"original_width": width, "original_height": height, "image_rotation": 0}
        values = (
            {"x": 100 * x / width, "y": 100 * y / height, "keypointlabels": [row["label"]]}
            for row in rows
            for x, y in row["points"]
        )
        result = [
            common | {"id": f"p{index}", "value": value | {"width": 0.5}}
            for index, value in enumerate(values)
        ]
        data = {"image": f"/data/local-files/?d={quote(name)}", "model_labelled": True}
        predictions = [{"model_version": f"phytoset, {MODEL_LABELLED}", "result": result}]
        tasks.append({"data": data, "predictions": predictions})
    return json.dumps(tasks).encode()


def write_overlays(counts: pd.DataFrame, output_directory: Path) -> None:
    """Write an overlay per row into `output_directory`, with a suffix that no input image has."""

    def write_overlay(overlay: tuple[str, Row]) -> None:
        name, row = overlay
        side = sorted([max(row["width"], row["height"]), *OVERLAY_SIDE_RANGE])[1]
        temporary_path = temporary_directory / f"{hash_values(name)}.tmp"
        temporary_path.write_bytes(
            render_overlay(row["path"], row["boxes"], [], row["points"], side)
        )
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        temporary_path.replace(output_directory / name)

    overlays = [
        (f"{name}{f'.{index}' if index > 1 else ''}{OVERLAY_SUFFIX}", row)
        for name, rows in _group_by_image(counts)
        for index, row in enumerate(rows, 1)
    ]
    with create_temporary_directory(output_directory) as temporary_directory:
        list(map_files(write_overlay, overlays, "drawing"))


def _list_labelled_rows(counts: pd.DataFrame) -> list[Row]:
    """Return the rows, with a distinct label for each further row of one image."""
    if counts["points"].isna().any():
        raise InputError("This model gives counts but no points. Choose another with --model.")
    repeat_index = counts.groupby("path").cumcount()
    labels = counts["label"].mask(
        repeat_index > 0, counts["label"] + "-" + (repeat_index + 1).astype("str")
    )
    return counts.assign(label=labels).to_dict("records")


def _group_by_image(counts: pd.DataFrame) -> Iterator[tuple[str, list[Row]]]:
    """Yield each image's path, relative to the images' common directory, and its rows."""
    rows_by_path: dict[Path, list[Row]] = {}
    for row in _list_labelled_rows(counts):
        rows_by_path.setdefault(row["path"], []).append(row)
    root = os.path.commonpath([path.parent for path in rows_by_path])
    return ((path.relative_to(root).as_posix(), rows) for path, rows in rows_by_path.items())
