from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support.demo_scenes import compute_nearest_distances

from phytoset.counting.density import render_density_map
from phytoset.counting.inputs import CountingInput
from phytoset.counting.phytocount import adaptation, backbone, panels, similarity, uncertainty
from phytoset.counting.phytocount.adapted_weights import (
    AdaptedWeights,
    CategorySettings,
    hash_category,
)
from phytoset.counting.phytocount.augmentation import augment_scenes
from phytoset.counting.phytocount.head_inputs import FlipTransform, build_head_inputs
from phytoset.counting.phytocount.inference import Detections
from phytoset.counting.phytocount.postprocessing import extract_points
from phytoset.counting.phytocount.verifier import SPACE_COUNT, ObjectSet, Verifier


def create_input(points, category=""):
    return CountingInput("a", Path("a"), 100, 100, [], category, np.array(points, float))


def create_detections(count, confidence=0.8):
    return Detections(np.zeros((count, 2)), np.full(count, confidence), np.ones(count), 1, 1)


def create_panel(tokens, pixels):
    """`tokens` is batch x depth x features x rows x columns, so that flips apply to it."""
    tokens = F.normalize(tokens, dim=2).movedim(2, -1)
    return similarity.PanelFeatures(tokens, pixels, similarity.compute_statistics(tokens, pixels))


def compute_maps(panel, boxes):
    exemplars = similarity.pool_exemplar_features(panel, boxes)
    return similarity.compute_similarity_maps(panel, exemplars, panel.statistics)


@pytest.fixture
def random_fields():
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randn(2, 4, 48, 5, 7, generator=generator)
    return tokens, torch.randint(256, (2, 3, 40, 56), generator=generator).float()


@given(st.integers(2, 400), st.integers(2, 400))
def test_panel_cores_cover_every_token_once(rows, columns):
    grid, coverage = panels.Grid(rows, columns), np.zeros((rows, columns))
    for panel in panels.list_panels(grid):
        y, x = panel
        coverage[y.core_start : y.core_stop, x.core_start : x.core_stop] += 1
        assert all(span.stop - span.start <= panels.MAX_PANEL_SIDE for span in panel)
        assert panels.find_panel(grid, x.core_start, y.core_start) == panel
    assert (coverage == 1).all()


@given(st.integers(2, 100))
def test_tiles_cover_every_token(length):
    tiles = [range(length)[tile] for tile in backbone.list_tiles(length)]
    assert set().union(*tiles) == set(range(length))
    assert len(set(map(len, tiles))) == 1


@pytest.mark.parametrize(
    ("side", "exemplar_side", "expected"),
    [(560, 36, 36), (448, 200, 48), (6000, 10, 16), (6000, 3, 6)],
)
def test_zoom_follows_exemplars_within_limits(side, exemplar_side, expected):
    assert panels.compute_zoom(side, side, exemplar_side) * exemplar_side == pytest.approx(expected)


@pytest.mark.parametrize("flags", [(True, False, False), (False, True, False), (True, False, True)])
def test_flipped_inputs_equal_inputs_of_flipped_image(random_fields, flags):
    box_mask = torch.zeros(5, 7)
    box_mask[1:3, 2:6] = 1

    def build_inputs(flip):
        cells = flip.apply(box_mask).nonzero().flip(1)
        boxes = torch.cat([cells.amin(dim=0), cells.amax(dim=0) + 1]).float().expand(2, 1, 4)
        maps = compute_maps(create_panel(*map(flip.apply, random_fields)), boxes)
        return build_head_inputs(maps, torch.ones(2, 1, dtype=torch.bool))

    flip, unflipped = FlipTransform(*flags), build_inputs(FlipTransform())
    actual = flip.apply_to_inputs(unflipped)
    torch.testing.assert_close(actual, build_inputs(flip), atol=0.01, rtol=0.01)
    assert torch.equal(flip.invert(actual.keys), unflipped.keys)


def test_head_inputs_ignore_other_images_and_masked_exemplars(random_fields):
    boxes = torch.tensor([[1.0, 1, 3, 3], [3, 2, 6, 4]]).expand(2, 2, 4)
    mask = torch.tensor([[True, False], [True, True]])
    batched = build_head_inputs(compute_maps(create_panel(*random_fields), boxes), mask)
    single_panel = create_panel(*(field[:1] for field in random_fields))
    single = build_head_inputs(compute_maps(single_panel, boxes[:1, :1]), mask[:1, :1])
    torch.testing.assert_close([part[:1] for part in batched], list(single), atol=0.01, rtol=0.01)


def test_keys_match_exact_principal_components():
    generator = torch.Generator().manual_seed(0)
    scales = torch.cat([torch.linspace(3, 1.5, 32), torch.full((32,), 0.7)])[:, None, None]
    tokens = torch.randn(1, 4, 64, 20, 20, generator=generator) * scales.flip(0)
    panel = create_panel(tokens, torch.zeros(1, 3, 160, 160))
    keys = compute_maps(panel, torch.tensor([[[1.0, 1, 3, 3]]])).keys[0, :32].flatten(1).T.float()
    centred = panel.tokens[0, 1].flatten(0, 1) - panel.statistics.mean[0, 1]
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    whitening = axes * (variances + similarity.SHRINKAGE * variances.mean()).rsqrt()
    expected = F.normalize((centred @ whitening)[:, -32:], dim=1)
    torch.testing.assert_close(keys @ keys.T, expected @ expected.T, atol=0.01, rtol=0)


