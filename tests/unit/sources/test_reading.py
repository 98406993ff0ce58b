import json

import pytest
from PIL import Image
from support.box_formats import (
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    write_coco,
    write_voc,
    write_yolo,
)
from support.factories import (
    get_counts_by_file,
    get_rejection_reasons,
    read_source_tables,
    write_file,
    write_random_image,
)

from phytoset.errors import InputError
from phytoset.images import decode_image


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("csv/a.csv", "x,y\n10.5,20\n30.5,20\n"),
        ("a.CSV", "\ufeffCounts of May\n\nY;X;note\r\n20;10,5;é\r\n;;\r\n20;30,5;\r\n"),
        ("all.csv", "Filename\tx\ty\nA.PNG\t10.5\t20\nA.PNG\t30.5\t20\n"),
        ("all.json", {"a.png": [[10.5, 20], {"cx": 30.5, "cy": 20}]}),
        ("a.json", {"points": [{"x": 10.5, "y": 20}, {"x": 30.5, "y": 20}]}),
    ],
)
def test_points_get_derived_boxes_from_their_spacing(tmp_path, name, content):
    write_random_image(tmp_path / "images/a.png", seed=0)
    write_file(tmp_path / name, content)
    instances = read_source_tables(tmp_path, "points")["instances"]
    assert instances[["x", "y", "x0", "x1"]].to_numpy().tolist() == [
        [10.5, 20, 0.5, 20.5],
        [30.5, 20, 20.5, 40.5],
    ]
    assert instances["derived"].all()


def test_circle_keeps_its_box_and_object_size_overrides_spacing(tmp_path):
    write_random_image(tmp_path / "a.png", seed=0)
    write_file(tmp_path / "all.json", {"a.png": [{"cx": 50, "cy": 40, "r": 3}, [20, 20]]})
    instances = read_source_tables(tmp_path, "points", object_size=8)["instances"]
    assert instances[["x0", "x1", "derived"]].to_numpy().tolist() == [
        [47, 53, False],
        [16, 24, True],
    ]


def test_cvppp_uses_palette_indices_or_centres_and_rejects_missing_images(tmp_path):
    for plant, part, values in (("plant1", "label", (1, 2)), ("plant2", "centers", (1, 1))):
        write_random_image(tmp_path / f"A1/{plant}_rgb.png")
        write_random_image(tmp_path / f"A1/{plant}_fg.png")
        mask = Image.new("P", (IMAGE_WIDTH, IMAGE_HEIGHT))
        mask.putpalette([0, 0, 0, 255, 0, 0, 0, 130, 0])  # both colours have the same grey
        mask.putpixel((10, 10), values[0])
        mask.putpixel((30, 10), values[1])
        write_file(tmp_path / f"A1/{plant}_{part}.png", mask)
    write_file(tmp_path / "A1/A1.csv", "plant1_rgb.png, 2\nplant2_rgb.png, 3\nplant3_rgb.png, 9\n")
    tables = read_source_tables(tmp_path, "cvppp")
    assert get_counts_by_file(tables) == {"A1/plant1_rgb.png": 2, "A1/plant2_rgb.png": 2}
    assert get_rejection_reasons(tables) == {"A1/plant3_rgb.png": "missing-image"}
    assert tables["instances"]["derived"].tolist() == [False, False, True, True]
    assert tables["repairs"]["repair"].tolist() == ["count-disagrees"]


def test_empty_label_file_gives_zero_and_missing_one_is_rejected(tmp_path):
    for name in "abcd":
        write_random_image(tmp_path / f"images/{name}.png")
    write_file(tmp_path / "labels/a.txt", "")
    write_file(tmp_path / "labels/c.txt", "0 0.5 banana\n")
    write_file(tmp_path / "labels/d.txt", "0 .5 .5 .1 .1")
    write_file(tmp_path / "labels/gone.txt", "0 .5 .5 .1 .1")
    write_file(tmp_path / "README.txt", "2 things to know")
    write_random_image(tmp_path / "__MACOSX/images/a.png", seed=0)
    tables = read_source_tables(tmp_path, "yolo")
    assert get_counts_by_file(tables) == {"images/a.png": 0, "images/d.png": 1}
    assert get_rejection_reasons(tables) == {
        "images/b.png": "not-annotated",
        "images/c.png": "unreadable-labels",
        "labels/gone.txt": "missing-image",
    }


