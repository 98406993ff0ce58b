"""The network size and training hyperparameters of a method at each budget."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import nn

from phytoset.training.engine import Recipe, cosine, get_constant_factor

SMOKE_IMAGE_SIZE, SMOKE_STEPS = 128, 3
REDUCED_STEPS, REDUCED_WARM_UP_FRACTION = 3000, 0.05
MIN_STEPS_PER_VALIDATION = 150  # otherwise validation would dominate a short run
LOW_RATE_FACTOR = 0.1
CHANNEL_MULTIPLE = 8
# A per-pixel squared error has tiny gradients, which the default epsilon would damp.
ADAM_EPSILON, REDUCED_ADAM_EPSILON = 1e-8, 1e-14


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """Hyperparameters of one training phase. The optimiser is AdamW.

    Attributes:
        image_size: Input size in pixels. Each method states which side it constrains.
        batch_size: Images per step, over all processes.
        schedule: Maps the completed fraction of the steps to a learning rate factor.
        low_rate_modules: Names of the submodules that train at a tenth of `learning_rate`.
        steps: If non-zero, overrides `epochs`.
        width_divisor: Divisor of the channel counts of layers that are not pretrained.
        image_scale: `image_size` relative to the published size.
        is_reduced: Whether this is a plan for the `cpu` or `smoke` budget.
    """

    image_size: int
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.0
    decay_biases: bool = True
    max_gradient_norm: float = math.inf
    schedule: Callable[[float], float] = get_constant_factor
    betas: tuple[float, float] = (0.9, 0.999)
    low_rate_modules: tuple[str, ...] = ()
    steps: int = 0
    width_divisor: int = 1
    image_scale: float = 1.0
    is_reduced: bool = False

    def reduce_for_cpu(self, *, image_size: int, **overrides: Any) -> Self:
        """Return a short cosine-scheduled plan for `image_size` pixels, with field `overrides`."""
        plan = replace(
            self.resize_input(image_size),
            batch_size=1,
            steps=REDUCED_STEPS,
            schedule=cosine(REDUCED_WARM_UP_FRACTION),
            low_rate_modules=("backbone",),
            is_reduced=True,
        )
        return replace(plan, **overrides)

    def reduce_for_smoke_test(self) -> Self:
        return replace(self.resize_input(SMOKE_IMAGE_SIZE), steps=SMOKE_STEPS)

    def resize_input(self, image_size: int) -> Self:
        """Return this plan for an input of `image_size` pixels."""
        image_scale = self.image_scale * image_size / self.image_size
        return replace(self, image_size=image_size, image_scale=image_scale)

    def derive_auxiliary_plan(self, step_fraction: float, **published_fields: Any) -> Self:
        """Return the plan of a phase before or after the main one.

        Args:
            step_fraction: The phase's length relative to `steps`, if that is set.
            **published_fields: Overrides that apply unless the plan is reduced.
        """
        overrides = {} if self.is_reduced else published_fields
        return replace(self, steps=math.ceil(self.steps * step_fraction), **overrides)

    def scale_width(self, width: int) -> int:
        """Return the channel count of a layer whose published count is `width`."""
        if self.width_divisor == 1:
            return width
        return CHANNEL_MULTIPLE * math.ceil(width / self.width_divisor / CHANNEL_MULTIPLE)

    def create_recipe(self, image_count: int, max_validations: int) -> Recipe:
        """Return the engine's recipe for a training set of `image_count` images."""
        steps = self.steps or math.ceil(self.epochs * image_count / self.batch_size)
        validations = min(max_validations, math.ceil(steps / MIN_STEPS_PER_VALIDATION))
        return Recipe(
            steps,
            self.batch_size,
            self._create_optimiser,
            self.schedule,
            self.max_gradient_norm,
            validations,
        )

    def _create_optimiser(self, model: nn.Module) -> torch.optim.Optimizer:
        groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                has_low_rate = not set(self.low_rate_modules).isdisjoint(name.split("."))
                learning_rate = self.learning_rate * (LOW_RATE_FACTOR if has_low_rate else 1)
                weight_decay = self.weight_decay * (self.decay_biases or parameter.ndim > 1)
                groups[learning_rate, weight_decay].append(parameter)
        return torch.optim.AdamW(
            [
                {"params": parameters, "lr": learning_rate, "weight_decay": weight_decay}
                for (learning_rate, weight_decay), parameters in groups.items()
            ],
            betas=self.betas,
            eps=REDUCED_ADAM_EPSILON if self.is_reduced else ADAM_EPSILON,
            fused=True,
        )
