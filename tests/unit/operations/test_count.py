import json
from xml.etree import ElementTree

import pytest
from phytoset.pipelines.cli import app
from PIL import Image
from support.factories import (
    get_counts_by_file,
    get_rejection_reasons,
    read_source_tables,
    write_file,
    write_random_image,
)
from support.stub_counters import ExemplarEcho
from typer.testing import CliRunner

from phytoset.counting.inputs import CountInterval, CountPrediction
from phytoset.errors import InputError
from phytoset.execution.counting_model import CountingModel
from phytoset.exports import counted
from phytoset.operations.count import count


@pytest.fixture
def image_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("day/a.jpg", "day/late/b é.png", "c.jpg"):
        write_random_image(tmp_path / name)
    return tmp_path


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ("10,10,10,20", "is empty"),
        ("30,30,10,10", "is empty"),
        ("", "is empty"),
        ("200,10,220,30", "outside the image, which is 100 wide and 80 high"),
        ("-30,-30,5,5", "outside"),
        ("0.1,0.1,0.3,0.3", "no more than a pixel"),
        ("1,2,3", "not four numbers"),
        ("1,5,2,5,30,5,40,5", "not four numbers"),
        ("1,2,nan,40", "not four numbers"),
    ],
)
def test_invalid_box_is_refused(image_directory, box, message):
    with pytest.raises(InputError, match=message):
        count("c.jpg", [box])


def test_boxes_of_one_image_apply_to_all(image_directory):
    table = count(["day", "c.jpg"], [(0, 0, 10, 20)], model=ExemplarEcho())
    assert table["image"].tolist() == ["day/a.jpg", "day/late/b é.png", "c.jpg"]
    assert table["points"].tolist() == [[[5, 10]]] * 3
    assert table["boxes"].map(len).tolist() == [1, 0, 0]
    table = count(["day", "c.jpg"], [(0, 0, 10, 20)], on="./c.jpg", model=ExemplarEcho())
    assert table["boxes"].map(len).tolist() == [0, 0, 1]


def test_image_named_with_its_directory_is_counted_once(image_directory):
    table = count(["./day/late/b é.png", "day", "day/late"], [(0, 0, 10, 20)], model=ExemplarEcho())
    assert table["image"].tolist() == ["./day/late/b é.png", "day/a.jpg"]


def test_boxes_ignore_project_variable(image_directory):
    arguments = ["count", "c.jpg", "--box", "5,5,5,9"]
    result = CliRunner().invoke(app, arguments, env={"PHYTOSET_PROJECT": "absent.yaml"})
    assert "is empty" in str(result.exception)


def test_exemplar_table_gives_boxes_per_row_in_order(image_directory):
    lines = 'Boxes;note;Image\n"0,0,8,8 0,0,4,4";x;../c.jpg\n\n0,0,6,6;;a.jpg\n0,0,2,2;;../c.jpg\n'
    table = count(
        exemplars=write_file(image_directory / "day/shown.csv", lines), model=ExemplarEcho()
    )
    assert table["image"].tolist() == ["../c.jpg", "a.jpg", "../c.jpg"]
    assert table["points"].tolist() == [[[4, 4], [2, 2]], [[3, 3]], [[1, 1]]]
    assert [c["name"] for c in json.loads(counted.coco(table))["categories"]] == [
        "object",
        "object-2",
    ]
    with pytest.raises(InputError, match="several images could supply"):
        count("day", exemplars="day/shown.csv", model=ExemplarEcho())
    single_row_table = write_file(
        image_directory / "one.csv", 'image,boxes\nday\\late\\b e\u0301.png,"0,0,6,6"\n'
    )
    assert (
        count("day", exemplars=single_row_table, model=ExemplarEcho())["points"].tolist()
        == [[[3, 3]]] * 2
    )
    with pytest.raises(InputError, match=r"one.csv, row 2: The box 0,0,0,6 on c.jpg is empty"):
        count(exemplars=write_file(single_row_table, 'image,boxes\nc.jpg,"0,0,0,6"\n'))


@pytest.mark.parametrize("content", [None, b"", "cut"])
def test_unreadable_image_is_reported_before_counting(image_directory, content):
    if content is not None:
        write_file(
            image_directory / "d.jpg", content and (image_directory / "c.jpg").read_bytes()[:-400]
        )
    with pytest.raises(InputError, match=r"d\.jpg cannot be read"):
        count(["c.jpg", "d.jpg"], ["0,0,9,9"])


@pytest.fixture
def predictions(image_directory):
    return count("day", ["10,10,20,30", "40,40,60,60"], model=ExemplarEcho())


def test_overlay_shows_points_and_is_not_counted(image_directory, predictions):
    counted.write_overlays(predictions, image_directory / "day")
    overlay = Image.open(image_directory / "day/late/b é.png.counted.jpg")
    assert overlay.getpixel((400, 400)) == pytest.approx((255, 43, 209), abs=60)
    assert len(count("day", ["0,0,9,9"], model=ExemplarEcho())) == 2


