"""The ports load checkpoints with the authors' layout, and compute what the authors' code does.

Each fixture names a repository and a commit. It holds the keys and shapes of that code's state
dict, and samples of its outputs for the weights and inputs of `parity_cases`.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support.counting_inputs import create_disc_input
from support.parity_cases import (
    BATCH_SHAPES,
    compute_outputs,
    generate_batch,
    generate_state,
    subsample_values,
)

from phytoset.counting.baselines import counter
from phytoset.counting.run import describe_variant, hash_pretrained_weights
from phytoset.errors import InputError
from phytoset.training.config import ModelConfig, ModelPaths

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "baselines"
TOLERANCE = 2e-4  # relative to an output's largest value


def read_fixture(method):
    return json.loads((FIXTURE_DIRECTORY / f"{method}.json").read_text())


def write_checkpoint(method, directory):
    """Save seeded weights as the authors' training script does, and return a config for them."""
    fixture, options = read_fixture(method), {"checkpoint": str(directory / "best.pth")}
    state, container = generate_state(fixture["shapes"]), fixture["container"]
    if method == "dave":
        verifier_state = {name: state.pop(name) for name in list(state) if "feat_comp" in name}
        torch.save({container: verifier_state}, directory / "verification.pth")
    if method == "famnet":  # a bare state dict, without the backbone
        torch.save(state, options["checkpoint"], _use_new_zipfile_serialization=False)
        options["weights"] = str(directory / "resnet50.pth")
        torch.save(generate_state(fixture["backbone_shapes"]), options["weights"])
    else:
        arguments = argparse.Namespace(output=directory, best_mae=np.float64(1))
        torch.save({container: state, "args": arguments}, options["checkpoint"])
    return ModelConfig(method, method, "cpu", 0, options)


@pytest.mark.parametrize("method", BATCH_SHAPES)
def test_outputs_and_loss_match_the_authors_code(method, tmp_path):
    model, batch = counter.create_model(write_checkpoint(method, tmp_path)), generate_batch(method)
    (tmp_path / "best.pth").unlink()  # up to 400 MB
    model.plan = replace(model.plan, image_size=batch.images.shape[2])
    recorded_outputs = read_fixture(method)["outputs"]
    for name, output in compute_outputs(method, model.eval(), batch).items():
        expected = recorded_outputs[name]
        tolerance = TOLERANCE * np.abs(expected).max()
        assert subsample_values(output).tolist() == pytest.approx(expected, abs=tolerance), name


def test_checkpoint_is_scored_without_training(tmp_path, monkeypatch):
    config, counting_input = (
        write_checkpoint("bmnet", tmp_path),
        create_disc_input(tmp_path / "discs.png"),
    )
    monkeypatch.setattr(counter, "fit", None)
    weights, curve = counter.train([counting_input], [], config, ModelPaths())
    stored = torch.load(config.options["checkpoint"], weights_only=False)
    assert curve == []
    assert torch.equal(weights["neck.weight"], stored["model"]["input_proj.weight"])
    counting_input = replace(counting_input, include_one_shot=False)
    ((count,),) = counter.predict(weights, [counting_input], config, ModelPaths())
    assert count.value > 0
    assert describe_variant(config) == "cpu: checkpoint best.pth"

    previous_id = hash_pretrained_weights(config, ModelPaths())
    stored["model"]["input_proj.weight"] += 1
    torch.save(stored, config.options["checkpoint"])
    assert hash_pretrained_weights(config, ModelPaths()) != previous_id


@pytest.mark.parametrize(
    ("method", "name", "message"),
    [
        ("safecount", "other.pth", "other.pth contains a different network.*`checkpoint`"),
        ("safecount", "missing.pth", "missing.pth does not exist"),
        ("dave", "other.pth", "verification.pth does not exist"),
    ],
)
def test_unusable_checkpoint_is_rejected(method, name, message, tmp_path):
    torch.save({"model": {"weight": torch.ones(1)}}, tmp_path / "other.pth")
    with pytest.raises(InputError, match=message):
        counter.create_model(
            ModelConfig(method, method, "cpu", 0, {"checkpoint": str(tmp_path / name)})
        )