def test_extract_points_recovers_points_and_splits_merged_objects():
    points = np.array([[4.3, 5.1], [14.0, 6.6], [24.0, 12.2], [25.6, 12.2]])
    density = render_density_map(points, (20, 32), 1.0)
    densities = torch.stack([density + 0.0005, density * 0.2, density])
    positions, mask, _ = extract_points(densities, density.expand(3, -1, -1), exemplar_side=5)
    assert mask.sum(dim=1).tolist() == [4, 0, 4]
    for image_positions in positions[::2]:
        assert compute_nearest_distances(points, image_positions.numpy()).max() < 0.5


def test_augmented_boxes_follow_their_objects():
    torch.manual_seed(0)
    images = torch.zeros(16, 112, 112, 3, dtype=torch.uint8)
    images[:, 40:54, 56:77] = 255
    objects = torch.tensor([56.0, 40, 77, 54, 1, 0]).expand(16, 1, 6)
    scenes = augment_scenes(images, objects, torch.linspace(0.5, 1.5, 16), torch.arange(16))
    for image, [box] in zip(scenes.images, scenes.boxes * panels.PATCH_SIZE, strict=True):
        cells = (image.mean(dim=0) > 110).nonzero().flip(1)
        expected = torch.cat([cells.amin(dim=0), cells.amax(dim=0) + 1]).float()
        torch.testing.assert_close(box, expected, atol=1.5, rtol=0)


def test_verifier_ignores_padding_and_candidate_order():
    torch.manual_seed(0)
    verifier, embeddings = Verifier().eval(), torch.randn(1, 12, SPACE_COUNT, 16)
    mask = torch.arange(12)[None] < 10

    def compute_logits(indices):
        sets = (ObjectSet(embeddings[:, i], mask[:, i]) for i in (indices, [0, 1], [2, 11]))
        return verifier(*sets, torch.tensor([False]))[0]

    torch.testing.assert_close(
        compute_logits([10, 6, 5, 4, 3])[1:].flip(0), compute_logits([3, 4, 5, 6])
    )


@pytest.mark.parametrize(
    ("categories", "halfway_errors", "adapted_errors", "expected"),
    [
        ("abc", [3, 3, 3], [1, 1, 2], 1),
        ("abc", [3, 3, 3], [9, 9, 9], 0.5),
        ("abc", [0, 6, 5], [0, 9, 2], 0),  # a gain that may be chance
        ("abc", [4, 4, 4], [4, 4, 4], 0),
        ("aaa", [0, 0, 0], [0, 0, 0], 0),
    ],
)
def test_default_blend_requires_gain_on_val(categories, halfway_errors, adapted_errors, expected):
    inputs = [create_input(np.zeros((10, 2)), category) for category in categories]
    errors = {0: [4, 4, 4], 0.5: halfway_errors, 1: adapted_errors}
    assert adaptation.choose_default_blend(inputs, errors.get) == expected


@pytest.mark.parametrize("image_count", [1, 2, 5])
def test_folds_hold_out_every_label_once(image_count):
    sample = create_input([[0, 5], [30, 5], [60, 5], [100, 5]])
    folds = adaptation.split_folds([sample] * image_count)
    counts = [sum(region.count_points(sample.points) for region in fold) for fold in folds]
    assert sum(counts) == 4 * image_count
    assert min(counts) >= 2


def test_adapted_weights_round_trip_and_select_category():
    categories = {hash_category("apples"): CategorySettings(0.5, 2.0)}
    saved = AdaptedWeights({"a": torch.zeros(1)}, {"a": torch.ones(1)}, categories).to_tensors()
    weights = AdaptedWeights.from_tensors(saved)
    assert [weights.get_settings(name) for name in ("apples", "", "pears")] == [
        (0.5, 2.0),
        (0.5, 2.0),
        (0.0, 1.0),
    ]
    assert weights.blend_heads(0.5) == {"a": 0.5}


@given(st.integers(0, 5000), st.floats(0, 1), st.floats(0.25, 10))
def test_interval_contains_count(count, confidence, factor):
    low, high, _ = uncertainty.compute_interval(create_detections(count, confidence), factor)
    assert 0 <= low <= count <= high


def test_calibrated_interval_covers_held_out_counts():
    true_counts = np.round(50 * np.random.default_rng(0).lognormal(0, 0.9, 400))
    detections = create_detections(50)
    factor = uncertainty.calibrate_interval_factor([detections] * 200, true_counts[:200])
    low, high, needs_review = uncertainty.compute_interval(detections, factor)
    assert 0.85 <= ((true_counts >= low) & (true_counts <= high))[200:].mean() <= 0.95
    assert needs_review
    assert uncertainty.calibrate_interval_factor([detections] * 8, true_counts[:8]) == 1
