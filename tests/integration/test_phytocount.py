from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from support.demo_scenes import compute_nearest_distances, create_demo_input
from support.factories import write_file, write_random_image

from phytoset.counting import phytocount
from phytoset.counting.inputs import CountingInput, Exemplar
from phytoset.counting.phytocount import backbone, features, inference, panels, similarity
from phytoset.counting.phytocount.adapted_weights import (
    AdaptedWeights,
    CategorySettings,
    hash_category,
)
from phytoset.counting.phytocount.model import (
    BUNDLED_WEIGHTS_PATH,
    create_model,
    load_bundled_weights,
)
from phytoset.errors import InputError
from phytoset.operations.pretrain import pretrain_weights
from phytoset.pretrained import DINOV2
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.frozen import load_frozen_backbone
from phytoset.training.weights import load_weights

CONFIG = ModelConfig("phytocount", "phytocount", "smoke", 0, {})


def predict_all_subsets(*inputs, weights=None, cache=None):
    weights = weights or load_bundled_weights()
    return list(phytocount.predict(weights, list(inputs), CONFIG, ModelPaths(cache)))


def predict_counts(*inputs, **options):
    return [prediction.value for [prediction] in predict_all_subsets(*inputs, **options)]


def create_seed_mixture(path, target_count, *, seed):
    """Return 48 seeds, `target_count` of them long and pale, and three of the round, dark rest."""
    rng = np.random.default_rng(seed)
    centres = np.stack(np.meshgrid(np.arange(8), np.arange(6)), axis=-1).reshape(-1, 2) * 42 + 26
    centres = rng.permutation(centres + rng.uniform(-4, 4, centres.shape))
    image, exemplars = Image.new("RGB", (350, 266), (205, 205, 200)), []
    for index, centre in enumerate(centres):
        radii, colour = (
            ((16, 9), (180, 140, 80)) if index < target_count else ((12, 12), (130, 75, 40))
        )
        box = (*(centre - radii), *(centre + radii))
        ImageDraw.Draw(image).ellipse(box, tuple(int(c * rng.uniform(0.95, 1.05)) for c in colour))
        exemplars.append(Exemplar(path, box))
    write_file(path, image)
    sample = CountingInput("seeds", path, *image.size, exemplars[:3], include_one_shot=False)
    return sample, tuple(exemplars[-3:])


@pytest.fixture
def orchard(tmp_path):
    return create_demo_input(tmp_path / "orchard.png", 14, seed=1)


def test_pretrained_model_locates_objects_with_three_boxes_or_one(orchard):
    [(with_all, *with_one)] = predict_all_subsets(replace(orchard, include_one_shot=True))
    assert with_all.value == len(with_all.points) == pytest.approx(14, abs=1)
    assert with_all.interval.count_low <= 14 <= with_all.interval.count_high
    assert np.median(compute_nearest_distances(orchard.points, with_all.points)) < 4
    assert [prediction.value for prediction in with_one] == pytest.approx([14] * 3, abs=2)
    # A one-shot count knows nothing of the other boxes.
    assert predict_all_subsets(replace(orchard, exemplars=orchard.exemplars[:1])) == [with_one[:1]]


def test_reference_exemplars_count_other_and_empty_images(orchard, tmp_path):
    other = create_demo_input(tmp_path / "b.png", 22, seed=2)
    empty = create_demo_input(tmp_path / "c.png", 0, seed=3)
    black = Image.new("RGB", (empty.width, empty.height))
    blank = replace(empty, image_path=write_file(tmp_path / "d.png", black))
    inputs = [replace(sample, exemplars=orchard.exemplars) for sample in (other, empty, blank)]
    assert predict_counts(*inputs) == pytest.approx([22, 0, 0], abs=1)


def test_scale_is_estimated_relative_to_reference_image(tmp_path, monkeypatch):
    reference, _ = create_seed_mixture(tmp_path / "a.png", 48, seed=0)
    path = write_file(tmp_path / "b.png", Image.open(reference.image_path).resize((175, 133)))
    reduced = replace(reference, image_path=path, width=175, height=133)

    log_sizes = iter([0.2 + np.log(0.5), 0.2])  # of the image, then of the reference

    def measure_size(detector, inputs):
        """Weigh 20 detections of the next size."""
        return [torch.tensor([20.0]), torch.tensor([20 * float(next(log_sizes))])]

    monkeypatch.setattr(inference.Detector, "_measure_size", measure_size)
    model = create_model(load_bundled_weights())
    loader = features.FeatureLoader(DINOV2.resolve_weights_file(None))
    [detections] = inference.Detector(model, loader, model.head).detect_objects([reduced])
    assert detections.object_scale == pytest.approx(0.5, rel=0.2)
    assert len(detections.accepted_points) == pytest.approx(48, abs=2)


def test_batch_gives_same_counts_as_single_images(tmp_path, monkeypatch):
    reference, _ = create_seed_mixture(tmp_path / "a.png", 8, seed=0)
    others = [create_seed_mixture(tmp_path / f"{n}.png", n, seed=n)[0] for n in (12, 48)]
    inputs = [replace(sample, exemplars=reference.exemplars) for sample in others]
    expected = predict_counts(*inputs)
    monkeypatch.setattr(inference, "get_max_batch_tokens", lambda: 10_000)
    assert predict_counts(*inputs) == expected
    assert expected[0] < expected[1]


