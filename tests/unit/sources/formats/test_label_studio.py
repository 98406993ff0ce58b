"""Label Studio's painted regions, unknown regions and JSON-MIN rows."""

import base64
import io
from itertools import groupby

import numpy as np
import pytest
from PIL import Image
from support.factories import (
    get_counts_by_file,
    get_rejection_reasons,
    read_source_tables,
    write_file,
    write_random_image,
)
from support.tool_exports import create_label_studio_task, get_boxes


def create_mask(*boxes):
    mask = np.zeros((80, 100, 4), np.uint8)
    for x0, y0, x1, y1 in boxes:
        mask[y0:y1, x0:x1] = 255
    return mask


def encode_brush(mask):
    """Write the header for 8-bit values and 16-bit run lengths, and then repeated runs only."""
    bits = f"{mask.size:032b}{7:05b}" + "1111" * 4
    for value, run in groupby(mask.tobytes()):
        bits += f"100{len(list(run)) - 1:016b}{value:08b}"
    return {"rle": [int(bits[i : i + 8].ljust(8, "0"), 2) for i in range(0, len(bits), 8)]}


def encode_bitmask(mask):
    Image.fromarray(mask).save(stream := io.BytesIO(), "PNG")
    return {"imageDataURL": f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"}


@pytest.mark.parametrize("encode_mask", [encode_brush, encode_bitmask])
def test_a_painted_region_is_one_object_unless_it_has_separate_parts(tmp_path, encode_mask):
    for name in "abc":
        write_random_image(tmp_path / f"{name}.png")
    boxes = [[10, 20, 30, 25], [50, 50, 60, 70]]
    truncated = {key: value[:30] for key, value in encode_mask(create_mask(*boxes)).items()}
    tasks = [
        create_label_studio_task("a.png", *(encode_mask(create_mask(box)) for box in boxes)),
        create_label_studio_task("b.png", encode_mask(create_mask(*boxes))),
        create_label_studio_task("c.png", truncated),
    ]
    write_file(tmp_path / "export.json", tasks)
    tables = read_source_tables(tmp_path, "label-studio")
    assert get_boxes(tables["instances"]) == boxes
    assert get_rejection_reasons(tables) == dict.fromkeys(["b.png", "c.png"], "unreadable-labels")
    assert "2 separate parts" in tables["rejections"]["detail"][0]


def test_json_min_uses_the_latest_row_and_leaves_open_tasks_not_annotated(tmp_path):
    def create_row(name, annotation_id, point_count):
        points = [{"x": 10 + 10 * index, "y": 10} for index in range(point_count)]
        labelled = [point | {"labels": ["seed"]} for point in points]
        row = {"image": f"{name}.png", "id": name, "tags": [{"site": "north"}]}
        row |= {"annotation_id": annotation_id, "updated_at": f"2026-0{annotation_id}-01"}
        return row | ({"shape": points, "label": labelled} if points else {})

    rows = [("twice", 3, 3), ("twice", 2, 1), ("open", None, 0), ("empty", 4, 0)]
    for name, *_ in rows:
        write_random_image(tmp_path / f"{name}.png")
    write_file(tmp_path / "export.json", [create_row(*row) for row in rows])
    tables = read_source_tables(tmp_path, "label-studio")
    assert get_counts_by_file(tables) == {"empty.png": 0, "twice.png": 3}
    assert get_rejection_reasons(tables) == {"open.png": "not-annotated"}
