"""The rules that reject or flag a record."""

import pytest
from PIL import Image, ImageDraw, ImageFilter
from support.factories import write_file
from support.generated_images import build_records, generate_scene, run_quality_stages

from phytoset.quality.content import select_screened_sources
from phytoset.quality.settings import QualitySettings


def get_violations(tables):
    rejected = dict(tables["rule_rejections"][["record_id", "reason"]].to_numpy())
    return rejected, set(tables["flags"][["record_id", "flag"]].itertuples(index=False, name=None))


@pytest.fixture
def image_paths(tmp_path):
    images = {f"good{seed}": generate_scene(seed) for seed in range(8)} | {
        "black": Image.new("RGB", (300, 300)),
        "speck": generate_scene(10).resize((6, 6)),
        "smear": generate_scene(11).filter(ImageFilter.GaussianBlur(12)),
        "soft": generate_scene(12).filter(ImageFilter.GaussianBlur(3.5)),
        "night": generate_scene(13).point(lambda level: level // 7),
        "ribbon": generate_scene(14, (900, 120)),
        "cut": generate_scene(15),
    }
    paths = [write_file(tmp_path / f"{name}.jpg", image) for name, image in images.items()]
    paths[-1].write_bytes(paths[-1].read_bytes()[:3000])
    return paths


def test_default_rules_reject_unusable_images_and_flag_others(image_paths, tmp_path):
    rejected, flags = get_violations(run_quality_stages(build_records(image_paths), tmp_path))
    assert rejected == {
        "black": "blank",
        "speck": "tiny",
        "smear": "very-blurry",
        "cut": "unreadable-image",
    }
    assert flags - {("night", "low-contrast")} == {
        ("soft", "blurry"),
        ("night", "dark"),
        ("ribbon", "odd-aspect"),
    }


def test_settings_move_a_rule_between_flag_and_rejection(image_paths, tmp_path):
    tables = run_quality_stages(
        build_records(image_paths),
        tmp_path,
        reject="Dark",
        keep=["blank", "very-blurry"],
        max_aspect=9,
    )
    rejected, flags = get_violations(tables)
    assert rejected["night"] == "dark"
    assert ("smear", "very-blurry") in flags
    assert ("ribbon", "odd-aspect") not in flags


def test_a_published_record_is_rejected_only_if_unreadable(image_paths, tmp_path):
    records = build_records(image_paths).assign(published=True)
    rejected, flags = get_violations(run_quality_stages(records, tmp_path))
    assert rejected == {"cut": "unreadable-image"}
    assert {("black", "blank"), ("speck", "tiny")} <= flags


def test_sharpness_is_relative_to_the_source(image_paths, tmp_path):
    records = build_records(image_paths, source={"smear": "microscope"})
    assert "smear" not in get_violations(run_quality_stages(records, tmp_path))[0]


def test_ratings_reports_and_counts_apply_where_a_record_has_them(image_paths, tmp_path):
    records = build_records(
        image_paths[:8],
        rating={"good0": 0.1, "good1": 0.9},
        reports={"good2": 3, "good3": 1},
        count={"good4": 1, "good5": 2},
    )
    tables = run_quality_stages(records, tmp_path, min_instances=2)
    assert get_violations(tables) == (
        {"good0": "low-rating", "good2": "reported", "good4": "too-few-instances"},
        set(),
    )
    assert "1 instances; the minimum is 2." in tables["rule_rejections"]["detail"].tolist()


def test_invalid_annotations_are_flagged(image_paths, tmp_path):
    def create_box(record, x, y, **columns):
        corners = {"x0": x - 10, "y0": y - 10, "x1": x + 10, "y1": y + 10}
        return {"record_id": f"good{record}", "x": x, "y": y, **corners, **columns}

    points = [
        create_box(0, 50, 50),
        create_box(0, 51, 50),
        create_box(1, 50, 50),
        create_box(1, 58, 50),
        create_box(2, 500, 50),
    ]
    exemplars = [
        create_box(1, 50, 50, exemplar=0),
        create_box(2, 99, 99, exemplar=0),
        create_box(3, 50, 50, exemplar=0),
    ]
    assert get_violations(
        run_quality_stages(build_records(image_paths[:4]), tmp_path, points, exemplars)
    )[1] == {
        ("good0", "coincident-points"),
        ("good2", "points-outside"),
        ("good2", "empty-exemplar"),
        ("good3", "empty-exemplar"),
    }


def test_tiny_annotated_objects_are_neither_blank_nor_blurry(image_paths, tmp_path):
    tray = Image.new("RGB", (3000, 2400), (200, 200, 200))
    empty_path = write_file(tmp_path / "empty.jpg", tray)
    centres = [(400, 300), (1500, 1200), (2600, 2000)]
    for centre in centres:
        ImageDraw.Draw(tray).circle(centre, 3, (110, 90, 60))
    paths = [*image_paths[:4], write_file(tmp_path / "tray.jpg", tray), empty_path]
    points = [
        {"record_id": name, "x": x, "y": y, "x0": x - 3, "y0": y - 3, "x1": x + 3, "y1": y + 3}
        for name in ("tray", "empty")
        for x, y in centres
    ]
    unannotated = run_quality_stages(build_records(paths), tmp_path)
    assert get_violations(unannotated)[0] == {"tray": "blank", "empty": "blank"}
    annotated = run_quality_stages(build_records(paths), tmp_path, points)
    assert get_violations(annotated) == ({"empty": "blank"}, set())


def test_source_with_only_unreadable_images_is_rejected(image_paths, tmp_path):
    tables = run_quality_stages(build_records(image_paths[-1:]), tmp_path, screened=["lab"])
    assert get_violations(tables)[0] == {"cut": "unreadable-image"}
    assert tables["copies"].empty


@pytest.mark.parametrize(
    ("setting", "task", "expected"),
    [
        (None, "counting", []),
        (None, "classification", ["lab", "web"]),
        (False, "classification", []),
        (True, "counting", ["lab", "web"]),
        ("all", "counting", ["lab", "web"]),
        ("web", "counting", ["web"]),
    ],
)
def test_content_filter_selects_configured_sources(setting, task, expected):
    assert (
        select_screened_sources(QualitySettings(content_filter=setting), task, ["web", "lab"])
        == expected
    )