def test_labels_of_missing_image_do_not_match_image_with_same_name(tmp_path):
    write_random_image(tmp_path / "train/images/a.png", seed=0)
    write_file(tmp_path / "train/labels/a.txt", "0 .5 .5 .1 .1")
    write_file(tmp_path / "test/labels/a.txt", "0 .2 .2 .1 .1\n0 .7 .7 .1 .1")
    tables = read_source_tables(tmp_path, "yolo")
    assert get_counts_by_file(tables) == {"train/images/a.png": 1}
    assert get_rejection_reasons(tables) == {"test/labels/a.txt": "missing-image"}


def test_file_names_with_backslashes_are_paired(tmp_path):
    for plot in "12":
        write_random_image(tmp_path / f"{plot}\\images\\a.png")
        write_file(tmp_path / f"{plot}\\labels\\a.txt", "0 .5 .5 .1 .1" * (plot == "1"))
    assert list(get_counts_by_file(read_source_tables(tmp_path, "yolo")).values()) == [1, 0]
    write_coco(tmp_path, [(1, 1, 9, 9)], ["2/images/a.png"])
    assert get_counts_by_file(read_source_tables(tmp_path, "coco")) == {"2\\images\\a.png": 1}


def test_conflicting_label_files_reject_image(tmp_path):
    write_random_image(tmp_path / "a.png", seed=0)
    write_random_image(tmp_path / "b.png", seed=1)
    write_coco(tmp_path, [(1, 1, 9, 9)], ["a.png", "b.png"], "one.json")
    write_coco(tmp_path, [(2, 2, 9, 9)], ["a.png", "b.png"], "two.json")
    assert get_rejection_reasons(read_source_tables(tmp_path, "coco", unmarked="empty")) == {
        "a.png": "conflicting-labels"
    }
    assert get_counts_by_file(read_source_tables(tmp_path, "coco", labels="two.json")) == {
        "a.png": 1,
        "b.png": 0,
    }


def test_image_name_cannot_refer_to_file_outside_source(tmp_path):
    write_random_image(tmp_path / "private.png", seed=1)
    write_random_image(tmp_path / "source/a.png", seed=0)
    names = ["a.png", "../private.png", str(tmp_path / "private.png")]
    write_coco(tmp_path / "source", [(1, 1, 9, 9)], names)
    tables = read_source_tables(tmp_path / "source", "coco")
    assert list(get_counts_by_file(tables)) == ["a.png"]
    assert set(get_rejection_reasons(tables).values()) == {"missing-image"}


def test_invalid_boxes_are_repaired_and_recorded(tmp_path):
    write_random_image(tmp_path / "a.png", seed=0)
    boxes = [(1, 1, 9, 9), (1, 1, 9, 9), (30, 30, 20, 20), (5, 5, 5, 9), (90, 70, 130, 100)]
    tables = read_source_tables(tmp_path, **write_coco(tmp_path, [*boxes, (200, 200, 210, 210)]))
    assert tables["instances"][["x", "y", "x1"]].to_numpy().tolist() == [
        [5, 5, 9],
        [25, 25, 30],
        [95, 75, 100],
    ]
    assert set(tables["repairs"]["repair"]) == {
        "repeated-object",
        "swapped-corners",
        "zero-area-box",
        "past-the-edge",
        "outside-image",
    }


