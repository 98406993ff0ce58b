"""Training and prediction, shared by all published counters."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn

from phytoset.counting.baselines.base import (
    MAIN_PHASE,
    BaselineCounter,
    ExemplarSets,
    TrainingPhase,
)
from phytoset.counting.baselines.loading import load_sample
from phytoset.counting.baselines.published import load_published_checkpoint
from phytoset.counting.baselines.registry import get_counter_class
from phytoset.counting.baselines.samples import Batch, Sample, collate_samples
from phytoset.counting.inputs import CountingInput, CountPrediction, subsample_evenly
from phytoset.errors import InputError
from phytoset.progress import track_progress
from phytoset.training.batches import Examples, prefetch_results
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.engine import fit, get_trainable_state
from phytoset.training.hardware import get_device, use_mixed_precision
from phytoset.training.weights import LearningCurve, Weights

MAX_DECODED_SIZE, REDUCED_MAX_DECODED_SIZE = 1584, 640  # the longer side, in pixels
MAX_VALIDATIONS = {"paper": 50, "cpu": 4, "smoke": 1}
MAX_VALIDATION_IMAGES = {"paper": None, "cpu": 48, "smoke": 2}
TRAINING_EXEMPLAR_COUNT = 3


def preprocessing(config: ModelConfig) -> dict[str, Any]:
    """Return the decoded size and the input size of `config`, in pixels, for the model card."""
    plan = get_counter_class(config.method).get_plan(config)
    return {"longest": _get_max_decoded_size(config), "side": plan.image_size}


def train(
    training_inputs: list[CountingInput],
    validation_inputs: list[CountingInput],
    config: ModelConfig,
    paths: ModelPaths,
) -> tuple[Weights, LearningCurve]:
    """Train every phase of a method, or only load the checkpoint that its options name.

    Args:
        training_inputs: The training set.
        validation_inputs: Selects the main phase's weights by MAE. It may be empty.
        config: The method, budget, seed and options.
        paths: The cache and checkpoint directories.

    Returns:
        The trainable state, and the learning curve of the main phase.
    """
    torch.manual_seed(config.seed)
    model, curve = create_model(config), LearningCurve()
    if "checkpoint" in config.options:
        return get_trainable_state(model), curve
    model.switches = set()  # validation runs without the test-time steps
    validation_inputs = subsample_evenly(validation_inputs, MAX_VALIDATION_IMAGES[config.budget])
    max_size, cache_directory = _get_max_decoded_size(config), paths.cache_directory

    def load_training_sample(counting_input: CountingInput) -> Sample:
        return load_sample(counting_input, max_size, cache_directory, as_uint8=True)

    def compute_validation_mae(model: BaselineCounter) -> float:
        errors = []
        for counting_input, sample in _preprocess(
            model, validation_inputs, config, cache_directory
        ):
            (prediction,) = _predict_sample(model, sample, counting_input.exemplar_subsets[:1])
            errors.append(abs(model.count_objects(prediction, sample) - len(counting_input.points)))
        return fmean(errors)

    for phase in model.iterate_phases():
        examples = _create_examples(training_inputs, load_training_sample, phase)
        if phase.name == MAIN_PHASE:
            validate = compute_validation_mae if validation_inputs else None
            curve = _train_phase(model, phase, examples, validate, config, paths)
        else:
            _train_phase(model, phase, examples, None, config, paths)
    return get_trainable_state(model), curve


def predict(
    weights: Weights, inputs: list[CountingInput], config: ModelConfig, paths: ModelPaths
) -> Iterator[list[CountPrediction]]:
    """Yield, for each of `inputs`, one count per exemplar set. The first count has the points."""
    model = restore_model(weights, config)
    samples = _preprocess(model, inputs, config, paths.cache_directory)
    for counting_input, sample in track_progress(samples, len(inputs), "counting"):
        predictions = _predict_sample(model, sample, counting_input.exemplar_subsets)
        relative_points = model.locate_objects(predictions[0], sample).numpy()
        points = relative_points * [counting_input.width, counting_input.height]
        counts = [model.count_objects(prediction, sample) for prediction in predictions]
        yield [
            CountPrediction(counts[0], points.round(1).tolist()),
            *map(CountPrediction, counts[1:]),
        ]


def create_model(config: ModelConfig, is_revision_1: bool = False) -> BaselineCounter:
    """Build the network of `config`, with its pretrained weights or its published checkpoint."""
    model = get_counter_class(config.method)(config, is_revision_1)
    if "checkpoint" in config.options:
        load_published_checkpoint(model, config)
    return model


def restore_model(weights: Weights, config: ModelConfig) -> BaselineCounter:
    """Return the model of `config` with trained `weights`, in evaluation mode on the device."""
    model = create_model(config, is_revision_1="revision" not in weights)
    expected_shapes = {name: tensor.shape for name, tensor in get_trainable_state(model).items()}
    if {name: tensor.shape for name, tensor in weights.items()} != expected_shapes:
        raise InputError(
            f"The weights of {config.name} do not match the {config.method} architecture. "
            "Train the model again."
        )
    model.load_state_dict(model.state_dict() | weights)
    return model.to(get_device()).eval()


def _get_max_decoded_size(config: ModelConfig) -> int:
    is_reduced = get_counter_class(config.method).get_plan(config).is_reduced
    return REDUCED_MAX_DECODED_SIZE if is_reduced else MAX_DECODED_SIZE


def _preprocess(
    model: BaselineCounter,
    inputs: list[CountingInput],
    config: ModelConfig,
    cache_directory: Path | None,
) -> Iterator[tuple[CountingInput, Sample]]:
    max_size = _get_max_decoded_size(config)

    def load_preprocessed_sample(counting_input: CountingInput) -> Sample:
        return model.preprocess(load_sample(counting_input, max_size, cache_directory))

    return zip(inputs, prefetch_results(load_preprocessed_sample, inputs), strict=True)


def _predict_sample(
    model: BaselineCounter, sample: Sample, exemplar_sets: ExemplarSets
) -> list[Tensor]:
    with torch.no_grad(), use_mixed_precision():
        return model.predict_sample(sample, exemplar_sets)


def _create_examples(
    inputs: list[CountingInput], load_input: Callable[[CountingInput], Sample], phase: TrainingPhase
) -> Examples:
    def load_example(index: int, rng: Generator) -> Sample:
        sample = load_input(inputs[index])
        exemplar_indices = [shot % len(sample.boxes) for shot in range(TRAINING_EXEMPLAR_COUNT)]
        return phase.transform(
            sample.select_exemplars(exemplar_indices),
            rng,
            lambda: load_input(inputs[rng.integers(len(inputs))]),
        )

    return Examples(len(inputs), load_example, collate=collate_samples)


def _train_phase(
    model: BaselineCounter,
    phase: TrainingPhase,
    examples: Examples,
    validate: Callable[[BaselineCounter], float] | None,
    config: ModelConfig,
    paths: ModelPaths,
) -> LearningCurve:
    def compute_loss(_: BaselineCounter, batch: Batch) -> Tensor:
        return phase.compute_loss(batch)

    recipe = phase.plan.create_recipe(examples.size, MAX_VALIDATIONS[config.budget])
    if not phase.plan.is_reduced:
        recipe = replace(recipe, compiled_modules=model.compiled_modules)
    checkpoint_path = paths.get_checkpoint_path(phase.name)
    with _freeze_all_except(model, phase.modules):
        return fit(model, compute_loss, examples, recipe, config.seed, validate, checkpoint_path)


@contextmanager
def _freeze_all_except(model: nn.Module, modules: Sequence[nn.Module]) -> Iterator[None]:
    trained = {parameter for module in modules for parameter in module.parameters()}
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in trainable:
        parameter.requires_grad_(parameter in trained)
    yield
    for parameter in trainable:
        parameter.requires_grad_(True)
