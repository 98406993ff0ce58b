"""Detection datasets as the `datasets` library writes them."""

import datasets
import pytest
from support.factories import write_file, write_random_image
from support.source_loading import isolated_user_cache, load_source  # noqa: F401
from support.tool_exports import get_boxes, get_rows

MAIZE = {"taxon": "Zea mays", "organ": "seed"}
FIELDS = {
    "bbox": datasets.List(datasets.Value("float32")),
    "category": datasets.ClassLabel(names=["ear", "tassel"]),
}


@pytest.mark.parametrize("is_columnar", [True, False])
def test_parquet_objects_are_read_with_their_class_names(tmp_path, is_columnar):
    objects = [{"bbox": [10, 10, 20, 30], "category": 1}, {"bbox": [60, 10, 5, 5], "category": 0}]
    feature, empty = datasets.List(FIELDS), []
    if is_columnar:
        feature = {name: datasets.List(field) for name, field in FIELDS.items()}
        objects = {name: [entry[name] for entry in objects] for name in FIELDS}
        empty = {name: [] for name in FIELDS}
    images = [{"bytes": write_random_image(tmp_path / f"{n}.png").read_bytes()} for n in "ab"]
    features = datasets.Features({"image": datasets.Image(), "objects": feature})
    dataset = datasets.Dataset.from_dict({"image": images, "objects": [objects, empty]}, features)
    dataset.to_parquet(tmp_path / "data/test-00000-of-00001.parquet")
    tables = load_source(tmp_path / "data", "huggingface", classes="tassel", **MAIZE)
    assert get_rows(tables["records"], "count", "source_split") == [[1, "test"], [0, "test"]]
    assert get_boxes(tables["instances"]) == [[10, 10, 30, 40]]


def test_boxes_that_fit_their_image_only_as_corners_are_corners(tmp_path):
    write_random_image(tmp_path / "train/a.png")
    boxes = [[10, 10, 20, 30], [60, 50, 90, 70]]
    write_file(
        tmp_path / "train/metadata.jsonl", {"file_name": "a.png", "objects": {"bbox": boxes}}
    )
    tables = load_source(tmp_path, "huggingface", **MAIZE)
    assert get_boxes(tables["instances"]) == boxes
    assert tables["repairs"]["repair"].tolist() == ["corner-boxes"]
