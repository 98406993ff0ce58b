"""The training loop that all models share."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.utils._pytree import tree_map_only

from phytoset.errors import InputError
from phytoset.files import hash_values
from phytoset.progress import logger, track_progress
from phytoset.training import checkpoints, hardware
from phytoset.training.batches import Examples, create_loader
from phytoset.training.hardware import get_device
from phytoset.training.weights import LearningCurve, Weights

CHECKPOINT_INTERVAL_SECONDS = 120
CHECK_INTERVAL_STEPS = 25  # reading the losses synchronises the GPU
MAX_ZERO_GRADIENT_STEPS = 25  # consecutive steps with a non-zero loss

LossFunction = Callable[[Any, Any], Tensor]  # takes the model and a batch
Schedule = Callable[[float], float]  # maps the completed fraction of steps to a rate factor


class TrainingFailedError(InputError):
    """The loss is not finite, or its gradient has vanished."""


def get_constant_factor(progress: float) -> float:
    """Return the factor of the constant schedule at any `progress`."""
    return 1.0


def cosine(warm_up: float) -> Schedule:
    """Return a linear warm-up over the fraction `warm_up` of the steps, then a cosine decay."""

    def get_factor(progress: float) -> float:
        if progress < warm_up:
            return progress / warm_up
        return (1 + math.cos(math.pi * (progress - warm_up) / (1 - warm_up))) / 2

    return get_factor


def create_step_schedule(*milestones: float, factor: float = 0.1) -> Schedule:
    """Return a schedule that multiplies the rate by `factor` at each fraction in `milestones`."""
    return lambda progress: factor ** sum(progress >= milestone for milestone in milestones)


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of `fit`.

    Attributes:
        steps: Number of optimiser steps.
        batch: Examples per step, over all processes.
        optimiser: Creates the optimiser from the model.
        schedule: Scales the optimiser's initial learning rates.
        clip: The gradient's L2 norm is clipped to this value.
        validations: Number of evenly spaced validations and points on the learning curve.
        mixed: Compute in bfloat16 where the hardware supports it natively.
        compiled: On CUDA, compile the loss function. It suits long runs with one batch shape.
        compiled_modules: On CUDA, compile only the submodules of these types.
    """

    steps: int
    batch_size: int
    create_optimiser: Callable[[Any], torch.optim.Optimizer]
    schedule: Schedule = get_constant_factor
    max_gradient_norm: float = math.inf
    validation_count: int = 10
    use_mixed_precision: bool = True
    compile_loss: bool = False
    compiled_modules: tuple[type[nn.Module], ...] = ()


@dataclass
class _TrainingState:
    step: int = 0
    best_val_error: float = math.inf
    best_weights: Weights = field(default_factory=dict)
    curve: LearningCurve = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # since the curve's last point
    zero_gradient_steps: int = 0


def fit(
    model: nn.Module,
    compute_loss: LossFunction,
    examples: Examples,
    recipe: Recipe,
    seed: int,
    compute_val_error: Callable[[Any], float] | None = None,
    checkpoint_path: Path | None = None,
) -> LearningCurve:
    """Train `model` in place, and return its learning curve.

    Args:
        model: Its initialisation must be seeded by the caller.
        loss: Returns a scalar, given the model and a batch on the device.
        examples: The training set.
        recipe: The hyperparameters.
        seed: Determines the batches, their augmentation and the dropout.
        val_error: Scores the model on the validation set. If given, the model ends with the
            weights of the lowest error, and otherwise with those of the last step.
        checkpoint: The file for the run's state. An interrupted run resumes from it, and gives
            the same result as an uninterrupted one.

    Raises:
        TrainingFailed: The loss or the validation error is not finite, or the gradient vanished.
    """
    if not examples.size:
        raise InputError("The training set is empty. Add images, or change `splits`.")
    model.to(get_device())
    optimiser = recipe.create_optimiser(model)
    base_rates = [float(group["lr"]) for group in optimiser.param_groups]
    shapes = {name: list(tensor.shape) for name, tensor in get_trainable_state(model).items()}
    run_id = hash_values(seed, recipe.steps, recipe.batch_size, examples.size, base_rates, shapes)
    state = _TrainingState()
    if content := checkpoints.load_checkpoint(checkpoint_path, run_id):
        model.load_state_dict(model.state_dict() | content["model"])
        optimiser.load_state_dict(content["optimiser"])
        state = _TrainingState(**content["state"])
        logger.info("  training: resuming at step %d", state.step)

    objective, steps = (
        _create_objective(model, compute_loss, recipe),
        range(state.step, recipe.steps),
    )
    validation_steps = {
        math.ceil(recipe.steps * index / recipe.validation_count)
        for index in range(1, recipe.validation_count + 1)
    }
    unchecked_metrics: list[Tensor] = []
    last_save_time = time.monotonic()
    loader = create_loader(examples, recipe.batch_size, steps, seed)
    for batch in track_progress(loader, len(steps), "training"):
        for group, rate in zip(optimiser.param_groups, base_rates, strict=True):
            group["lr"] = rate * recipe.schedule((state.step + 0.5) / recipe.steps)
        _seed_step(seed, hardware.get_rank_and_world_size()[0], state.step)
        unchecked_metrics.append(_run_step(objective, optimiser, batch, recipe))
        state.step += 1
        is_validation_step = state.step in validation_steps
        if state.step % CHECK_INTERVAL_STEPS and not is_validation_step:
            continue
        _check_metrics(
            hardware.average_across_ranks(torch.stack(unchecked_metrics)).tolist(), state
        )
        unchecked_metrics.clear()
        if is_validation_step:
            _validate_model(model, compute_val_error, state)
        is_save_due = time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS
        if checkpoint_path and (is_save_due or is_validation_step):
            content = {"model": get_trainable_state(model), "optimiser": optimiser.state_dict()}
            checkpoints.save_checkpoint(checkpoint_path, run_id, content | {"state": vars(state)})
            last_save_time = time.monotonic()
    model.load_state_dict(model.state_dict() | state.best_weights)
    model.eval().zero_grad()
    _seed_step(seed, 0, recipe.steps)  # later random draws must not depend on a resumption
    return state.curve


