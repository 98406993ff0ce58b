"""From the head's fields to one point per object, batched on the device."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# The standard deviation that the centre map is smoothed with.
SMOOTHING_PER_SIDE, MIN_SMOOTHING_CELLS = 0.1, 0.3
POINTER_JUMP_COUNT = 5  # each doubles the distance over which a cell finds its peak


class Points(NamedTuple):
    """Detected objects, padded to one count per batch."""

    positions: Tensor  # batch x object x (x, y), in cells
    mask: Tensor  # batch x object; false for padding
    rounding_error: Tensor  # batch: the summed distance of the basins' masses from integers


def extract_points(density: Tensor, centres: Tensor, exemplar_side: float) -> Points:
    """Sum `density` in the basins of the peaks of `centres`, and round each basin's mass.

    Low density over a wide background thus counts as nothing, and a merged group as several.

    Args:
        density: Batch x rows x columns, in objects per cell.
        centres: The same shape: the probability of an object's centre.
        exemplar_side: In cells.
    """
    batch_size, rows, columns = density.shape
    sigma = max(MIN_SMOOTHING_CELLS, SMOOTHING_PER_SIDE * exemplar_side)
    basins, flat_density = _find_basins(_blur_field(centres, sigma)), density.flatten()
    masses = torch.zeros_like(flat_density).index_add_(0, basins, flat_density)
    basin_counts = masses.round()
    rounding_error = (masses - basin_counts).abs().view(batch_size, -1).sum(dim=1)
    counts = basin_counts.view(batch_size, -1).sum(dim=1).long()
    [cells] = basin_counts[basins].nonzero(as_tuple=True)
    mask = torch.arange(max(1, int(counts.max())), device=density.device) < counts[:, None]
    positions = density.new_zeros(*mask.shape, 2)
    if len(cells):
        cell_positions = torch.stack([cells % columns, cells // columns % rows], dim=1) + 0.5
        # Squared, so that a basin's wide, low margin does not displace its points.
        weights = flat_density[cells].square()
        positions[mask] = _split_basins(basins[cells], cell_positions, weights, basin_counts)
    return Points(positions, mask, rounding_error)


def _blur_field(field: Tensor, sigma: float) -> Tensor:
    radius = int(4 * sigma + 0.5)
    offsets = torch.arange(-radius, radius + 1, device=field.device)
    kernel = (-((offsets / sigma) ** 2) / 2).softmax(dim=0)
    for _ in range(2):  # products of windows, since cuDNN convolves at reduced precision
        field = (F.pad(field, (radius, radius)).unfold(2, len(kernel), 1) * kernel).sum(dim=-1).mT
    return field


def _find_basins(field: Tensor) -> Tensor:
    """Return, for each cell of the flattened batch, the index of the peak that it ascends to."""
    _, uphill = F.max_pool2d(field.contiguous(), 3, 1, 1, return_indices=True)
    offsets = torch.arange(len(field), device=field.device) * field[0].numel()
    peaks: Tensor = (uphill + offsets[:, None, None]).flatten()
    for _ in range(POINTER_JUMP_COUNT):
        peaks = peaks[peaks]
    return peaks


def _split_basins(basins: Tensor, positions: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
    """Cut each basin across its longer axis into parts of equal weight; return their centroids.

    `basins`, `positions` and `weights` describe cells, and `counts` is indexed by basin.
    """

    def sum_by_basin(values: Tensor) -> Tensor:
        return values.new_zeros(len(counts), values.shape[1]).index_add_(0, basins, values)

    weights = weights[:, None] / sum_by_basin(weights[:, None])[basins]
    centroids = sum_by_basin(positions * weights)
    offsets = positions - centroids[basins]  # small, so that cumulative sums stay precise
    longer_axis = sum_by_basin(offsets**2 * weights).argmax(dim=1, keepdim=True)[basins]
    order = positions.gather(1, longer_axis)[:, 0].argsort(stable=True)
    order = order[basins[order].argsort(stable=True)]
    masses, offsets = (weights[:, 0] * counts[basins])[order], offsets[order]
    point_basins = torch.repeat_interleave(counts.long())
    # Point k covers the cumulative mass from k to k + 1.
    bounds = torch.arange(len(point_basins) + 1, device=masses.device, dtype=masses.dtype)
    cumulative_masses = masses.cumsum(dim=0)
    cells = torch.searchsorted(cumulative_masses, bounds).clamp(max=len(masses) - 1)
    excess = (cumulative_masses[cells] - bounds)[:, None] * offsets[cells]
    moments = (offsets * masses[:, None]).mT.cumsum(dim=1).mT[cells] - excess
    return centroids[point_basins] + moments.diff(dim=0)
