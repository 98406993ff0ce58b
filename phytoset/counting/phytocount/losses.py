"""The head's training targets and loss. Positions and sizes are in tokens."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from phytoset.counting.phytocount.head import CELLS_PER_TOKEN, HeadOutput

SIGMAS_PER_OBJECT, MIN_SIGMA_CELLS = 6, 0.7  # of an object's Gaussian
REGION_RADIUS = 3.6  # standard deviations
BLOCK_CELLS = 8  # the side of the overlapping blocks whose counts are compared
# Relative to the absolute error of each region's mass.
BLOCK_WEIGHT, TOTAL_WEIGHT, CENTRE_WEIGHT, DENSITY_WEIGHT = 0.04, 0.075, 1.5, 1.5
MIN_EXEMPLAR_AREA = 4  # square tokens
COUNT_OFFSET = 3  # added to the count that the loss is relative to


class HeadTargets(NamedTuple):
    """Fields shaped batch x rows x columns, in cells."""

    density: Tensor
    centres: Tensor  # 1 at each object's centre
    regions: Tensor  # 1 plus the index of the nearest object, or 0 where none is near
    weights: Tensor  # 0 where the output is ignored


def compute_targets(
    points: Tensor, sizes: Tensor, mask: Tensor, grid: tuple[int, int], window: tuple[slice, slice]
) -> HeadTargets:
    """Return the targets for padded lists of objects.

    Args:
        points: Batch x object x (x, y), with at least one row per image.
        sizes: Batch x object: the side that sets the width of each Gaussian.
        mask: Batch x object; false for padding.
        grid: Rows and columns of the image, inside which each object has a mass of 1.
        window: The ranges of rows and columns, in cells, to return.
    """
    sigma = (sizes * CELLS_PER_TOKEN / SIGMAS_PER_OBJECT).clamp(min=MIN_SIGMA_CELLS)[..., None]
    masses, log_heights = [], []
    for length, coordinates, cells in zip(grid, points.unbind(-1)[::-1], window, strict=True):
        positions = torch.arange(length * CELLS_PER_TOKEN, device=points.device) + 0.5
        exponents = -(((positions - coordinates[..., None] * CELLS_PER_TOKEN) / sigma) ** 2) / 2
        masses.append(exponents.softmax(dim=-1)[..., cells])
        log_heights.append((exponents - exponents.amax(dim=-1, keepdim=True))[..., cells])
    density = (masses[0] * mask[..., None]).mT @ masses[1]
    y_log_heights = log_heights[0].where(mask[..., None], -torch.inf)
    log_height, nearest = (y_log_heights[..., None] + log_heights[1][:, :, None]).max(dim=1)
    is_near = log_height > -(REGION_RADIUS**2) / 2
    centres, regions = log_height.exp() * is_near, (nearest + 1) * is_near
    return HeadTargets(density, centres, regions, torch.ones_like(density))


def compute_head_loss(
    output: HeadOutput, targets: HeadTargets, exemplar_side: Tensor, typical_count: Tensor
) -> Tensor:
    """Return each image's loss, relative to its `typical_count` of objects.

    The main term asks for a mass of 1 in each object's region and none elsewhere. That tolerates
    a slightly displaced centre, and pushes an ambiguous detection to 0 or 1. Region indices must
    be less than the number of cells.
    """
    error = (output.density - targets.density) * targets.weights
    flat_error = error.flatten(1)
    region_errors = torch.zeros_like(flat_error).scatter_add(
        1, targets.regions.flatten(1), flat_error
    )
    stride = BLOCK_CELLS // 2
    block_errors = F.avg_pool2d(error, BLOCK_CELLS, stride, stride, divisor_override=1)
    count_loss = (
        region_errors.abs().sum(dim=1)
        + BLOCK_WEIGHT * block_errors.abs().sum(dim=(1, 2))
        + TOTAL_WEIGHT * flat_error.sum(dim=1).abs()
    )
    centre_loss = _compute_divergence(output.centre_logits, targets.centres, targets.weights)
    proposal_loss = _compute_divergence(
        output.proposal_logits,
        F.max_pool2d(targets.centres, CELLS_PER_TOKEN),
        F.max_pool2d(targets.weights, CELLS_PER_TOKEN),
    )
    area = exemplar_side**2
    density_loss = DENSITY_WEIGHT * area * flat_error.square().sum(dim=1)
    heatmap_loss = (CENTRE_WEIGHT * centre_loss + proposal_loss) / area.clamp(min=MIN_EXEMPLAR_AREA)
    loss: Tensor = (count_loss + density_loss + heatmap_loss) / (typical_count + COUNT_OFFSET)
    return loss


def _compute_divergence(logits: Tensor, expected: Tensor, weights: Tensor) -> Tensor:
    cross_entropy = F.binary_cross_entropy_with_logits(logits, expected, reduction="none")
    entropy = -torch.xlogy(expected, expected) - torch.xlogy(1 - expected, 1 - expected)
    return ((cross_entropy - entropy) * weights).sum(dim=(1, 2))
