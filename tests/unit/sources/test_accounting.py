import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.box_formats import write_coco, write_voc
from support.factories import (
    get_counts_by_file,
    get_rejection_reasons,
    read_source_tables,
    write_file,
    write_random_image,
)

from phytoset.errors import InputError
from phytoset.sources.annotations import Annotation, UnknownGeometryError
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.recognise import recognise
from phytoset.sources.settings import SourceSettings

YOLO_BOX = "0 .5 .5 .1 .1"


def get_ignore_rules(tables):
    return dict(tables["ignored_inputs"][["file", "rule"]].to_numpy().tolist())


def test_every_file_is_used_ignored_or_rejected(tmp_path):
    for seed, name in enumerate(["a.png", "b.png", ".c.png", ".old/2025/d.png", "._a.png"]):
        write_random_image(tmp_path / "images" / name, seed=seed)
    write_random_image(tmp_path / "masks/a_mask.png", seed=9)
    write_file(tmp_path / "labels/a.txt", YOLO_BOX)
    for name in ("README.txt", "flight.mp4", "images/a.CR2", "images/e.NEF", ".DS_Store"):
        write_file(tmp_path / name, "text")
    (tmp_path / "images/f.jpg").symlink_to("missing.jpg")
    tables = read_source_tables(tmp_path, "yolo")
    assert get_counts_by_file(tables) == {"images/a.png": 1}
    assert get_rejection_reasons(tables) == {
        "images/b.png": "not-annotated",
        "images/e.NEF": "unsupported-image",
        "images/f.jpg": "unreadable-file",
    }
    assert get_ignore_rules(tables) == {
        "README.txt": "unused-file",
        "flight.mp4": "unsupported-file-type",
        "images/.c.png": "hidden",
        "images/.old": "hidden",
        "images/a.CR2": "unsupported-file-type",
        "masks/a_mask.png": "mask",
    }


FILE_NAMES = st.tuples(
    st.sampled_from(["", "images/", "labels/", "masks/", "test/"]),
    st.sampled_from(["a", "b", "a_mask", "classes", "train"]),
    st.sampled_from([".png", ".JPG", ".txt", ".json", ".xml", ".csv", ".dng", ".pdf", ""]),
).map("".join)


@settings(max_examples=15)
@given(names=st.sets(FILE_NAMES, max_size=12), format=st.sampled_from(["images", "yolo", "voc"]))
def test_no_generated_file_is_unreported(tmp_path_factory, names, format):
    root = tmp_path_factory.mktemp("source")
    write_random_image(root / "valid.png", seed=0)
    write_file(root / "valid.txt", YOLO_BOX)
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    voc = f"<annotation><object>{box}</object></annotation>"
    write_file(root / "valid.xml", voc)
    for name in names:
        if name.endswith((".png", ".JPG")):
            write_random_image(root / name, seed=1)
        else:
            write_file(root / name, voc if name.endswith(".xml") else YOLO_BOX)
    tables = read_source_tables(root, format, classes=[] if format != "yolo" else ["0"])
    rows = [tables[name] for name in ("records", "rejections", "ignored_inputs")]
    reported = {file for table in rows for file in table["file"]}
    # These label files, class lists and split lists are read, and so need no row of their own.
    used_suffix = {"yolo": ".txt", "voc": ".xml", "images": "train.txt"}[format]
    assert all(name.endswith((used_suffix, "train.txt")) for name in names - reported)


def test_masks_beside_their_photos_are_not_reported(tmp_path):
    mask = Image.new("L", (100, 80))
    mask.paste(255, (10, 10, 20, 20))
    for index in range(3):
        write_random_image(tmp_path / f"plot{index}.png", seed=index)
        write_file(tmp_path / f"plot{index}_mask.png", mask)
    tables = read_source_tables(tmp_path, **recognise(tmp_path))
    assert list(get_counts_by_file(tables).values()) == [1, 1, 1]
    assert (get_rejection_reasons(tables), get_ignore_rules(tables)) == ({}, {})


