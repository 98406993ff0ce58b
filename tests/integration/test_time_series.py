"""Separate exposures from a fixed camera are kept and tied, while their copies are merged."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps
from scipy.cluster.hierarchy import DisjointSet
from support.duplicates import search_duplicates
from support.factories import write_file
from support.generated_images import IMAGE_EDITS, build_records, generate_scene, run_quality_stages

from phytoset.audit.findings import audit

GREEN, RED = (70, 140, 50), (200, 75, 45)  # of nearly equal luma
BACKGROUND = generate_scene(0).resize((1600, 1200), Image.Resampling.BICUBIC)


def draw_objects(*objects, background=BACKGROUND):
    image = background.copy()
    for x, y, radius, color in objects:
        ImageDraw.Draw(image).circle((x, y), radius, color)
    return image


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param([], [(700, 500, 3, RED)], id="appears"),
        pytest.param([(700, 500, 4, RED)], [(708, 500, 4, RED)], id="moves"),
        pytest.param([(700, 500, 4, RED)], [(700, 500, 7, RED)], id="grows"),
        pytest.param([(700, 500, 60, GREEN)], [(700, 500, 60, RED)], id="ripens"),
    ],
)
def test_small_change_keeps_both_frames_and_merges_their_copies(tmp_path, before, after):
    images = {"before": draw_objects(*before), "after": draw_objects(*after)}
    copies, ties = search_duplicates(
        tmp_path,
        images | {"mirrored": ImageOps.mirror(images["after"])},
        count={"mirrored": 9, "after": 5},
    )
    expected = {"before": "before", "after": "mirrored", "mirrored": "mirrored"}
    assert copies["kept_id"].to_dict() == expected
    assert ties[frozenset(images)] == "overlap"


def test_reduced_copy_that_matches_two_frames_does_not_join_them(tmp_path):
    images = {"a": BACKGROUND, "b": draw_objects((700, 500, 2, RED)), "small": BACKGROUND.reduce(7)}
    copies, ties = search_duplicates(tmp_path, images, count={"small": 9})
    assert ties[frozenset({"b", "small"})] == ties[frozenset({"a", "small"})] == "copy"
    assert copies.loc["a", "kept_id"] != copies.loc["b", "kept_id"]


@pytest.mark.parametrize("radius", [2, 9])
def test_long_series_is_kept_and_forms_one_component(tmp_path, radius):
    background = generate_scene(1)
    centers = np.random.default_rng(0).uniform(30, 370, (16, 2))
    objects = [(x, y, radius, (240, 240, 200)) for x, y in centers]
    frames = {str(day): draw_objects(*objects[:day], background=background) for day in range(16)}
    copies, ties = search_duplicates(tmp_path, frames)
    components = DisjointSet(frames)
    for pair in ties:
        components.merge(*pair)
    assert copies["kept_id"].is_unique
    assert components.n_subsets == 1


def test_large_edited_copies_with_different_counts_are_merged(tmp_path):
    rng, original = np.random.default_rng(0), draw_objects((700, 500, 4, RED))
    images = {kind: IMAGE_EDITS[kind](original, rng) for kind in ("recompressed", "cropped")}
    images |= {"original": original, "gray": original.convert("L")}
    copies, _ = search_duplicates(tmp_path, images, count={"original": 7, "cropped": 3})
    assert set(copies["kept_id"]) == {"original"}


def test_different_capture_times_keep_identical_scenes(tmp_path):
    paths = [tmp_path / f"{name}.jpg" for name in ("first", "second", "reduced")]
    for path, day, factor in zip(paths, (1, 2, 1), (1, 1, 2), strict=True):
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2026:05:0{day} 12:00:00"}
        generate_scene(2).reduce(factor).save(path, exif=exif)
    copies = run_quality_stages(build_records(paths), tmp_path / "cache")["copies"]
    assert copies["kept_id"].tolist() == ["first", "second", "first"]


def test_confirmed_pair_is_not_decoded_again(tmp_path, monkeypatch):
    images = {"a": generate_scene(3), "b": generate_scene(3).reduce(2)}
    search_duplicates(tmp_path, images)
    monkeypatch.delattr("phytoset.images.decode_image")
    assert search_duplicates(tmp_path, images)[1] == {frozenset("ab"): "copy"}


def test_audit_reports_a_copy_but_not_a_later_frame(tmp_path):
    write_file(tmp_path / "a.jpg", BACKGROUND)
    write_file(tmp_path / "copy.jpg", BACKGROUND.reduce(2))
    write_file(tmp_path / "later.jpg", draw_objects((700, 500, 5, RED)))
    findings = audit(tmp_path).file_findings
    assert findings.loc[findings["finding"] == "duplicate", "file"].tolist() == ["copy.jpg"]
