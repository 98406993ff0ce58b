"""The twelve published counters, with real pretrained weights at the budget `smoke`."""

import json
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from support.counting_inputs import MAIZE_LINEAGE, create_disc_input
from support.parity_cases import generate_state, subsample_values
from torch.utils._pytree import tree_leaves

from phytoset.counting import BASELINE_SWITCHES
from phytoset.counting.baselines import counter, famnet
from phytoset.counting.baselines.countgd import CountGD
from phytoset.counting.baselines.detection import create_detections
from phytoset.counting.baselines.geometry import get_box_centres
from phytoset.counting.baselines.loading import load_sample
from phytoset.counting.baselines.samples import collate_samples
from phytoset.counting.baselines.targets import render_density
from phytoset.counting.baselines.vit import MAE
from phytoset.counting.registry import COUNTER_SPECS
from phytoset.counting.run import describe_variant, hash_pretrained_weights
from phytoset.errors import InputError
from phytoset.project.model_options import validate_options
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.engine import fit, get_trainable_state
from phytoset.training.weights import load_weights, serialise_weights

REVISION_1_OUTPUTS = Path(__file__).parents[1] / "fixtures" / "baselines" / "revision_1.json"


def create_config(method, **options):
    return ModelConfig(method, method, "smoke", 0, options)


