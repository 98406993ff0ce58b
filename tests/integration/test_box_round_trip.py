import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from PIL import Image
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


def write_oriented_yolo(root, boxes):
    corners = [[x0, y0, x1, y0, x1, y1, x0, y1] for x0, y0, x1, y1 in boxes]
    lines = [
        " ".join(map(str, [0, *np.divide(c, [IMAGE_WIDTH, IMAGE_HEIGHT] * 4)])) for c in corners
    ]
    write_file(root / "labels/a.txt", "\n".join(lines))
    return {"format": "yolo"}


def build_mask_writer(format, get_colour):
    def write_masks(root, boxes):
        mask = np.zeros((IMAGE_HEIGHT, IMAGE_WIDTH, 3), np.uint8)
        for index, (x0, y0, x1, y1) in enumerate(boxes, 1):
            mask[y0:y1, x0:x1] = get_colour(index)
        write_file(root / "masks/m_a.png", Image.fromarray(mask))
        return {"format": format, "images": "images/{id}.png", "labels": "masks/m_{id}.png"}

    return write_masks


@pytest.mark.parametrize(
    "write_labels",
    [
        write_yolo,
        write_oriented_yolo,
        write_voc,
        write_coco,
        write_labelme,
        build_mask_writer("instance-masks", lambda n: (n % 2, 0, n)),
        build_mask_writer("binary-masks", lambda n: 255),
        build_mask_writer("binary-masks", lambda n: 1),
    ],
)
@settings(max_examples=12)
@given(boxes=disjoint_boxes())
def test_boxes_round_trip(write_labels, boxes):
    with tempfile.TemporaryDirectory() as directory:
        write_random_image(Path(directory, "images/a.png"), seed=0)
        tables = read_source_tables(
            Path(directory), **write_labels(Path(directory), boxes), unmarked="empty"
        )
    instances = tables["instances"].sort_values(["x0", "y0"])
    assert get_counts_by_file(tables) == {"images/a.png": len(boxes)}
    assert instances[["x0", "y0", "x1", "y1"]].to_numpy().tolist() == [list(box) for box in boxes]
    assert instances["x"].tolist() == [(x0 + x1) / 2 for x0, _, x1, _ in boxes]
    assert instances["y"].tolist() == [(y0 + y1) / 2 for _, y0, _, y1 in boxes]
    assert not instances["derived"].any()
