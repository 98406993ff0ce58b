"""Training any counter on a release, and predicting its val and test splits."""

from pathlib import Path
from typing import Any

from phytoset.counting import BASELINE_SWITCHES
from phytoset.counting.backend import CounterBackend
from phytoset.counting.inputs import load_counting_inputs, subsample_evenly
from phytoset.counting.registry import get_counter_spec
from phytoset.release import Release
from phytoset.schema import Tables, create_frame
from phytoset.training.config import Budget, ModelConfig, ModelPaths
from phytoset.training.weights import (
    TrainingResults,
    Weights,
    get_weights_id,
    load_weights,
    package_training_results,
    require_backbone,
)

SMOKE_IMAGE_COUNT = 3  # For each split. Only the baselines are slow enough to need the limit.


def load_counter_backend(config: ModelConfig) -> CounterBackend:
    """Import and return the implementation of `config`."""
    return get_counter_spec(config.method).load_backend()


def describe_variant(config: ModelConfig) -> str:
    """Return the budget of `config`, and its deviations from the published method."""
    return get_counter_spec(config.method).describe_variant(config)


def hash_pretrained_weights(config: ModelConfig, paths: ModelPaths) -> str:
    """Return the hash of the weights that `config` starts from, downloading them if necessary."""
    return get_counter_spec(config.method).hash_pretrained_weights(config, paths)


def train_model(
    release: Release, config: ModelConfig, backbone_id: str, *, paths: ModelPaths
) -> TrainingResults:
    """Train `config` on `release`. `backbone_id` is the result of `hash_pretrained_weights`."""
    backend = load_counter_backend(config)
    train, val = load_counting_inputs(release, "train"), load_counting_inputs(release, "val")
    weights, curve = backend.train(train, val, config, paths)
    card = {"backbone": backbone_id, "preprocessing": backend.preprocessing(config)}
    return package_training_results(weights, curve, config, release=release.id, **card)


def predict_counts(release: Release, weights_path: Path, *, paths: ModelPaths) -> Tables:
    """Return `predictions` for val and test: with all three exemplars, and with each alone."""
    weights, config = restore_model(weights_path, paths)
    is_limited = config.budget == Budget.SMOKE and config.method in BASELINE_SWITCHES
    max_count = SMOKE_IMAGE_COUNT if is_limited else None
    inputs = [
        counting_input
        for split in ("val", "test")
        for counting_input in subsample_evenly(load_counting_inputs(release, split), max_count)
    ]
    predictions = load_counter_backend(config).predict(weights, inputs, config, paths)
    rows: list[dict[str, Any]] = []
    for counting_input, (three_shot, *one_shots) in zip(inputs, predictions, strict=True):
        row = {"record_id": counting_input.record_id, "shots": 3, "draw": 0}
        rows.append(row | {"predicted": three_shot.value, "points": three_shot.points})
        rows += [
            row | {"shots": 1, "draw": draw, "predicted": one_shot.value}
            for draw, one_shot in enumerate(one_shots)
        ]
    table = create_frame("predictions", rows).assign(
        model=config.name, variant=describe_variant(config), weights_id=get_weights_id(weights_path)
    )
    return {"predictions": table}


def restore_model(weights_path: Path, paths: ModelPaths) -> tuple[Weights, ModelConfig]:
    """Load trained weights, and check that their pretrained weights are the configured ones."""
    weights, card = load_weights(weights_path)
    config = ModelConfig(**card["setup"])
    require_backbone(weights_path, card, hash_pretrained_weights(config, paths))
    return weights, config