@pytest.mark.parametrize(
    ("write_labels", "cause"),
    [
        (lambda root: write_voc(root, [(1, 1, 9, 9)], size=(400, 320)), "drawn on 400x320"),
        (lambda root: write_yolo(root, [(1000, 1000, 9000, 9000)]), "outside the image"),
        (lambda root: write_voc(root, [("nan", 1, 9, 9)]), "not a finite number"),
        (lambda root: {"format": "labelme"}, "none of its 1 images"),
        (lambda root: {"format": "binary-masks"}, "say which is which"),
    ],
)
def test_source_without_records_reports_cause(tmp_path, write_labels, cause):
    write_random_image(tmp_path / "a.png", seed=0)
    with pytest.raises(InputError, match=f"Source 'lab'.*{cause}"):
        read_source_tables(tmp_path, **write_labels(tmp_path))


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_labels_on_stored_pixels_follow_exif_orientation(tmp_path, orientation, suffix):
    stored, exif = Image.new("RGB", (IMAGE_WIDTH, IMAGE_HEIGHT)), Image.Exif()
    stored.paste("white", (10, 20, 20, 30))
    exif[274] = orientation
    stored.save(tmp_path / f"a.{suffix}", exif=exif)
    tables = read_source_tables(tmp_path, **write_voc(tmp_path, [(10, 20, 20, 30)]), frame="stored")
    upright = decode_image(tmp_path / f"a.{suffix}")
    assert upright.getpixel(tuple(tables["instances"].loc[0, ["x", "y"]].astype(int)))[0] > 200
    assert tuple(tables["records"].loc[0, ["width", "height"]]) == upright.size


@pytest.mark.parametrize(("declared_size", "x"), [((100, 80), 55), ((80, 100), 15)])
def test_declared_size_selects_coordinate_frame(tmp_path, declared_size, x):
    exif = Image.Exif()
    exif[274] = 6
    write_random_image(tmp_path / "a.jpg", seed=0, exif=exif)
    tables = read_source_tables(
        tmp_path, **write_voc(tmp_path, [(10, 20, 20, 30)], size=declared_size)
    )
    assert tables["instances"]["x"].tolist() == [x]


@pytest.fixture
def two_class_directory(tmp_path):
    write_random_image(tmp_path / "images/a.png", seed=0)
    write_file(tmp_path / "labels/a.txt", "0 .2 .2 .1 .1\n0 .4 .4 .1 .1\n1 .6 .6 .1 .1")
    write_file(tmp_path / "anything.yml", json.dumps({"names": ["Stoma", "hair"]}))
    return tmp_path


def test_classes_are_selected_by_name_or_number(two_class_directory):
    assert get_counts_by_file(read_source_tables(two_class_directory, "yolo", classes="stoma")) == {
        "images/a.png": 2
    }
    targets = [{"classes": [1]}, {"classes": [0, "hair"], "organ": "Leaves"}]
    records = read_source_tables(two_class_directory, "yolo", targets=targets)["records"]
    assert records[["organ", "count"]].to_numpy().tolist() == [["seed", 1], ["leaf", 3]]


def test_unselected_or_misspelt_classes_are_errors(two_class_directory):
    with pytest.raises(InputError, match=r"Stoma \(2\), hair \(1\)"):
        read_source_tables(two_class_directory, "yolo")
    with pytest.raises(InputError, match="Did you mean 'stoma'"):
        read_source_tables(two_class_directory, "yolo", classes=["stomma"])


def test_group_pattern_assigns_groups(tmp_path):
    for name in ("plot1_a", "plot1_b", "plot22_a"):
        write_random_image(tmp_path / f"images/{name}.png")
        write_file(tmp_path / f"labels/{name}.txt", "0 .5 .5 .1 .1")
    records = read_source_tables(tmp_path, "yolo", group="plot{group}_*")["records"]
    assert records["group_id"].tolist() == ["lab/1", "lab/1", "lab/22"]
    with pytest.raises(InputError, match="does not match"):
        read_source_tables(tmp_path, "yolo", group="flight{group}_*")
