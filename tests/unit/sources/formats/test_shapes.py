"""Grouped shapes, pixel indexes, marker types and unknown geometry."""

import pytest
from support.box_formats import write_voc
from support.factories import (
    get_counts_by_file,
    get_rejection_reasons,
    read_source_tables,
    write_file,
    write_random_image,
)
from support.tool_exports import (
    create_label_studio_task,
    format_cell_counter_xml,
    format_cvat_box,
    format_cvat_points,
    format_cvat_xml,
    format_via_csv,
    get_boxes,
    get_rows,
)

from phytoset.errors import InputError
from phytoset.sources.formats.xml_files import parse_xml


@pytest.fixture
def root(tmp_path):
    for name in "ab":
        write_random_image(tmp_path / f"{name}.png")
    return tmp_path


def test_a_labelme_group_merges_regions_of_one_class_but_not_several_points(root):
    shapes = [
        {"label": label, "group_id": group_id, "shape_type": "rectangle", "points": points}
        for label, group_id, points in [
            ("leaf", 0, [[0, 0], [10, 10]]),
            ("leaf", 0, [[20, 0], [50, 10]]),
            ("stem", 0, [[0, 20], [10, 30]]),
            ("leaf", 1, [[60, 60], [70, 70]]),
            ("leaf", 1, [[61, 62]]),
            ("berry", 2, [[5, 50]]),
            ("berry", 2, [[15, 50]]),
        ]
    ]
    write_file(root / "a.json", {"shapes": shapes})
    tables = read_source_tables(root, "labelme", classes=["leaf", "stem", "berry"])
    assert get_rows(tables["instances"], "object_class", "x") == [
        *(["leaf", 27.5], ["stem", 5], ["leaf", 61], ["berry", 5], ["berry", 15])
    ]
    assert get_rows(tables["repairs"], "repair") == [["grouped-shapes"]]


def test_cvat_group_0_means_no_group(root):
    boxes = [format_cvat_box((x, 1, x + 5, 9), attributes='group_id="0"') for x in (1, 20)]
    write_file(root / "annotations.xml", format_cvat_xml(("a.png", "".join(boxes))))
    assert get_counts_by_file(read_source_tables(root, "cvat")) == {"a.png": 2}


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([(1, 1, 8, 8), (50, 50, 50, 53)], [[0, 0, 8, 8], [49, 49, 50, 53]]),
        ([(0, 1, 8, 8), (50, 50, 50, 53)], [[0, 1, 9, 9], [50, 50, 51, 54]]),
        ([(1, 1, 8, 8)], [[1, 1, 8, 8]]),
    ],
)
def test_voc_corners_are_pixel_indexes_if_a_box_has_equal_edges(root, boxes, expected):
    assert get_boxes(read_source_tables(root, **write_voc(root, boxes))["instances"]) == expected


@pytest.mark.parametrize(
    ("declared", "actual"),
    [("gb2312", "gbk"), ("Big5", "big5"), ("UTF-16", "utf-16"), ("utf-16", "utf-8")],
)
def test_xml_is_decoded_as_declared(declared, actual):
    text = f"<?xml version='1.0' encoding='{declared}'?><name>種子</name>"
    assert parse_xml(text.encode(actual)).text == "種子"


def test_cell_counter_types_are_classes_and_a_stack_is_rejected(root):
    markers = {"stoma": [(1, 1), (9, 9)], "hair": [(20, 20)], "unused": []}
    write_file(root / "counts.xml", format_cell_counter_xml(markers, "a.png"))
    write_file(root / "CellCounter_b.xml", format_cell_counter_xml(markers, get_slice=int))
    for classes, count in (("stoma", 2), ([2], 1)):
        tables = read_source_tables(root, "cell-counter", classes=classes)
        assert get_counts_by_file(tables) == {"a.png": count}
    assert get_rejection_reasons(tables) == {"b.png": "unreadable-labels"}


@pytest.mark.parametrize(
    "text",
    [
        "b.png,,,,,\ra.png,1,2,30,40,ear\r",
        'Trial 3\n\n"a.png";"1,0";2;3e1;40;"ear";\nb.png;;;;;;',
        "ear\t1\t2\t29\t38\ta.png\t100\t80\n\t\t\t\t\tb.png",
    ],
)
def test_a_table_without_a_header_is_read_however_it_was_saved(root, text):
    write_file(root / "boxes.csv", text)
    tables = read_source_tables(root, "table")
    assert get_counts_by_file(tables) == {"a.png": 1, "b.png": 0}
    assert get_boxes(tables["instances"]) == [[1, 2, 30, 40]]


def test_a_table_with_unknown_headers_is_not_read_as_headerless(root):
    write_file(root / "boxes.csv", "Bild,links,oben,Breite,Höhe,Art\na.png,1,2,30,40,ear")
    with pytest.raises(InputError, match="no column 'image'"):
        read_source_tables(root, "table", labels="boxes.csv")


@pytest.mark.parametrize(
    ("header", "is_reported"),
    [
        ("bbox", True),
        ("X (px)", True),
        ("BoxesString", True),
        ("taxon_id", False),
        ("index", False),
    ],
)
def test_a_column_that_looks_like_geometry_is_reported(root, header, is_reported):
    write_file(root / "photos.csv", f"image,species,{header}\na.png,Zea mays,1")
    tables = read_source_tables(root, "table")
    assert tables["records"]["count"].isna().all()
    assert ("unread-geometry-column" in set(tables["ignored_inputs"]["rule"])) == is_reported


POINT = {"label": "seed", "points": [[5, 5]]}
CUBOID = {"label": "seed", "shape_type": "cuboid", "points": [[1, 1], [5, 5], [9, 1]]}
VOC_BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
# By format, files with a known shape on a.png and an unknown one on b.png.
UNKNOWN_GEOMETRY_FILES = {
    "labelme": {"a.json": {"shapes": [POINT]}, "b.json": {"shapes": [CUBOID]}},
    "voc": {
        f"{name}.xml": f"<annotation><object>{shape}</object></annotation>"
        for name, shape in (("a", VOC_BOX), ("b", "<robndbox><cx>1</cx></robndbox>"))
    },
    "cvat": {
        "all.xml": format_cvat_xml(
            ("a.png", format_cvat_points([(1, 1)])), ("b.png", '<cuboid label="seed"/>')
        )
    },
    "via": {"all.csv": format_via_csv([("a.png", {"cx": 5, "cy": 5}), ("b.png", {"name": "arc"})])},
    "label-studio": {
        "all.json": [
            create_label_studio_task("a.png", {"x": 5, "y": 5}),
            create_label_studio_task("b.png", {"sequence": [{}], "labels": ["seed"]}),
        ]
    },
    "table": {"all.csv": 'image,x,y,polygon\na.png,5,5,\nb.png,,,"1,1 5,5 9,1"'},
    "huggingface": {
        "metadata.jsonl": '{"file_name": "a.png", "objects": [{"bbox": [1, 1, 5, 5]}]}\n'
        '{"file_name": "b.png", "objects": {"outline": [[1, 1, 5, 5, 9, 1]]}}'
    },
}


@pytest.mark.parametrize("format", UNKNOWN_GEOMETRY_FILES)
def test_unknown_geometry_is_rejected(root, format):
    for name, content in UNKNOWN_GEOMETRY_FILES[format].items():
        write_file(root / name, content)
    tables = read_source_tables(root, format)
    assert get_counts_by_file(tables) == {"a.png": 1}
    assert get_rejection_reasons(tables) == {"b.png": "unknown-geometry"}