def test_image_outside_images_pattern_is_reported(tmp_path):
    write_random_image(tmp_path / "rgb/a.png", seed=0)
    write_random_image(tmp_path / "depth/a.png", seed=1)
    tables = read_source_tables(tmp_path, "images", images="rgb")
    assert get_ignore_rules(tables) == {"depth/a.png": "not-a-photo"}


@pytest.mark.parametrize(
    ("name", "content", "rule"),
    [
        ("spots.xml", "<spots image='a.png'><spot x='4' y='5'/></spots>", "possible-labels"),
        ("boxes.csv", "a.png,10,10,20,20,seed\n", "possible-labels"),
        ("a.roi", b"Iout", "possible-labels"),
        ("notes.csv", "file,weather\na.png,rain\n", "unused-file"),
        ("weather.csv", "day,rain\n1,20\n", "unused-file"),
    ],
)
def test_unread_file_that_resembles_labels_is_flagged(tmp_path, name, content, rule):
    write_random_image(tmp_path / "a.png", seed=0)
    write_file(tmp_path / name, content)
    assert get_ignore_rules(read_source_tables(tmp_path, "images")) == {name: rule}


def test_unselected_objects_and_unmatched_list_rows_are_reported(tmp_path):
    write_random_image(tmp_path / "a.png", seed=0)
    write_file(tmp_path / "a.txt", f"{YOLO_BOX}\n1 .2 .2 .1 .1\n1 .7 .7 .1 .1")
    write_file(tmp_path / "train.txt", "a.png\nb.png\n")
    tables = read_source_tables(tmp_path, "yolo", classes=["0"])
    assert get_ignore_rules(tables) == {"a.txt": "unselected-class", "train.txt": "unmatched-row"}
    assert tables["ignored_inputs"]["detail"].tolist() == [
        "`classes` does not list '1'. Objects of that class in the source: 2.",
        "Lines that match no image: 1, such as b.png.",
    ]


def test_image_with_damaged_metadata_file_is_rejected(tmp_path):
    for seed, name in enumerate("ab"):
        write_random_image(tmp_path / f"{name}.png", seed=seed)
    write_file(tmp_path / "records/a.xml", "<Image><Author>A</Author></Image>")
    write_file(tmp_path / "records/b.xml", "<Image><Author>B")
    tables = read_source_tables(tmp_path, "images", metadata="records")
    assert tables["records"][["file", "credit"]].to_numpy().tolist() == [["a.png", "A"]]
    assert get_rejection_reasons(tables) == {"b.png": "unreadable-labels"}


def test_reader_reports_unknown_geometry(tmp_path):
    def parse(file):
        if file == "b.dots":
            raise UnknownGeometryError("cuboid")
        yield Annotation(file, [])

    source = SourceSettings(format="images", path=".")
    directory = SourceDirectory(tmp_path, ["a.png", "b.png"], source)
    annotation, rejection = directory.read_each(["a.dots", "b.dots"], parse)
    assert (annotation.label_file, *rejection[:2]) == ("a.dots", "b.png", "unknown-geometry")
    assert "'cuboid'" in rejection.detail


@pytest.mark.parametrize(
    ("labels", "settings", "cause"),
    [
        ("", {}, "exported before they were saved"),
        ("0 .5 .5 0 0", {}, "a.png: zero-area-box"),
        (YOLO_BOX, {"classes": ["weed"]}, "`classes` does not list 'crop'"),
    ],
)
def test_source_without_objects_is_an_error_unless_declared(tmp_path, labels, settings, cause):
    write_random_image(tmp_path / "a.png", seed=0)
    write_file(tmp_path / "a.txt", labels)
    write_file(tmp_path / "classes.txt", "crop\nweed\n")
    with pytest.raises(
        InputError, match=f"no object in any usable image.*{cause}.*`unmarked: empty`"
    ):
        read_source_tables(tmp_path, "yolo", **settings)
    tables = read_source_tables(tmp_path, "yolo", unmarked="empty", **settings)
    assert get_counts_by_file(tables) == {"a.png": 0}


