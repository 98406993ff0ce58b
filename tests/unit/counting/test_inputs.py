import numpy as np
import pytest

from phytoset.counting.boxes import clip_box, parse_boxes
from phytoset.counting.inputs import select_negative_boxes


@pytest.mark.parametrize(
    "text", ["1,2,3,4 5,6,7,8.5", " 1, 2, 3, 4;5,6,7,8.5", "[[1, 2, 3, 4], [5, 6, 7, 8.5]]"]
)
def test_parse_boxes_accepts_common_separators(text):
    assert parse_boxes(text) == [(1, 2, 3, 4), (5, 6, 7, 8.5)]


def test_clip_box_trims_overhang():
    assert clip_box((-2, 70, 20, 83), 100, 80, "a") == (0, 70, 20, 80)


def test_negative_boxes_alternate_between_targets_and_skip_own_objects():
    flowers = [(0, 0, 4, 4), (10, 0, 14, 4), (20, 0, 24, 4), (30, 0, 34, 4)]
    leaves = [(0, 10, 4, 14)]
    actual = select_negative_boxes(np.array([[2.0, 2.0]]), [flowers, leaves])
    assert actual == [flowers[1], leaves[0], flowers[2]]
    assert select_negative_boxes(np.empty((0, 2)), []) == []