def test_only_the_shown_species_of_a_mixture_is_counted(tmp_path):
    sample, negatives = create_seed_mixture(tmp_path / "a.png", 8, seed=0)
    one_shot = replace(sample, exemplars=sample.exemplars[:1], negative_exemplars=negatives)
    swapped = replace(sample, exemplars=list(negatives), negative_exemplars=tuple(sample.exemplars))
    assert predict_counts(sample, one_shot, swapped) == pytest.approx([8, 8, 40], abs=1)


def test_panels_give_same_count_as_whole_image(tmp_path, monkeypatch):
    sample = create_demo_input(tmp_path / "a.png", 25, seed=1)
    [[whole]] = predict_all_subsets(sample)
    monkeypatch.setattr(panels, "MAX_PANEL_SIDE", 24)
    assert len(panels.list_panels(features.create_request(sample).grid)) >= 4
    [[panelled]] = predict_all_subsets(sample)
    assert panelled.value == pytest.approx(whole.value, abs=1)
    assert np.median(compute_nearest_distances(whole.points, panelled.points)) < 2


def test_cache_gives_same_predictions_and_replaces_damaged_file(orchard, tmp_path, monkeypatch):
    expected = predict_all_subsets(orchard, cache=tmp_path)
    [path] = tmp_path.glob("maps/*/*")
    path.write_bytes(path.read_bytes()[:100])
    assert predict_all_subsets(orchard, cache=tmp_path) == expected == predict_all_subsets(orchard)
    monkeypatch.setattr(similarity, "extract_tokens", None)
    assert predict_all_subsets(orchard, cache=tmp_path) == expected


@pytest.mark.parametrize(("size", "box"), [((9, 7), (1, 1, 8, 6)), ((300, 12), (290, 0, 300, 2))])
def test_extreme_image_and_box_sizes_are_counted(tmp_path, size, box):
    path = write_random_image(tmp_path / "a.png", size, seed=0)
    [(prediction, _)] = predict_all_subsets(CountingInput("a", path, *size, [Exemplar(path, box)]))
    assert prediction.value == len(prediction.points)
    assert all(0 <= x <= size[0] and 0 <= y <= size[1] for x, y in prediction.points)


@pytest.mark.parametrize(("label_count", "expected_blend"), [(14, 0), (0, 1)])
def test_training_follows_labels_only_where_cross_validation_shows_gain(
    orchard, tmp_path, label_count, expected_blend
):
    labelled = replace(orchard, points=orchard.points[:label_count])
    config = CONFIG._replace(options={"steps": 15})
    weights, _ = phytocount.train([labelled], [], config, ModelPaths(tmp_path))
    assert np.ceil(AdaptedWeights.from_tensors(weights).get_settings("").blend) == expected_blend
    actual = predict_counts(orchard, weights=weights, cache=tmp_path)
    assert actual == pytest.approx([label_count], abs=2)


def test_unseen_category_uses_pretrained_head(orchard, tmp_path):
    base = load_bundled_weights()
    categories = {hash_category("apples"): CategorySettings()}
    weights = AdaptedWeights(base, {"out.3.bias": base["out.3.bias"] - 100}, categories)
    inputs = [replace(orchard, category=category) for category in ("apples", "", "pears")]
    actual = predict_counts(*inputs, weights=weights.to_tensors(), cache=tmp_path)
    assert actual == pytest.approx([0, 0, 14], abs=1)


def test_pretraining_produces_weights_of_bundled_layout(tmp_path):
    content = pretrain_weights(tmp_path / "scenes", scene_count=12, step_count=2, batch_size=2)
    weights, card = load_weights(write_file(tmp_path / "weights", content))
    assert create_model(weights).verifier is not None
    bundled_weights, bundled_card = load_weights(BUNDLED_WEIGHTS_PATH)
    assert set(weights) == {*bundled_weights, "unknown_scale_embedding"}
    assert (card["scenes"], card["backbone"]) == (12, bundled_card["backbone"])


def test_backbone_pass_matches_timm():
    model = load_frozen_backbone(DINOV2, DINOV2.resolve_weights_file(None))
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randn(1, 3, 56, 84, generator=generator).to(model.cls_token)
    with torch.no_grad():
        actual = backbone.run_blocks(model, pixels)[0].float()
        indices = [depth - 1 for depth in backbone.BLOCKS]
        outputs = model.forward_intermediates(pixels, indices=indices, intermediates_only=True)
    expected = torch.cat(outputs).permute(0, 2, 3, 1).float()
    assert torch.cosine_similarity(actual, expected, dim=-1).min() > 0.99


def test_invalid_local_backbone_is_refused(orchard, tmp_path):
    paths = ModelPaths(backbone_path=write_file(tmp_path / "w", b"junk"))
    with pytest.raises(InputError, match="does not hold"):
        list(phytocount.predict(load_bundled_weights(), [orchard], CONFIG, paths))
