"""Selecting exemplar boxes, and reference exemplars from other images."""

import numpy as np
import pandas as pd

from phytoset.samples.box_selection import select_instances
from phytoset.samples.exemplars import choose_exemplars
from phytoset.schema import create_frame


def create_squares(*positions):
    return np.array([[x, y, x + side, y + side] for x, y, side in positions], dtype=float)


def select_indices(boxes, classes=None):
    instances = pd.DataFrame(boxes, columns=["x0", "y0", "x1", "y1"])
    samples = create_frame("candidates", [{"record_id": "a", "width": 1000, "height": 1000}])
    return select_instances(
        samples, instances.assign(record_id="a", object_class=classes)
    ).index.tolist()


def test_a_typical_a_small_and_a_large_box_are_chosen():
    assert select_indices(create_squares(*((50 + 80 * n, 50, 10 + 4 * n) for n in range(11)))) == [
        5,
        2,
        8,
    ]


def test_truncated_occluded_and_tiny_boxes_are_avoided():
    unsuitable = [(0, 50, 20), (980, 50, 20), (300, 300, 20), (305, 305, 20), (700, 700, 1)]
    clear = [(100, 500, 21), (200, 500, 18), (300, 500, 23)]
    assert sorted(select_indices(create_squares(*unsuitable, *clear))) == [5, 6, 7]


def test_each_common_class_is_shown():
    boxes = create_squares(*((50 + 40 * n, 50, 20) for n in range(20)))
    classes = np.repeat([0, 1], [11, 9])
    assert set(classes[select_indices(boxes, classes)]) == {0, 1}


def test_reference_exemplars_never_come_from_another_held_out_split():
    samples = {
        "full": ("Zea", "train", 4),
        "sparse": ("Zea", "train", 1),
        "bare": ("Zea", "test", 0),
        "held-out": ("Vitis", "test", 4),
        "lonely": ("Vitis", "train", 0),
    }
    rows = [
        {"record_id": name, "image_id": name, "taxon": taxon, "split": split}
        | {"width": 200, "height": 200, "source": "lab", "file": name, "organ": "seed"}
        for name, (taxon, split, _) in samples.items()
    ]
    instances = [
        {"record_id": name, "x0": x, "y0": 9, "x1": x + 9, "y1": 19, "derived": False}
        for name, (_, _, count) in samples.items()
        for x in range(20, 20 + 20 * count, 20)
    ]
    tables = choose_exemplars(
        create_frame("candidates", rows),
        create_frame("splits", rows),
        create_frame("instances", instances),
        create_frame("given_exemplars"),
    )
    image_ids = tables["exemplars"].groupby("record_id")["image_id"].agg(list)
    assert image_ids["sparse"] == ["sparse", "full", "full"]
    assert len(image_ids["bare"]) == 3
    assert set(image_ids["bare"]) <= {"full", "sparse"}
    assert tables["rejections"]["record_id"].tolist() == ["lonely"]