def review_cvat(text):
    root = ElementTree.fromstring(text)
    root.find("image").remove(root.find("image/tag"))
    return ElementTree.tostring(root)


def review_label_studio(text):
    tasks = json.loads(text)
    for task, seconds in zip(tasks, (8.5, None), strict=True):  # the second was copied in bulk
        result = task["predictions"][0]["result"]
        task["annotations"] = [{"result": result, "parent_prediction": 1, "lead_time": seconds}]
    return tasks


@pytest.mark.parametrize(
    ("format", "file", "encode", "review_first_image"),
    [
        ("cvat", "a.xml", counted.encode_cvat, review_cvat),
        ("label-studio", "a.json", counted.encode_label_studio, review_label_studio),
        ("coco", "a.json", counted.coco, lambda t: t.replace(b', "model_labelled": true', b"", 1)),
        ("points", "a.csv", counted.encode_points_csv, lambda t: t.replace(b",1\n", b",\n", 2)),
        ("table", "a.csv", counted.encode_points_csv, lambda t: t.replace(b",1\n", b",0\n", 2)),
    ],
)
def test_only_reviewed_points_are_imported(
    image_directory, predictions, format, file, encode, review_first_image
):
    write_file(image_directory / "day" / file, encode(predictions))
    with pytest.raises(InputError, match="marks its points as a model's"):
        read_source_tables(image_directory / "day", format)
    write_file(image_directory / "day" / file, review_first_image(encode(predictions)))
    tables = read_source_tables(image_directory / "day", format)
    assert get_counts_by_file(tables) == {"a.jpg": 2}
    assert tables["instances"][["x", "y"]].to_numpy().tolist() == [[15, 20], [50, 50]]
    assert get_rejection_reasons(tables) == {"late/b é.png": "model-labelled"}


def test_json_min_rejects_predictions_copied_in_bulk(image_directory, predictions):
    rows = [
        task["data"]
        | {"points": [region["value"] for region in task["predictions"][0]["result"]]}
        | {"annotation_id": 1, "lead_time": lead_time}
        for task, lead_time in zip(
            json.loads(counted.encode_label_studio(predictions)), [4.2, None], strict=True
        )
    ]
    write_file(image_directory / "day/tasks.json", rows)
    tables = read_source_tables(image_directory / "day", "label-studio")
    assert get_counts_by_file(tables) == {"a.jpg": 2}
    assert get_rejection_reasons(tables) == {"late/b é.png": "model-labelled"}


def test_existing_output_file_is_not_replaced(image_directory):
    write_file(image_directory / "a.xml", "mine")
    result = CliRunner().invoke(app, ["count", "c.jpg", "--box", "0,0,9,9", "--cvat", "a.xml"])
    assert "may hold corrections" in str(result.exception)
    assert (image_directory / "a.xml").read_text() == "mine"


def test_negative_boxes_apply_to_all_images(image_directory):
    table = count("day", ["0,0,10,20"], not_boxes=[(20, 20, 30, 30)], model=ExemplarEcho())
    assert table["points"].tolist() == [[[5, 10], [25, 25]]] * 2
    rows = 'image,Not boxes,boxes\nc.jpg,"20,20,30,30","0,0,8,8"\nday/a.jpg,,"0,0,6,6"\n'
    table = count(exemplars=write_file(image_directory / "a.csv", rows), model=ExemplarEcho())
    assert table["points"].tolist() == [[[4, 4], [25, 25]], [[3, 3]]]
    assert table["needs_review"].isna().all()


@pytest.mark.parametrize(
    ("boxes", "not_boxes", "message"),
    [
        ([], ["0,0,9,9"], "--not-box needs --box"),
        (["0,0,9,9"], ["0,0,9,9"], "both an exemplar and a negative"),
        (["0,0,9,9"], ["200,0,209,9"], "outside the image"),
    ],
)
def test_invalid_negative_box_is_refused(image_directory, boxes, not_boxes, message):
    with pytest.raises(InputError, match=message):
        count("c.jpg", boxes, not_boxes=not_boxes)


def test_command_prints_intervals_or_names_flagged_images(image_directory, monkeypatch, caplog):
    intervals = CountInterval(4, 6, needs_review=False), CountInterval(1, 30, needs_review=True)
    predictions = [CountPrediction(5, [], interval) for interval in intervals]
    monkeypatch.setattr(CountingModel, "predict_counts", lambda *_: predictions)
    arguments = ["count", "c.jpg", "day/a.jpg", "--box", "0,0,9,9"]
    assert CliRunner().invoke(app, [*arguments, "--intervals"]).stdout.lower().splitlines() == [
        "image,count,count_low,count_high,needs_review",
        "c.jpg,5,4,6,false",
        "day/a.jpg,5,1,30,true",
    ]
    result = CliRunner().invoke(app, arguments)
    assert result.stdout == "image,count\nc.jpg,5\nday/a.jpg,5\n"
    messages = result.stderr + caplog.text
    assert "day/a.jpg needs review: its 90 % interval is 1 to 30" in messages
    assert "c.jpg needs review" not in messages
