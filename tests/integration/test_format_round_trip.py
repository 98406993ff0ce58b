"""Generated annotations, written in each format and read back."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask
from support.box_formats import (
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    disjoint_boxes,
    write_coco,
    write_labelme,
    write_voc,
    write_yolo,
)
from support.factories import (
    get_counts_by_file,
    read_source_tables,
    write_file,
    write_random_image,
)
from support.tool_exports import (
    create_label_studio_task,
    format_cell_counter_xml,
    format_cvat_box,
    format_cvat_points,
    format_cvat_xml,
    format_via_csv,
    get_boxes,
    write_coco_entries,
)

from phytoset.sources.recognise import recognise


def create_via_rectangle(x0, y0, x1, y1):
    return {"name": "rect", "x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0}


def write_cvat(root, boxes):
    write_file(
        root / "annotations.xml", format_cvat_xml(("a.png", "".join(map(format_cvat_box, boxes))))
    )
    return {"format": "cvat", "unmarked": "empty"}


def write_via_project(root, boxes):
    regions = [
        {"shape_attributes": create_via_rectangle(*box), "region_attributes": {}} for box in boxes
    ]
    image = {"filename": "a.png", "regions": regions}
    write_file(root / "via.json", {"_via_settings": {}, "_via_img_metadata": {"a.png9": image}})
    return {"format": "via"}


def write_via_table(root, boxes):
    write_file(
        root / "via.csv",
        format_via_csv([("a.png", create_via_rectangle(*box)) for box in boxes] or [("a.png", {})]),
    )
    return {"format": "via"}


def write_label_studio(root, boxes):
    values = (
        {"x": x0, "y": y0 / 0.8, "width": x1 - x0, "height": (y1 - y0) / 0.8, "labels": ["seed"]}
        for x0, y0, x1, y1 in boxes
    )
    write_file(
        root / "export.json", [create_label_studio_task("/data/upload/7/0a1b2c3d-a.png", *values)]
    )
    return {"format": "label-studio"}


def write_coco_masks(root, boxes):
    entries = []
    for x0, y0, x1, y1 in boxes:
        pixels = np.zeros((IMAGE_HEIGHT, IMAGE_WIDTH), np.uint8, order="F")
        pixels[y0:y1, x0:x1] = 1
        edges = np.flatnonzero(np.diff(pixels.ravel("F"), prepend=0))
        plain = np.diff([0, *edges, pixels.size]).tolist()
        runs = plain if x0 % 40 else mask.encode(pixels)["counts"].decode()
        entries.append({"segmentation": {"size": [IMAGE_HEIGHT, IMAGE_WIDTH], "counts": runs}})
    return write_coco_entries(root, entries)


def create_table_writer(suffix):
    def write_boxes(root, boxes):
        rows = pd.DataFrame(boxes or [[None] * 4], columns=["xmin", "ymin", "xmax", "ymax"])
        rows = rows.assign(filename="a.png", width=IMAGE_WIDTH, height=IMAGE_HEIGHT).astype(
            {"xmin": float}
        )
        writers = {"csv": rows.to_csv, "xlsx": rows.to_excel, "parquet": rows.to_parquet}
        writers[suffix](root / f"boxes.{suffix}", index=False)
        return {"format": "table"}

    return write_boxes


def create_csv_writer(header, format_row):
    def write_boxes(root, boxes):
        rows = [format_row(*box) for box in boxes] or ["a.png,,,,,"]
        write_file(root / "boxes.csv", "\n".join([*filter(None, [header]), *rows]))
        return {"format": "table"}

    return write_boxes


def split_box(x0, y0, x1, y1):
    """Return two boxes whose union is the given one."""
    middle = (x0 + x1) / 2
    return (x0, y0, middle, y1), (middle, y0, x1, y1)


def write_labelme_groups(root, boxes):
    shapes = [
        {"label": "seed", "group_id": index, "points": [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]}
        for index, box in enumerate(boxes)
        for x0, y0, x1, y1 in split_box(*box)
    ]
    write_file(root / "a.json", {"shapes": shapes})
    return {"format": "labelme"}


def write_cvat_groups(root, boxes):
    elements = "".join(
        format_cvat_box(part, attributes=f'group_id="{index}"')
        for index, box in enumerate(boxes, 1)
        for part in split_box(*box)
    )
    write_file(root / "annotations.xml", format_cvat_xml(("a.png", elements)))
    return {"format": "cvat"}


def write_challenge_voc(root, boxes):
    """Write 1-based inclusive corners, in a multibyte encoding."""
    keys = write_voc(root, [(x0 + 1, y0 + 1, x1, y1) for x0, y0, x1, y1 in boxes])
    path = root / "Annotations/a.xml"
    source = "<source><database>The VOC2007 Database</database></source><size>"
    text = path.read_text().replace("<size>", source).replace("seed", "種子")
    path.write_bytes(f'<?xml version="1.0" encoding="Shift_JIS"?>{text}'.encode("shift_jis"))
    return keys


def write_label_studio_vectors(root, boxes):
    """Write JSON-MIN."""
    regions = [
        {
            "vertices": [{"x": x, "y": y / 0.8} for x, y in ((x0, y0), (x1, y0), (x0, y1))],
            "closed": True,
            "vectorlabels": ["seed"],
        }
        for x0, y0, x1, y1 in boxes
    ]
    write_file(root / "min.json", [{"image": "a.png", "annotation_id": 1, "label": regions}])
    return {"format": "label-studio"}


def write_huggingface(root, boxes):
    bounds = [[x0, y0, x1 - x0, y1 - y0] for x0, y0, x1, y1 in boxes]
    objects = {"bbox": bounds, "categories": [0] * len(boxes)}
    write_file(root / "images/metadata.jsonl", {"file_name": "a.png", "objects": objects})
    return {"format": "huggingface"}


BOX_WRITERS = [write_cvat, write_via_project, write_via_table, write_label_studio, write_coco_masks]


BOX_WRITERS += map(create_table_writer, ["csv", "xlsx", "parquet"])
BOX_WRITERS += [
    create_csv_writer("file,x1,y1,x2,y2,class_name", "a.png,{},{},{},{},seed".format),
    create_csv_writer(None, "images/a.png,{},{},{},{},seed".format),
    create_csv_writer("ImageID,XMin,XMax,YMin,YMax,LabelName", "a,{0},{2},{1},{3},seed".format),
    create_csv_writer(
        "image_name,bbox_x,bbox_y,bbox_width,bbox_height,image_width",
        lambda x0, y0, x1, y1: f"a.png,{x0},{y0},{x1 - x0},{y1 - y0},{IMAGE_WIDTH}",
    ),
    create_csv_writer(None, lambda x0, y0, x1, y1: f"seed,{x0},{y0},{x1 - x0},{y1 - y0},a.png,1,1"),
    *(write_labelme_groups, write_cvat_groups, write_challenge_voc),
    *(write_label_studio_vectors, write_huggingface),
]


@pytest.mark.parametrize("write_boxes", BOX_WRITERS)
@settings(max_examples=6)
@given(boxes=disjoint_boxes())
def test_boxes_read_back_as_written(write_boxes, boxes):
    with tempfile.TemporaryDirectory() as directory:
        write_random_image(Path(directory, "images/a.png"))
        keys = write_boxes(Path(directory), boxes) | {"unmarked": "empty"}
        tables = read_source_tables(Path(directory), **keys)
    assert get_counts_by_file(tables) == {"images/a.png": len(boxes)}
    assert get_boxes(tables["instances"]) == [list(box) for box in boxes]


POINT_WRITERS = {
    "cell-counter": lambda points: ("CellCounter_a.xml", format_cell_counter_xml({"1": points})),
    "cvat": lambda points: ("a.xml", format_cvat_xml(("a.png", format_cvat_points(points)))),
    "via": lambda points: (
        "v.csv",
        format_via_csv(("a.png", {"cx": x, "cy": y}) for x, y in points),
    ),
    "table": lambda points: (
        "t.csv",
        "Image;X;Y\n" + "".join(f"a.png;{x};{y}\n" for x, y in points).replace(".5", ",5"),
    ),
    "label-studio": lambda points: (
        "s.json",
        [
            create_label_studio_task(
                "a.png", *({"x": x, "y": y / 0.8, "width": 0.3} for x, y in points)
            )
        ],
    ),
    "coco": lambda points: (
        "c.json",
        {
            "images": [{"id": 1, "file_name": "a.png"}],
            "annotations": [
                {"image_id": 1, "category_id": 1, "keypoints": [0, 0, 0, x, y, 2]}
                for x, y in points
            ],
        },
    ),
}


HALF_PIXELS = st.integers(0, 160).map(lambda halves: halves / 2)


@pytest.mark.parametrize("format", POINT_WRITERS)
@settings(max_examples=6)
@given(points=st.lists(st.tuples(HALF_PIXELS, HALF_PIXELS), min_size=1, max_size=9, unique=True))
def test_points_read_back_as_written(format, points):
    with tempfile.TemporaryDirectory() as directory:
        write_random_image(Path(directory, "a.png"))
        name, content = POINT_WRITERS[format](points)
        write_file(Path(directory, name), content)
        instances = read_source_tables(Path(directory), format)["instances"]
    assert list(zip(instances["x"], instances["y"], strict=True)) == points
    assert instances["derived"].all()


@pytest.mark.parametrize(
    "write_boxes", [*BOX_WRITERS, write_coco, write_labelme, write_voc, write_yolo]
)
def test_each_format_is_recognised(tmp_path, write_boxes):
    write_random_image(tmp_path / "images/a.png")
    write_file(tmp_path / "notes.csv", "date,weather\n1 May,rain\n")
    expected = write_boxes(tmp_path, [(1, 1, 9, 9)])["format"]
    assert recognise(tmp_path)["format"] == expected
