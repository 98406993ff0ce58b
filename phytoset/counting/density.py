"""Conversion between points and density maps. Positions and lengths are in cells."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

PEAK_UPSAMPLING_FACTOR = 4


def render_density_map(
    points: NDArray[np.float64], grid: tuple[int, int], sigma: float
) -> torch.Tensor:
    """Return a map of `grid` rows and columns, with a Gaussian of mass 1 at each `x, y`.

    The mass is 1 even where the border cuts the Gaussian.
    """
    centres = torch.from_numpy(points).float()
    y_masses, x_masses = (
        (-(((torch.arange(cells) + 0.5 - centres[:, [axis]]) / sigma) ** 2) / 2).softmax(dim=1)
        for cells, axis in ((grid[0], 1), (grid[1], 0))
    )
    return y_masses.T @ x_masses


def find_density_peaks(density: torch.Tensor, spacing: float) -> NDArray[np.float64]:
    """Return the `x, y` of the highest peaks, `spacing` apart and as many as the map's mass."""
    peak_count = round(float(density.sum()))
    batch = F.interpolate(density[None, None], scale_factor=PEAK_UPSAMPLING_FACTOR, mode="bicubic")
    upsampled = batch[0, 0].numpy()
    radius = max(1, round(spacing * PEAK_UPSAMPLING_FACTOR))
    is_suppressed = np.zeros(upsampled.shape, dtype=bool)
    peaks: list[tuple[int, int]] = []
    for cell in np.argsort(-upsampled, axis=None):
        if len(peaks) == peak_count:
            break
        row, column = divmod(int(cell), upsampled.shape[1])
        if not is_suppressed[row, column]:
            peaks.append((column, row))
            top, left = max(0, row - radius), max(0, column - radius)
            is_suppressed[top : row + radius + 1, left : column + radius + 1] = True
    return np.asarray((np.reshape(peaks, (-1, 2)) + 0.5) / PEAK_UPSAMPLING_FACTOR)