def get_trainable_state(model: nn.Module) -> Weights:
    """Return the state dict of `model` without its frozen parameters."""
    parameters = model.named_parameters(remove_duplicate=False)
    frozen_names = {name for name, parameter in parameters if not parameter.requires_grad}
    return {name: tensor for name, tensor in model.state_dict().items() if name not in frozen_names}


class _Objective(nn.Module):
    """Wraps the loss as a forward pass, so that it can be compiled and distributed."""

    def __init__(self, model: nn.Module, compute_loss: LossFunction) -> None:
        super().__init__()
        self.model, self.compute_loss = model, compute_loss

    def forward(self, batch: Any) -> Tensor:
        return self.compute_loss(self.model, batch)


def _seed_step(seed: int, rank: int, step: int) -> None:
    hardware.seed_generators(int(np.random.default_rng([seed, 2, rank, step]).integers(2**63)))


def _create_objective(model: nn.Module, compute_loss: LossFunction, recipe: Recipe) -> nn.Module:
    objective: nn.Module = _Objective(model.train(), compute_loss)
    if get_device().type == "cuda":
        if recipe.compile_loss:
            objective.compile()
        for module in model.modules():
            if isinstance(module, recipe.compiled_modules):
                module.compile(dynamic=False)
    if distributed.is_initialized():
        return nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)
    return objective


def _run_step(
    objective: nn.Module, optimiser: torch.optim.Optimizer, batch: Any, recipe: Recipe
) -> Tensor:
    """Update the weights, and return the loss and the gradient norm without synchronising."""
    batch = tree_map_only(Tensor, hardware.to_device, batch)
    optimiser.zero_grad()
    with hardware.use_mixed_precision(recipe.use_mixed_precision):
        loss = objective(batch)
    loss.backward()
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    gradient_norm = nn.utils.clip_grad_norm_(parameters, recipe.max_gradient_norm)
    optimiser.step()
    return torch.stack([loss.detach().float().squeeze(), gradient_norm.float()])


def _check_metrics(metrics: list[list[float]], state: _TrainingState) -> None:
    hint = "Train with another `seed`, and check the annotations with `phytoset audit`."
    for loss, gradient_norm in metrics:
        if not math.isfinite(loss + gradient_norm):
            raise TrainingFailedError(
                f"The loss became infinite or NaN by step {state.step}. {hint}"
            )
        is_stalled = loss != 0 and gradient_norm == 0
        state.zero_gradient_steps = state.zero_gradient_steps + 1 if is_stalled else 0
        if state.zero_gradient_steps == MAX_ZERO_GRADIENT_STEPS:
            raise TrainingFailedError(
                f"The model collapsed by step {state.step}: its gradient was zero for "
                f"{MAX_ZERO_GRADIENT_STEPS} steps. {hint}"
            )
        state.losses.append(loss)


def _disable_compilation() -> AbstractContextManager[Any]:
    """Validation has other shapes than training, and each would trigger a recompilation."""
    return (
        torch.compiler.set_stance("force_eager") if get_device().type == "cuda" else nullcontext()
    )


def _validate_model(
    model: nn.Module, compute_val_error: Callable[[Any], float] | None, state: _TrainingState
) -> None:
    point = {"step": state.step, "loss": fmean(state.losses)}
    state.losses.clear()
    if compute_val_error:
        with torch.no_grad(), _disable_compilation():
            # Checkpoints hold built-in floats only, and all ranks must select the same weights.
            error = point["val_error"] = hardware.broadcast_from_rank_zero(
                float(compute_val_error(model.eval()))
            )
        model.train()
        if not math.isfinite(error):
            raise TrainingFailedError(
                f"The validation error is infinite or NaN at step {state.step}."
            )
        if error < state.best_val_error:
            state.best_val_error = error
            state.best_weights = {
                name: tensor.to("cpu", copy=True)
                for name, tensor in get_trainable_state(model).items()
            }
    state.curve.append(point)
    logger.debug("  %s", point)
