"""SPDCNet's loss: unbalanced entropic optimal transport from pixels to points."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from phytoset.training.hardware import to_device

POINT_MASS = 128
BLUR = 0.01  # the final entropic regularisation, in units of the cost
REACH = 0.5  # the weight of the marginal constraints, in units of the cost
ANNEALING_FACTOR = 0.75
MARGINAL_LOSS_WEIGHT, ENTROPY_LOSS_WEIGHT = 5, 0.01
LOG_ZERO = -1e5  # replaces the logarithm of an empty pixel's mass

Potentials = tuple[Tensor, Tensor]  # the dual variables of the pixels and of the points


@torch.no_grad()
def solve_symmetric(mass: Tensor, cost: Tensor, initial_blur: float) -> Potentials:
    """Run the authors' solver: averaged simultaneous Sinkhorn updates with an annealed blur.

    Args:
        mass: Shape (pixels,), non-negative.
        cost: Shape (points, pixels).
        initial_blur: The start of the annealing schedule.
    """
    log_blurs = np.arange(math.log(initial_blur), math.log(BLUR), math.log(ANNEALING_FACTOR))
    # The first and the last update replace the potentials, and all others are averaged with them.
    blurs = [initial_blur, initial_blur, *np.exp(log_blurs), BLUR, BLUR]
    step_sizes = [1.0, *[0.5] * (len(blurs) - 2), 1.0]
    update = _get_compiled_update() if cost.is_cuda else _update_potentials
    log_mass, potentials = _log_mass(mass), (torch.zeros_like(mass), cost.new_zeros(len(cost)))
    for step in to_device(torch.tensor([blurs, step_sizes], dtype=cost.dtype)).T.contiguous():
        potentials = update(log_mass, cost, *potentials, step)
    return potentials


@torch.no_grad()
def solve_alternating(mass: Tensor, cost: Tensor) -> Potentials:
    """Run alternating, translation-invariant Sinkhorn updates, which converge in fewer steps.

    `mass` and `cost` are as for `solve_symmetric`, whose residual error biases the total count.
    """
    log_mass, log_point_mass = _log_mass(mass), math.log(POINT_MASS)
    point_potentials = cost.new_zeros(len(cost))
    step_count = math.ceil(math.log(BLUR / max(float(cost.max()), BLUR), ANNEALING_FACTOR))
    for exponent in [*range(step_count, -1, -1), 0]:
        blur = BLUR / ANNEALING_FACTOR**exponent
        pixel_potentials = _soft_minimise(cost.T, point_potentials, log_point_mass, blur)
        point_potentials = _soft_minimise(cost, pixel_potentials, log_mass, blur)
        log_sent = (log_mass - pixel_potentials / REACH).logsumexp(0)
        log_received = (log_point_mass - point_potentials / REACH).logsumexp(0)
        shift = REACH / 2 * (log_sent - log_received)  # equalises the two totals
        pixel_potentials, point_potentials = pixel_potentials + shift, point_potentials - shift
    return pixel_potentials, point_potentials


def compute_transport_loss(mass: Tensor, cost: Tensor, potentials: Potentials) -> Tensor:
    """Return the transport cost, plus penalties on the plan's marginals and its entropy.

    Args:
        mass: Shape (pixels,), the prediction. Means are taken over its non-zero pixels.
        cost: Shape (points, pixels).
        potentials: A solver's result for `mass` and `cost`.
    """
    pixel_potentials, point_potentials = potentials
    is_occupied = mass > 0
    pixel_potentials = pixel_potentials * is_occupied  # they diverge if all pixels are empty
    pixel_count = is_occupied.sum().clamp(min=1)
    # The transport plan is `kernel * mass`. It is never materialised, to save memory.
    log_kernel = (point_potentials[:, None] + pixel_potentials - cost) / BLUR + math.log(POINT_MASS)
    log_kernel = log_kernel.masked_fill_(~is_occupied, LOG_ZERO)
    kernel = log_kernel.exp()
    sent = mass * kernel.sum(dim=0)

    pixel_term = mass @ (-pixel_potentials / REACH).expm1()
    point_term = POINT_MASS * (-point_potentials / REACH).expm1().sum()
    transport_cost = -(REACH + BLUR / 2) * (pixel_term + point_term)
    point_loss = (kernel @ mass - POINT_MASS).abs().mean()
    pixel_loss = (mass - sent.detach()).square().sum() / pixel_count
    log_mass = torch.where(is_occupied, mass, 1).log()
    entropy_sum = mass @ (kernel * log_kernel).sum(dim=0) + sent @ log_mass
    negative_entropy = entropy_sum / (pixel_count * len(cost))
    marginal_loss = MARGINAL_LOSS_WEIGHT * (point_loss + pixel_loss)
    loss = transport_cost + marginal_loss + ENTROPY_LOSS_WEIGHT * negative_entropy
    return torch.where(is_occupied.any(), loss, 0)


def _log_mass(mass: Tensor) -> Tensor:
    return mass.log().clamp(min=LOG_ZERO)


def _soft_minimise(
    cost: Tensor, potentials: Tensor, log_weights: Tensor | float, blur: Tensor | float
) -> Tensor:
    """Return the damped soft minimum of `cost - potentials` over the last dimension."""
    return -blur / (1 + blur / REACH) * (log_weights + (potentials - cost) / blur).logsumexp(1)


def _update_potentials(
    log_mass: Tensor, cost: Tensor, pixel_potentials: Tensor, point_potentials: Tensor, step: Tensor
) -> Potentials:
    blur, step_size = step[0], step[1]
    pixel_targets = _soft_minimise(cost.T, point_potentials, math.log(POINT_MASS), blur)
    point_targets = _soft_minimise(cost, pixel_potentials, log_mass, blur)
    return (
        pixel_potentials.lerp(pixel_targets, step_size),
        point_potentials.lerp(point_targets, step_size),
    )


@cache
def _get_compiled_update() -> Callable[..., Potentials]:
    return torch.compile(_update_potentials, dynamic=True)
