"""Class indexes, ignore values and soft edges in mask images."""

import numpy as np
import pytest
from PIL import Image
from support.factories import get_counts_by_file, read_source_tables, write_file, write_random_image
from support.tool_exports import get_boxes

from phytoset.errors import InputError
from phytoset.sources.recognise import recognise

RED, GREEN, BLUE, WHITE, CREAM = (200, 0, 0), (0, 200, 0), (0, 0, 200), (255,) * 3, (224, 224, 192)


def write_mask(root, name, values, outline=None, mode=None):
    """Write a photo, and a mask with a 10 px square of each of `values`."""
    write_random_image(root / f"images/{name}.png")
    mask = Image.new(mode or ("RGB" if isinstance(values[0], tuple) else "L"), (100, 80))
    if mode == "P":
        mask.putpalette([channel for index in range(256) for channel in (index, 0, index)])
    for index, value in enumerate(values):
        x, y = 5 + 18 * (index % 5), 5 + 18 * (index // 5)
        if outline:
            mask.paste(outline, (x - 2, y - 2, x + 12, y + 12))
        mask.paste(value, (x, y, x + 10, y + 10))
    write_file(root / f"masks/{name}.png", mask)


@pytest.mark.parametrize(
    ("first", "second", "name", "mode"),
    [(1, 2, "2", "L"), (1, 2, "2", "P"), (128, 255, "255", "L"), (RED, GREEN, "#00c800", None)],
)
def test_several_values_with_many_components_are_classes(tmp_path, first, second, name, mode):
    write_mask(tmp_path, "a", [first, second, first, second], mode=mode)
    write_mask(tmp_path, "b", [second] * 3, mode=mode)
    write_mask(tmp_path, "c", [first], mode=mode)
    keys = recognise(tmp_path)
    assert keys["format"] == "binary-masks"
    with pytest.raises(InputError, match=rf"several classes: {name} \(5\)"):
        read_source_tables(tmp_path, **keys)
    counts = get_counts_by_file(read_source_tables(tmp_path, **keys, classes=[name]))
    assert list(counts.values()) == [2, 3, 0]


def test_masks_with_1_or_255_as_foreground_have_one_unnamed_class(tmp_path):
    write_mask(tmp_path, "a", [1, 1])
    write_mask(tmp_path, "b", [255])
    instances = read_source_tables(tmp_path, **recognise(tmp_path))["instances"]
    assert instances["object_class"].isna().tolist() == [True] * 3


@pytest.mark.parametrize(
    ("values", "outline", "mode"),
    [
        ([1, 2, 3], 255, "P"),
        ([1, 1, 1], 255, "L"),
        ([80, 160, 240], 255, "L"),
        ([1, 2, 3], 99, "L"),
        ([1, 2, 3], 65535, "I;16"),
        ([BLUE, GREEN, RED], WHITE, None),
        ([RED, RED, RED], CREAM, None),
    ],
)
def test_an_outline_is_not_an_object(tmp_path, values, outline, mode):
    write_mask(tmp_path, "a", values, outline, mode)
    write_mask(tmp_path, "b", values, outline, mode)
    tables = read_source_tables(tmp_path, **recognise(tmp_path))
    assert get_boxes(tables["instances"]) == [[x, 5, x + 10, 15] for x in (5, 23, 41)] * 2
    assert set(tables["repairs"]["repair"]) == {"ignore-value"}


def test_a_void_area_is_not_an_object_even_in_a_mask_without_objects(tmp_path):
    write_mask(tmp_path, "a", [1, 2, 3, 255])
    write_mask(tmp_path, "b", [255])
    counts = get_counts_by_file(read_source_tables(tmp_path, **recognise(tmp_path)))
    assert list(counts.values()) == [3, 0]


@pytest.mark.parametrize("values", [[85, 170, 255], [RED, GREEN, WHITE]])
def test_a_white_object_is_counted(tmp_path, values):
    for name in "ab":
        write_mask(tmp_path, name, values)
    counts = get_counts_by_file(read_source_tables(tmp_path, **recognise(tmp_path)))
    assert list(counts.values()) == [3, 3]


def test_all_255_instances_of_a_full_mask_are_counted(tmp_path):
    write_random_image(tmp_path / "images/a.png", (64, 64))
    values = np.arange(256, dtype=np.uint8).reshape(16, 16).repeat(4, 0).repeat(4, 1)
    write_file(tmp_path / "masks/a.png", Image.fromarray(values))
    tables = read_source_tables(tmp_path, "instance-masks", images="images", labels="masks")
    assert get_counts_by_file(tables) == {"images/a.png": 255}


def test_instance_masks_are_preferred_to_class_masks_beside_them(tmp_path):
    for kind, values in (("Class", [1, 1]), ("Object", [1, 2])):
        for name in "ab":
            write_mask(tmp_path, name, values)
        (tmp_path / "masks").rename(tmp_path / f"Segmentation{kind}")
    keys = recognise(tmp_path)
    assert (keys["format"], keys["labels"]) == ("instance-masks", "SegmentationObject/{id}.png")
