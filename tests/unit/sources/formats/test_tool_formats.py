"""Annotation tools' exports and users' tables."""

import pytest
from PIL import Image, ImageFilter
from support.box_formats import (
    IMAGE_HEIGHT,
    IMAGE_WIDTH,
    write_coco,
)
from support.factories import (
    get_counts_by_file,
    get_rejection_reasons,
    read_source_tables,
    write_file,
    write_random_image,
)
from support.tool_exports import (
    create_label_studio_task,
    format_cvat_box,
    format_cvat_points,
    format_cvat_xml,
    get_boxes,
    write_coco_entries,
)

from phytoset.errors import InputError
from phytoset.sources.recognise import recognise


def test_cvat_boxes_among_points_are_exemplars_and_empty_frames_are_not_annotated(tmp_path):
    for name in "abc":
        write_random_image(tmp_path / f"images/{name}.png")
    points = format_cvat_points([(5, 5), (25, 5)]) + format_cvat_points([(45, 5)])
    shapes = points + format_cvat_box((2, 2, 8, 8)) + format_cvat_box((22, 2, 28, 8), "Exemplar")
    broken = '<points label="seed" points="1,2;3"/>'
    frames = ("a.png", shapes), ("b.png", '<tag label="wet"/>'), ("c.png", broken)
    write_file(tmp_path / "annotations.xml", format_cvat_xml(*frames))
    tables = read_source_tables(tmp_path, "cvat")
    assert get_counts_by_file(tables) == {"images/a.png": 3}
    assert get_rejection_reasons(tables) == {
        "images/b.png": "not-annotated",
        "images/c.png": "unreadable-labels",
    }
    assert get_boxes(tables["given_exemplars"]) == [[2, 2, 8, 8], [22, 2, 28, 8]]
    assert get_boxes(tables["instances"])[2] == [42, 2, 48, 8]
    assert (
        get_counts_by_file(read_source_tables(tmp_path, "cvat", unmarked="empty"))["images/b.png"]
        == 0
    )


def test_cvat_subsets_distinguish_equal_file_names(tmp_path):
    for subset in ("Train", "default"):
        write_random_image(tmp_path / f"images/{subset}/a.png")
    frames = [
        ("a.png", format_cvat_points([(1, 1)]), 'subset="Train"'),
        ("a.png", format_cvat_points([(1, 1), (9, 9)]), 'subset="default"'),
        ("a.png", format_cvat_points([(5, 5)]), 'subset="Test"'),
    ]
    write_file(tmp_path / "annotations.xml", format_cvat_xml(*frames))
    tables = read_source_tables(tmp_path, "cvat")
    assert get_counts_by_file(tables) == {"images/Train/a.png": 1, "images/default/a.png": 2}
    assert tables["records"]["source_split"].fillna("").tolist() == ["train", ""]


def test_cvat_frame_that_is_empty_in_one_job_takes_the_shapes_of_another(tmp_path):
    write_random_image(tmp_path / "a.png")
    write_file(tmp_path / "job1.xml", format_cvat_xml(("a.png", "")))
    write_file(tmp_path / "job2.xml", format_cvat_xml(("a.png", format_cvat_points([(1, 1)]))))
    tables = read_source_tables(tmp_path, "cvat")
    assert (get_counts_by_file(tables), get_rejection_reasons(tables)) == ({"a.png": 1}, {})


def test_rotated_shapes_and_ellipses_get_axis_aligned_boxes(tmp_path):
    write_random_image(tmp_path / "a.png")
    ellipse = '<ellipse label="seed" cx="50" cy="40" rx="10" ry="2" rotation="90"/>'
    mask_element = '<mask label="seed" rle="0, 6" left="1" top="2" width="3" height="2"/>'
    rotated = format_cvat_box((10, 20, 30, 24), attributes='rotation="90"')
    write_file(tmp_path / "a.xml", format_cvat_xml(("a.png", rotated + ellipse + mask_element)))
    expected = [[18, 12, 22, 32], [48, 30, 52, 50], [1, 2, 4, 4]]
    assert get_boxes(read_source_tables(tmp_path, "cvat")["instances"]) == expected
    about_corner = {"x": 10, "y": 25, "width": 20, "height": 5, "rotation": 90}
    write_file(tmp_path / "s.json", [create_label_studio_task("a.png", about_corner)])
    assert get_boxes(read_source_tables(tmp_path, "label-studio")["instances"]) == [[6, 20, 10, 40]]


def test_label_studio_skips_cancelled_tasks_and_reverses_upload_renaming(tmp_path):
    for name in ("plot (1)", "b", "é/c"):
        write_random_image(tmp_path / f"{name}.png")
    key_point = {"x": 5, "y": 5}
    tasks = [
        create_label_studio_task(
            "/data/upload/1/00ff00ff-plot_1.png", key_point, {"choices": ["wet"]}
        ),
        create_label_studio_task("s3://bucket/b.png", key_point, was_cancelled=True),
        create_label_studio_task("/data/local-files/?d=lab/%C3%A9/c.png"),
    ]
    write_file(tmp_path / "export.json", tasks)
    tables = read_source_tables(tmp_path, "label-studio")
    assert get_counts_by_file(tables) == {"plot (1).png": 1, "é/c.png": 0}
    assert get_rejection_reasons(tables) == {"b.png": "not-annotated"}