def test_truncated_label_file_is_named_once_and_settings_are_not_blamed(tmp_path):
    write_random_image(tmp_path / "a.png", seed=0)
    write_file(tmp_path / "boxes.json", json.dumps({"images": [{"id": 1}]})[:-5])
    with pytest.raises(InputError, match="export it again") as error:
        read_source_tables(tmp_path, "coco")
    assert str(error.value).count("boxes.json") == 1
    assert "`format`" not in str(error.value)


@pytest.mark.parametrize(
    ("rows", "columns", "expected"),
    [
        (
            "xmin,xmax,ymin,ymax\na.png,.1,.2,.25,.5\nb.png,0,1,0,1",
            ["x1", "y1"],
            [[20, 40], [100, 80]],
        ),
        ("x,y\na.png,.1,.25\nb.png,.5,.5", ["x", "y"], [[10, 20], [50, 40]]),
        ("x,y\na.png,0,0\nb.png,.5,.5", ["x", "y"], [[0, 0], [0.5, 0.5]]),
    ],
)
def test_fractional_coordinates_are_converted_to_pixels(tmp_path, rows, columns, expected):
    write_random_image(tmp_path / "a.png", seed=0)
    write_random_image(tmp_path / "b.png", seed=1)
    write_file(tmp_path / "boxes.csv", f"image,{rows}\n")
    tables = read_source_tables(tmp_path, "table")
    assert tables["instances"][columns].to_numpy().tolist() == expected
    assert ("normalised-coordinates" in set(tables["repairs"]["repair"])) == any(expected[0])


def test_fractional_coordinates_are_converted_in_coco_and_voc(tmp_path):
    write_random_image(tmp_path / "a.png", seed=0)
    for write_labels in (write_coco, write_voc):
        tables = read_source_tables(tmp_path, **write_labels(tmp_path, [(0.1, 0.25, 0.2, 0.5)]))
        assert tables["instances"][["x0", "y0", "x1", "y1"]].to_numpy().tolist() == [
            [10, 20, 20, 40]
        ]


def test_image_with_fractional_coordinates_among_pixels_is_rejected(tmp_path):
    write_random_image(tmp_path / "a.png", seed=0)
    write_random_image(tmp_path / "b.png", seed=1)
    write_file(tmp_path / "points.csv", "image,x,y\na.png,30,40\nb.png,.3,.4\n")
    tables = read_source_tables(tmp_path, "table")
    assert get_counts_by_file(tables) == {"a.png": 1}
    assert get_rejection_reasons(tables) == {"b.png": "implausible-coordinates"}


def test_label_file_with_upload_prefix_is_paired(tmp_path):
    pairs = {
        "a": "3fa91c07-a",
        "b (1)": "b2d4e6f8-b_1",
        "c d": "0c5577ae__c%20d",
        "e": "20260503-e",
    }
    for seed, (image, label_file) in enumerate(pairs.items()):
        write_random_image(tmp_path / f"images/{image}.png", seed=seed)
        write_file(tmp_path / f"labels/{label_file}.txt", YOLO_BOX)
    tables = read_source_tables(tmp_path, "yolo")
    assert list(get_counts_by_file(tables)) == [
        "images/a.png",
        "images/b (1).png",
        "images/c d.png",
    ]
    assert get_rejection_reasons(tables) == {
        "images/e.png": "not-annotated",
        "labels/20260503-e.txt": "missing-image",
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Quercus robur", "Fagus sylvatica"], "species-folders"),
        (["Zea_mays", "Ipomoea_nil"], "species-folders"),
        (["zea mays", "bellis perennis"], "species-folders"),
        (["Camera one", "Camera three"], "images"),
        (["Field data", "Plot north"], "images"),
    ],
)
def test_two_species_directories_are_recognised(tmp_path, names, expected):
    for seed, name in enumerate(names):
        write_random_image(tmp_path / name / "1.png", seed=seed)
    assert recognise(tmp_path) == {"format": expected}
