"""YOLO's dataset YAML: splits, background images, the licence and invalid files."""

import pytest
from support.factories import (
    get_rejection_reasons,
    read_source_tables,
    write_file,
    write_random_image,
)
from support.tool_exports import get_rows

from phytoset.errors import InputError


@pytest.fixture
def root(tmp_path):
    for site in ("a", "b", "c"):
        write_random_image(tmp_path / f"images/{site}/plot.png")
        write_file(tmp_path / f"labels/{site}/plot.txt", "0 .5 .5 .1 .1")
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "train: [images/a]\nval: images/b\ntest: ./images/c/",
        "train: ../images/a\nval: ../images/b\ntest: ../images/c",
        "path: images\ntrain: a\nval: b\ntest: c/plot.png",
        "path: /data\ntrain: images/a\nval: [images/b, images/a]\ntest: D:\\ears\\images\\c",
        "train: images\nval: images/b\ntest: holdout.txt",
    ],
)
def test_splits_come_from_the_dataset_yaml(root, text):
    write_file(root / "data.yaml", f"{text}\nnames: [ear]")
    write_file(root / "classes.txt", "ear")
    write_file(root / "holdout.txt", "./images/c/plot.png\n\n")
    records = read_source_tables(root, "yolo")["records"]
    assert records["source_split"].tolist() == ["train", "val", "test"]


def test_background_images_are_kept_with_their_split_and_licence(root):
    text = "train: images/a\nval: images/b\nnames: [ear]\nroboflow:\n  license: CC BY 4.0"
    write_file(root / "data.yaml", text)
    for name in ("b/soil", "c/soil"):
        write_random_image(root / f"images/{name}.png")
    write_file(root / "labels/b/plot.txt", "0 .5 damaged")
    tables = read_source_tables(root, "yolo", background="images/b")
    assert get_rows(tables["records"], "file", "count", "source_split", "license") == [
        ["images/a/plot.png", 1, "train", "CC-BY-4.0"],
        ["images/b/soil.png", 0, "val", "CC-BY-4.0"],
        ["images/c/plot.png", 1, "", "CC-BY-4.0"],
    ]
    assert get_rejection_reasons(tables) == {
        "images/b/plot.png": "unreadable-labels",
        "images/c/soil.png": "not-annotated",
    }


NESTED_ALIASES = "a0: &a0 x\n" + "".join(
    f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 10)}]\n" for level in range(12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{NESTED_ALIASES}names: [*a12]", "data.yaml has nested values"),
        (f"{NESTED_ALIASES}names: {{0: *a12}}", "data.yaml has nested values"),
        (f"{NESTED_ALIASES}names: {{*a12 : x}}", "data.yaml.* is not valid YAML"),
        ("names: [ear\ntrain: a", "data.yaml, line 2 is not valid YAML"),
    ],
)
def test_an_invalid_dataset_yaml_is_an_error(root, text, message):
    write_file(root / "data.yaml", text)
    with pytest.raises(InputError, match=message):
        read_source_tables(root, "yolo")


def test_nested_aliases_under_other_keys_are_not_expanded(root):
    keys = "names: [ear]\ntrain: *a12\ntrain: *a11\npath: *a12\nroboflow: {license: *a12}"
    write_file(root / "data.yaml", NESTED_ALIASES + keys)
    assert read_source_tables(root, "yolo")["instances"]["object_class"].tolist() == ["ear"] * 3
