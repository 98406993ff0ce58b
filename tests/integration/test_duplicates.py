"""Duplicate detection on edited copies, overlapping images and similar but distinct images."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps
from support.duplicates import search_duplicates
from support.factories import (
    SHARED_DATA_DIRECTORY,
    requires_shared_data,
    write_file,
    write_random_image,
)
from support.generated_images import (
    IMAGE_EDITS,
    build_records,
    generate_flight_frames,
    generate_scene,
    run_quality_stages,
)

from phytoset.schema.licenses import merge_licenses


def test_every_edit_joins_its_original_and_nothing_else(tmp_path):
    rng, images = np.random.default_rng(0), {}
    for seed, (kind, edit) in enumerate(IMAGE_EDITS.items()):
        images |= {kind: generate_scene(seed), f"{kind} copy": edit(generate_scene(seed), rng)}
    copies, ties = search_duplicates(tmp_path, images)
    assert ties == {frozenset({kind, f"{kind} copy"}): "copy" for kind in IMAGE_EDITS}
    assert copies["kept_id"].nunique() == len(IMAGE_EDITS)
    for kind in ("resized", "tilted", "cropped", "augmented"):
        assert copies.loc[f"{kind} copy", "kept_id"] == kind


@pytest.mark.parametrize(("step", "max_rotation"), [(0.05, 0), (0.1, 4)])
def test_frames_of_a_flight_are_tied_to_all_their_neighbours_and_kept(tmp_path, step, max_rotation):
    copies, ties = search_duplicates(
        tmp_path, dict(enumerate(generate_flight_frames(14, step, max_rotation=max_rotation)))
    )
    assert copies["kept_id"].is_unique
    assert set(ties.values()) == {"overlap"}
    gaps = [abs(int(a) - int(b)) for a, b in ties]
    assert max(gaps) * step < 1
    assert all(gaps.count(gap) == 14 - gap for gap in range(1, 8))


def test_the_search_is_repeated_only_when_the_images_change(tmp_path, monkeypatch):
    images = {"a": generate_scene(0), "b": ImageOps.mirror(generate_scene(0))}
    _, ties = search_duplicates(tmp_path, images)
    assert ties == {frozenset("ab"): "copy"}
    with monkeypatch.context() as patch:
        patch.delattr("phytoset.quality.candidates.find_pairs_by_features")
        assert search_duplicates(tmp_path, images)[1] == ties
    assert search_duplicates(tmp_path, images | {"b": generate_scene(1)})[1] == {}


def test_slow_camera_frames_do_not_merge_transitively(tmp_path):
    copies, _ = search_duplicates(tmp_path, dict(enumerate(generate_flight_frames(24, 0.005))))
    assert (copies.index.astype(int) - copies["kept_id"].astype(int)).abs().max() <= 6


def test_tiles_overlap_their_original(tmp_path):
    original = generate_scene(1, (800, 640))
    tiles = {f"tile {x}": original.crop((x, 0, x + 400, 320)) for x in (0, 400)}
    _, ties = search_duplicates(tmp_path, {"whole": original, **tiles})
    assert ties == {frozenset({"whole", tile}): "overlap" for tile in tiles}


def test_a_scene_with_one_new_leaf_is_tied_and_not_merged(tmp_path):
    later = generate_scene(2)
    ImageDraw.Draw(later).ellipse((200, 200, 230, 218), fill=(150, 220, 110))
    _, ties = search_duplicates(tmp_path, {"monday": generate_scene(2), "tuesday": later})
    assert list(ties.values()) == ["overlap"]


def test_fixed_camera_ties_same_plant_but_not_same_background(tmp_path):
    rng, images = np.random.default_rng(0), {}
    for plant in range(14):
        image = generate_scene(6)
        for day in range(2):
            for x, y in rng.uniform(100, 300, (1 if day else 7, 2)):
                ImageDraw.Draw(image).ellipse((x, y, x + 30, y + 22), fill=(230, 240, 150))
            images[f"{plant} {day}"] = image.copy()
    expected = {frozenset({f"{plant} 0", f"{plant} 1"}): "overlap" for plant in range(14)}
    assert search_duplicates(tmp_path, images)[1] == expected


def test_lone_seeds_on_white_are_not_copies(tmp_path):
    images = {x: Image.new("RGB", (400, 400), "white") for x in range(100, 180, 10)}
    for x, image in images.items():
        ImageDraw.Draw(image).ellipse((x, 150, x + 18, 163), fill=(20, 90, 20))
    assert "copy" not in search_duplicates(tmp_path, images)[1].values()


def test_a_shared_inset_ties_nothing(tmp_path):
    fields = {seed: generate_scene(seed) for seed in range(6)}
    for field in fields.values():
        field.paste(generate_scene(99, (170, 110)), (300, 280))
    assert search_duplicates(tmp_path, fields)[1] == {}


def test_small_smooth_and_narrow_images_are_distinct(tmp_path):
    sizes = [(100, 80)] * 60 + [(1, 1), (2, 900), (3000, 9), (24, 24), (25, 25)]
    paths = [write_random_image(tmp_path / f"{n}.png", size) for n, size in enumerate(sizes)]
    paths += [
        write_file(tmp_path / f"flat{n}.png", Image.new("L", (90, 90), n)) for n in (0, 1, 200)
    ]
    assert run_quality_stages(build_records(paths), tmp_path / "cache")["ties"].empty


def test_kept_copy_inherits_licences_and_published_copies_are_kept(tmp_path):
    image = generate_scene(3)
    images = {
        "a": image,
        "b": ImageOps.mirror(image),
        "c": image.reduce(2),
        "d": generate_scene(4),
    }
    licenses = {"a": "CC0-1.0", "b": "CC-BY-NC-4.0", "c": "CC-BY-4.0", "d": "CC0-1.0"}
    columns = {"license": licenses, "credit": {"a": "Lab A", "b": "Lab B"}}
    copies, _ = search_duplicates(tmp_path, images, count={"a": 3, "b": 5}, **columns)
    assert copies["kept_id"].tolist() == ["b", "b", "b", "d"]
    assert copies.loc["b", ["license", "credit"]].tolist() == ["CC-BY-NC-4.0", "Lab B; Lab A"]
    assert copies.loc["d", "license"] == "CC0-1.0"
    copies, _ = search_duplicates(
        tmp_path, images, count={"b": 5}, published={"a": True, "c": True}
    )
    assert copies["kept_id"].tolist() == ["a", "a", "c", "d"]


LICENSES = ["CC0-1.0", "CC-BY-4.0", "CC-BY-SA-4.0", "CC-BY-NC-4.0", "CC-BY-NC-ND-4.0", "unknown"]


@given(st.lists(st.sampled_from(LICENSES), min_size=1))
def test_merged_licences_keep_every_restriction(licenses):
    pooled = merge_licenses(licenses)
    assert pooled == merge_licenses(reversed(licenses))
    assert set(pooled.split(" AND ")) <= set(licenses)
    for clause in ("BY", "NC", "ND", "unknown"):
        if any(clause in license for license in licenses):
            assert clause in pooled or (clause, pooled) == ("BY", "unknown")


def test_results_are_independent_of_cache_and_worker_count(tmp_path, monkeypatch):
    frames = [
        write_file(tmp_path / f"old/{n}.jpg", image)
        for n, image in enumerate(generate_flight_frames(6, 0.3))
    ]
    records = build_records(
        [*frames, write_file(tmp_path / "new.jpg", Image.open(frames[0]).reduce(2))]
    )
    expected = run_quality_stages(records, tmp_path / "fresh")
    monkeypatch.setattr(os, "cpu_count", lambda: 7)
    run_quality_stages(records[:-1], tmp_path / "cache")
    for frame in frames[1:]:  # only the original of the new copy is needed
        frame.unlink()
    actual = run_quality_stages(records, tmp_path / "cache", blurry=0.01)
    assert len(actual["rejections"]) == 1
    assert all(actual[name].equals(expected[name]) for name in ("images", "ties", "copies"))


def test_corrupt_cache_is_rebuilt(tmp_path):
    images = {"a": generate_scene(5), "b": generate_scene(5).reduce(2)}
    _, expected = search_duplicates(tmp_path, images)
    for size in (40_000, 20):
        (file,) = tmp_path.glob("cache/images/*")
        file.write_bytes(file.read_bytes()[:size])
        assert search_duplicates(tmp_path, images)[1] == expected


@requires_shared_data
def test_real_augmented_copies_merge_and_similar_images_do_not(tmp_path):
    def list_images(pattern):
        return sorted((SHARED_DATA_DIRECTORY / "counting").glob(pattern))

    grapes, tiles = (
        list_images("grape-berries/**/train/images/*"),
        list_images("soybean-seeds/**/*.jpg"),
    )
    series = list_images("cvppp-a1/**/*_rgb.png") + list_images("komatsuna-leaves/**/rgb_*.png")
    records = build_records(grapes + tiles + series + list_images("arabidopsis-stomata/**/*.jpg"))
    assert len(records) == 63 + 24 + 64 + 48
    tables = run_quality_stages(records, tmp_path)
    actual = tables["duplicates"]
    photos = actual["file"].str.split(".rf.", regex=False).str[0].groupby(actual["cluster"])
    assert photos.nunique().max() == 1
    assert len(tables["rejections"]) >= 0.95 * 42
    tile_ids = records.loc[records["file"].str.contains("soybean"), "image_id"]
    assert tile_ids.isin(tables["ties"][["image_id", "other_id"]].stack()).all()