@cache
def get_untrained_model(method):
    torch.manual_seed(0)
    return counter.create_model(create_config(method)).eval()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A wide image, a tall one with one exemplar, and an empty one with reference exemplars."""
    directory = tmp_path_factory.mktemp("discs")
    wide = create_disc_input(directory / "wide.png")
    tall = create_disc_input(directory / "tall.png", (160, 250), 5, shots=1)
    return [
        wide,
        tall,
        replace(create_disc_input(directory / "none.png", count=0), exemplars=wide.exemplars),
    ]


@pytest.fixture
def sample(inputs):
    return load_sample(inputs[0], 640, None)


def get_brightness(sample, points):
    columns, rows = points.long().minimum(torch.tensor([sample.width, sample.height]) - 1).T
    return sample.image.amax(dim=0)[rows, columns]


@torch.no_grad()
def compute_raw_output(model, sample):
    sample = model.preprocess(sample)
    batch = collate_samples([sample.crop(0, 0, 128, 128) if model.paper_weights == MAE else sample])
    return tree_leaves(model(model.encode(batch.images), batch))[0]


@pytest.mark.parametrize("method", BASELINE_SWITCHES)
def test_method_trains_reloads_and_depends_on_prompt(method, inputs, sample, tmp_path, monkeypatch):
    def record_fit(model, *arguments):
        trained_models.append(model)
        return fit(model, *arguments)

    trained_models, config = [], create_config(method, steps=2)
    monkeypatch.setattr(counter, "fit", record_fit)
    weights, curve = counter.train(inputs, inputs[1:2], config, ModelPaths())
    assert [point["step"] for point in curve if point["val_error"] >= 0] == [2]
    (tmp_path / "weights").write_bytes(serialise_weights(weights, {}))
    model = counter.restore_model(load_weights(tmp_path / "weights")[0], config)

    monkeypatch.setattr(counter, "restore_model", lambda *_: model)
    predictions = counter.predict(weights, inputs[1:], config, ModelPaths())
    for task, counts in zip(inputs[1:], predictions, strict=True):
        assert len(counts) == len(task.exemplar_subsets)
        assert all(0 <= count.value < np.inf for count in counts)
        assert all(0 <= x <= task.width and 0 <= y <= task.height for x, y in counts[0].points)

    changed_sample = sample.select_exemplars([1])
    if method == "groundingrec":
        changed_sample = replace(sample, lineage=(*MAIZE_LINEAGE[:-1], "Zea nana"))
    output = compute_raw_output(model, sample.select_exemplars([0]))
    assert torch.equal(output, compute_raw_output(trained_models[-1], sample.select_exemplars([0])))
    assert not torch.equal(output, compute_raw_output(model, changed_sample))

    rng = np.random.default_rng(0)
    augmented = [model.augment(sample, rng, lambda: sample) for _ in range(12)]
    brightness = torch.cat([get_brightness(result, result.points) for result in augmented])
    assert brightness.gt(0.3).float().mean() > 0.95


@pytest.mark.parametrize("method", BASELINE_SWITCHES)
def test_revision_1_weights_predict_as_in_the_first_release(method, inputs, sample, monkeypatch):
    """The expected values were recorded with commit 3364fa3, in float32."""
    expected, config = json.loads(REVISION_1_OUTPUTS.read_text())[method], create_config(method)
    model = counter.create_model(config, is_revision_1=True)
    parameters = model.named_parameters(remove_duplicate=False)
    shapes = {name: value.shape for name, value in parameters if value.requires_grad}
    model = counter.restore_model(get_trainable_state(model) | generate_state(shapes), config)
    output = subsample_values(compute_raw_output(model, sample))
    scale = np.abs(expected["output"]).max()
    assert output.tolist() == pytest.approx(expected["output"], abs=1e-3 * scale)
    with torch.no_grad():
        (prediction,) = model.predict_sample(model.preprocess(sample), [[0, 1, 2]])
    assert prediction.sum().item() == pytest.approx(expected["prediction_sum"], rel=1e-3)


def test_weights_omit_the_frozen_backbone_and_must_be_complete():
    weights = get_trainable_state(get_untrained_model("famnet"))
    assert sum(tensor.numel() for tensor in weights.values()) < 200_000
    del weights["head.layers.0.bias"]
    with pytest.raises(InputError, match="do not match the famnet architecture"):
        counter.restore_model(weights, create_config("famnet"))


def test_reference_exemplars_are_visible_but_not_counted(inputs):
    sample = load_sample(inputs[2], 150, None)
    assert get_brightness(sample, get_box_centres(sample.boxes)).min() > 0.9
    density = render_density(collate_samples([sample]), torch.ones(1))[0]
    assert density.sum() == pytest.approx(3, abs=1e-3)
    assert get_untrained_model("famnet").count_objects(density, sample) == pytest.approx(
        0, abs=1e-3
    )


def test_peaks_of_a_target_map_are_its_points(inputs, sample):
    density = render_density(collate_samples([sample]), torch.tensor([3]))[0]
    points = get_untrained_model("famnet").locate_objects(density, sample)
    distances = torch.cdist(points * torch.tensor([300, 200]), torch.tensor(inputs[0].points))
    assert len(points) == 8
    assert distances.amin(dim=0).median() < 2


def stub_network(monkeypatch, method, predict, *switches):
    """Return the model of `method` with `switches` on, and `predict` in place of its network."""
    model = get_untrained_model(method)
    monkeypatch.setattr(model, "switches", set(switches))
    monkeypatch.setattr(model, "encode", lambda images: images)
    monkeypatch.setattr(model, "predict_from_features", predict)
    return model


def test_windows_cover_the_image_once_and_zoom_needs_small_exemplars(sample, monkeypatch):
    def predict_density(sample, *switches):
        model = stub_network(monkeypatch, "countr", lambda images, _: images[0, 0], *switches)
        return model.predict_sample(sample, [[0, 1, 2]])[0]

    sample = get_untrained_model("countr").preprocess(sample)
    assert torch.allclose(predict_density(sample, "zoom"), sample.image[0])
    zoomed = predict_density(replace(sample, boxes=sample.boxes / 10), "zoom")
    assert zoomed.sum() == pytest.approx(9 * float(sample.image[0].sum()), rel=0.01)
    binary = replace(sample, image=(sample.image > 0.5).float())  # removes the background's mass
    assert predict_density(binary, "normalise").sum() == pytest.approx(8, rel=0.3)


def test_overlapping_blocks_count_each_object_once(sample, monkeypatch):
    model, sample = get_untrained_model("tasselnetv4"), sample.resize(128, 256).crop_exemplars(64)
    monkeypatch.setattr(model, "forward", lambda *_: {4: torch.full((1, 5, 5), 16.0)})
    with torch.no_grad():
        assert torch.allclose(model.predict_sample(sample, [[0]])[0], torch.ones(16, 8))


def test_dave_does_not_count_its_padding(sample, monkeypatch):
    model = stub_network(monkeypatch, "dave", lambda images, _: images[0, 0] * 0 + 1, "rescale")
    sample = replace(model.preprocess(sample), boxes=torch.tensor([[0.0, 0, 25, 10]]))
    assert model.predict_sample(sample, [[0]])[0].shape == (128, 64)


def test_countgd_recounts_in_tiles_when_all_queries_are_used(sample, monkeypatch):
    def predict(images, batch, exemplars=None):
        return create_detections(torch.zeros(300, 2) if exemplars is None else batch.points[0])

    model = stub_network(monkeypatch, "countgd", predict, "crop")
    monkeypatch.setattr(model, "_embed_exemplars", lambda *_: "tokens of the whole image")
    sample = model.preprocess(sample)
    (prediction,) = model.predict_sample(sample, [[0, 1, 2]])
    assert model.count_objects(prediction, sample) == pytest.approx(8)


def test_countgd_divides_by_the_points_per_exemplar(sample, monkeypatch):
    def predict_twice(images, batch):
        return create_detections(get_box_centres(batch.boxes[0]).repeat(2, 1))

    model = stub_network(monkeypatch, "countgd", predict_twice, "normalise")
    assert model.count_objects(model.predict_sample(sample, [[0, 1]])[0], sample) == 2


def test_countgd_trains_its_sampling_layers_at_a_tenth_of_the_rate():
    model = get_untrained_model("countgd")
    groups = CountGD.paper_plan.create_recipe(1, 1).create_optimiser(model).param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    decoder = model.net.decoder
    assert rates[decoder.reference_points_head.layers[0].weight] == pytest.approx(1e-5)
    assert rates[decoder.layers[0].encoder_attn.sampling_offsets.weight] == pytest.approx(1e-5)
    assert rates[model.neck.weight] == 1e-4


def test_famnet_adaptation_raises_the_count_and_keeps_the_head(sample, monkeypatch):
    model = get_untrained_model("famnet")
    sample = model.preprocess(sample)
    monkeypatch.setattr(famnet, "ADAPTATION_STEPS", 5)
    with torch.no_grad():
        (unadapted,) = model.predict_sample(sample, [[0]])
        monkeypatch.setattr(model, "switches", {"adapt"})
        first, second = model.predict_sample(sample, [[0], [0]])
    assert first.sum() > unadapted.sum()
    assert torch.equal(first, second)


def test_variant_lists_the_deviations_from_the_paper():
    def get_variant(method, **options):
        return describe_variant(ModelConfig(method, method, "paper", 0, options))

    assert get_variant("famnet") == "paper"
    assert get_variant("famnet", adapt=False) == "paper: no adapt"
    assert "in place of SwAV" in get_variant("loca")
    assert "in place of SwAV" in get_variant("bmnet")
    assert get_variant("loca", weights="/models/swav.pth.tar") == "paper: starts from swav.pth.tar"
    assert all(
        describe_variant(create_config(name)).startswith("smoke: 3 steps")
        for name in BASELINE_SWITCHES
    )


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("countr", {"normalize": False}, "Did you mean 'normalise'"),
        ("loca", {"prompt": "species"}, "no option 'prompt'"),
        ("countgd", {"prompt": "rank"}, "Did you mean 'ranks'"),
        ("famnet", {"adapt": "no"}, "valid boolean"),
        ("famnet", {"steps": 0}, "greater than 0"),
    ],
)
def test_invalid_option_is_rejected(method, options, message):
    with pytest.raises(ValueError, match=message):
        validate_options(COUNTER_SPECS[method], method, options)


def test_custom_weights_are_loaded_completely_or_rejected(tmp_path):
    state = get_untrained_model("safecount").backbone.net.state_dict()
    doubled = {f"module.{name}": 2 * tensor for name, tensor in state.items()}
    torch.save(doubled, path := tmp_path / "custom.pth.tar")
    config, default_config = (
        create_config("safecount", weights=str(path)),
        create_config("safecount"),
    )
    model = counter.create_model(config)
    assert torch.equal(model.backbone.net.conv1.weight, 2 * state["conv1.weight"])
    assert hash_pretrained_weights(config, ModelPaths()) != hash_pretrained_weights(
        default_config, ModelPaths()
    )

    (tmp_path / "text.pth").write_text("not weights")
    messages = {path.name: "different network", "text.pth": "no weights", "missing": "missing"}
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            counter.create_model(create_config("famnet", weights=str(tmp_path / name)))


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"phytoset\[detr\]"):
        counter.create_model(create_config("countgd"))
