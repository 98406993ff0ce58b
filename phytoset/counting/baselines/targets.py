"""Target density maps, rendered from the points at the network's input resolution."""

import torch
from torch import Tensor

from phytoset.counting.baselines.geometry import get_box_sizes
from phytoset.counting.baselines.samples import Batch

MIN_SIGMA = 0.5  # pixels
ADAPTIVE_SIGMA_FRACTION = 0.25  # of the mean nearest-neighbour distance


def render_density(batch: Batch, sigmas: Tensor) -> Tensor:
    """Return (images, height, width) maps with a Gaussian of mass 1 per point, even at a border.

    Args:
        batch: Provides the points and the size of the maps.
        sigmas: Standard deviations in pixels, of shape (images,) or (images, 2) for `x, y`.
    """
    sigmas = sigmas.clamp(min=MIN_SIGMA).reshape(len(sigmas), -1).expand(-1, 2)

    def compute_profiles(axis: int, length: int) -> Tensor:
        pixel_centres = torch.arange(length, device=sigmas.device) + 0.5
        offsets = (pixel_centres - batch.points[..., axis, None]) / sigmas[:, axis, None, None]
        return (-offsets.square() / 2).softmax(dim=2)

    height, width = batch.images.shape[2:]
    row_profiles = compute_profiles(1, height) * batch.point_mask[..., None]
    return row_profiles.mT @ compute_profiles(0, width)


def render_adaptive_density(batch: Batch) -> Tensor:
    """Return FSC-147's targets, whose sigma follows each image's nearest-neighbour distance."""
    spacings = []
    for index, box_sizes in enumerate(get_box_sizes(batch.boxes)):
        points = batch.get_points(index)
        distances = torch.cdist(points, points).kthvalue(2).values if len(points) > 1 else box_sizes
        spacings.append(distances.mean())
    return render_density(batch, ADAPTIVE_SIGMA_FRACTION * torch.stack(spacings))