def test_via_classes_come_from_region_attributes(tmp_path):
    write_random_image(tmp_path / "a.png")
    kinds = [{"kind": "ripe", "note": "x"}, {"kind": {"green": True}}]
    regions = {
        str(n): {"shape_attributes": {"name": "point", "cx": n, "cy": 1}, "region_attributes": kind}
        for n, kind in enumerate(kinds)
    }
    write_file(tmp_path / "via.json", {"a.png1": {"filename": "a.png", "regions": regions}})
    instances = read_source_tables(
        tmp_path, "via", columns={"class": "kind"}, classes=["ripe", "green"]
    )
    assert instances["instances"]["object_class"].tolist() == ["ripe", "green"]


def test_a_coco_skeleton_is_one_object(tmp_path):
    write_random_image(tmp_path / "a.png")
    entries = [
        {"keypoints": [10, 10, 2, 20, 30, 1], "bbox": [0, 0, 0, 0]},
        {"keypoints": [41, 42, 2], "bbox": [40, 40, 10, 10]},
    ]
    instances = read_source_tables(tmp_path, **write_coco_entries(tmp_path, entries))["instances"]
    assert instances[["x", "y", "x0"]].to_numpy().tolist() == [[15, 20, 10], [41, 42, 40]]


def test_coco_file_selects_the_equally_named_image_of_its_split(tmp_path):
    for split, boxes in (("train2017", [(1, 1, 9, 9)]), ("val2017", [])):
        write_random_image(tmp_path / f"{split}/a.png")
        write_coco(tmp_path, boxes, file=f"annotations/instances_{split}.json")
    records = read_source_tables(tmp_path, "coco")["records"]
    assert records[["source_split", "count"]].to_numpy().tolist() == [["train", 1], ["val", 0]]


def test_table_rows_give_each_image_its_facts(tmp_path):
    for name in "abcd":
        write_random_image(tmp_path / f"{name}.png")
    rows = (
        "My photos\n\nPhoto;Art;Organ;Licence;Author;Plot;Stars;Split\n"
        "a.png;Zea mays;Leaves;cc by 4.0;A;7;4,5;Validation\n"
        "b.png;Vitis;;;;7;;\nc.png;Zea mays;;;;;;\nc.png;Vitis;;;;;;\nd.png;;;;;;;\n;Vitis\n"
    )
    write_file(tmp_path / "t.csv", rows.encode("cp1252"))
    tables = read_source_tables(
        tmp_path, "table", columns={"taxon": "Art"}, group="Plot", taxon=None, organ=None
    )
    columns = ["name", "organ", "license", "credit", "group_id", "rating", "source_split", "count"]
    assert tables["records"][columns].astype(object).fillna("").to_numpy().tolist() == [
        ["Zea mays", "leaf", "CC-BY-4.0", "A", "lab/7", 0.9, "val", ""],
        ["Vitis", "", "unknown", "", "lab/7", "", "", ""],
    ]
    assert get_rejection_reasons(tables) == {
        "c.png": "conflicting-labels",
        "d.png": "no-taxon",
        "t.csv": "missing-image",
    }


def test_table_names_are_normalised_for_accents_and_spaces(tmp_path):
    write_random_image(tmp_path / "a.png")
    rows = "a.png,e\u0301pi,1,1,Zea\xa0mays\na.png,épi,9,9,Zea mays"
    write_file(tmp_path / "t.csv", f"image,class,x,y,species\n{rows}")
    assert get_counts_by_file(read_source_tables(tmp_path, "table", classes="E\u0301PI")) == {
        "a.png": 2
    }


def test_width_beside_x_and_y_requires_a_column_mapping(tmp_path):
    write_random_image(tmp_path / "a.png")
    write_file(tmp_path / "t.csv", "image,x,y,width,height\na.png,10,10,4,6\n")
    with pytest.raises(InputError, match="can mean three things"):
        read_source_tables(tmp_path, "table")
    sides = {"w": "width", "h": "height"}
    for columns, box in (
        (sides, [8, 7, 12, 13]),
        ({"x0": "x", "y0": "y", **sides}, [10, 10, 14, 16]),
    ):
        assert get_boxes(read_source_tables(tmp_path, "table", columns=columns)["instances"]) == [
            box
        ]
    with pytest.raises(InputError, match="no column 'Art'"):
        read_source_tables(tmp_path, "table", labels="t.csv", columns={"taxon": "Art"})


def test_species_directories_may_be_inside_splits_and_contain_organs(tmp_path):
    for directory in ("train/Zea_mays/leaves", "Vitis vinifera/2024", "test/Malus_domestica"):
        write_random_image(tmp_path / directory / "1.JPG")
    assert recognise(tmp_path) == {"format": "species-folders"}
    records = read_source_tables(tmp_path, "species-folders", taxon=None, organ=None)["records"]
    assert records[["name", "organ", "source_split"]].fillna("").to_numpy().tolist() == [
        ["Vitis vinifera", "", ""],
        ["Malus domestica", "", "test"],
        ["Zea mays", "leaf", "train"],
    ]


@pytest.mark.parametrize("has_instances", [False, True])
def test_soft_edged_blobs_are_not_recognised_as_instances(tmp_path, has_instances):
    for plot_id in (11, 12):
        write_random_image(tmp_path / f"rgb/plot{plot_id}.jpg")
        image = Image.new("L", (IMAGE_WIDTH, IMAGE_HEIGHT))
        for n in (1, 2, 3):
            image.paste(n if has_instances else 255, (25 * n, 10, 25 * n + 12, 30))
        soft = image if has_instances else image.filter(ImageFilter.GaussianBlur(1))
        write_file(tmp_path / f"masks/plot{plot_id}_gt.png", soft)
    assert list(
        get_counts_by_file(read_source_tables(tmp_path, **recognise(tmp_path))).values()
    ) == [3, 3]
