"""Recognising images by their descriptors, and the splits that follow from a match."""

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, ImageDraw
from support.generated_images import IMAGE_EDITS, generate_flight_frames, generate_scene
from support.split_tables import build_candidates, build_related_pairs

from phytoset.files import hash_file
from phytoset.quality.image_descriptors import ImageDescriptor, extend_descriptor_cache
from phytoset.quality.persistent_descriptors import (
    CELL_SIZE,
    GRID_SIZE,
    compute_sketch,
    serialize_descriptor,
)
from phytoset.quality.recognition import match_descriptors
from phytoset.schema import create_frame
from phytoset.splits.assign import assign_splits
from phytoset.splits.settings import SplitSettings


def match_images(directory, queries, originals):
    """Return the relation of each matching pair of names, using only the originals' descriptors."""
    paths = {name: directory / f"{name}.jpg" for name in queries | originals}
    for name, image in (queries | originals).items():
        image.save(paths[name], quality=85 if name in queries else 95, exif=image.getexif())
    ids = {name: hash_file(path) for name, path in paths.items()}
    with extend_descriptor_cache(
        {ids[name]: path for name, path in paths.items()}, directory
    ) as cache:
        descriptors = {
            ids[n]: serialize_descriptor(ImageDescriptor.unpack(cache[ids[n]])) for n in originals
        }
        matches = match_descriptors([ids[name] for name in queries], cache, descriptors)
    names = {image_id: name for name, image_id in ids.items()}
    return {(names[a], names[b]): relation for a, b, relation in matches.to_numpy()}


def draw_seedlings(background, count, seed=0):
    image = background.copy()
    for x, y in np.random.default_rng(seed).uniform(20, 380, (count, 2)):
        ImageDraw.Draw(image).ellipse((x - 7, y - 7, x + 7, y + 7), (120, 220, 90))
    return image


def test_edits_match_their_original_and_no_other_image(tmp_path):
    original, rng = generate_scene(1), np.random.default_rng(0)
    names = ["resized", "stretched", "recompressed", "mirrored", "turned"]
    copies = {name: IMAGE_EDITS[name](original, rng) for name in names}
    others = {"tile": original.crop((90, 70, 330, 270)), "unrelated": generate_scene(3)}
    matches = match_images(
        tmp_path, copies | others, {"original": original, "other": generate_scene(2)}
    )
    expected = {(name, "original"): "copy" for name in names} | {("tile", "original"): "crop"}
    assert matches == expected


def test_adjacent_frames_and_later_frames_only_overlap(tmp_path):
    first, second, _, _, disjoint = generate_flight_frames(5, 0.3)
    queries = {
        "second": second,
        "disjoint": disjoint,
        "later": draw_seedlings(generate_scene(4), 20),
    }
    originals = {"first": first, "earlier": draw_seedlings(generate_scene(4), 10)}
    expected = {("second", "first"): "overlap", ("later", "earlier"): "overlap"}
    assert match_images(tmp_path, queries, originals) == expected


def test_different_capture_time_rules_out_a_copy(tmp_path):
    def create_frame_at(day):
        image = generate_scene(4)
        image.getexif()[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2026:05:0{day}"}
        return image

    queries = {"same": create_frame_at(1), "later": create_frame_at(2), "none": generate_scene(4)}
    matches = match_images(tmp_path, queries, {"original": create_frame_at(1)})
    relations = {name: relation for (name, _), relation in matches.items()}
    assert relations == {"same": "copy", "later": "overlap", "none": "copy"}


def test_a_shared_background_is_no_match(tmp_path):
    trays = {f"tray{seed}": draw_seedlings(generate_scene(5), 8, seed) for seed in range(16)}
    original = trays.pop("tray0")
    assert match_images(tmp_path, trays, {"original": original}) == {}


def test_the_sketch_holds_no_brightness_or_gradient():
    side = GRID_SIZE * CELL_SIZE
    ramp = np.add.outer(np.arange(side), np.arange(side)) * 0.5 + 40
    interior = compute_sketch(ramp).reshape(GRID_SIZE, GRID_SIZE, -1)[1:-1, 1:-1]
    assert np.abs(interior).max() < 0.01
    assert np.abs(compute_sketch(np.asarray(generate_scene(1).convert("L")))).max() > 10


@pytest.mark.parametrize("relation", ["copy", "overlap"])
def test_matches_of_absent_images_take_their_splits(relation):
    rows = build_candidates("A", images=20)
    first = assign_splits(rows, build_related_pairs(), create_frame("assignments"), SplitSettings())
    expected = first["splits"].set_index("record_id")["split"].sort_index()
    renamed = rows.assign(image_id=rows["image_id"][::-1].to_numpy() + "'")[::-1]
    renamed["record_id"] = renamed["image_id"]
    matches = build_related_pairs([(f"{i}'", i) for i in rows["image_id"]], relation)
    second = assign_splits(
        renamed, build_related_pairs(), first["assignments"], SplitSettings(), "counting", matches
    )
    actual = second["splits"].set_index("record_id")["split"].rename(lambda i: i[:-1])
    pd.testing.assert_series_equal(actual.sort_index(), expected, check_index_type=False)


def test_an_overlap_of_a_rejected_train_image_stays_out_of_a_test_unit():
    rows = build_candidates("ABCDEF")
    first = assign_splits(rows, build_related_pairs(), create_frame("assignments"), SplitSettings())
    by_split = first["splits"].groupby("split").first()
    train_id = by_split.loc["train", "image_id"]
    tile = build_candidates([by_split.loc["test", "genus"]], 1, record_id="tile", image_id="tile")
    rows = pd.concat([rows[rows["image_id"] != train_id], tile], ignore_index=True)
    second = assign_splits(
        rows, build_related_pairs([(train_id, "tile")]), first["assignments"], SplitSettings()
    )
    assert second["rejections"][["record_id", "reason"]].values.tolist() == [
        ["tile", "ties-two-splits"]
    ]
