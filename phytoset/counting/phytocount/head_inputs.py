"""The head's input channels for a subset of the exemplars, and their flips."""

from typing import NamedTuple

import torch
from torch import Tensor

from phytoset.counting.phytocount.backbone import BLOCKS
from phytoset.counting.phytocount.similarity import SimilarityMaps

# The isotropic channels come first, then those along x, then those along y. Each directional
# group begins with the channels whose sign a mirror changes.
ISOTROPIC_CHANNEL_COUNT = 7 * len(BLOCKS) + 2
DIRECTIONAL_CHANNEL_COUNT, SIGNED_CHANNEL_COUNT = 3 * len(BLOCKS) + 1, 2 * len(BLOCKS)
MAP_CHANNEL_COUNT = ISOTROPIC_CHANNEL_COUNT + 2 * DIRECTIONAL_CHANNEL_COUNT
PIXEL_CHANNEL_COUNT = 5
MIN_CONTRAST = 8  # grey levels added to the contrast, so that a flat image stays flat
MAX_COLOUR_DISTANCE = 10  # squared, in units of contrast


class HeadInputs(NamedTuple):
    """Tensors shaped batch x channel x rows x columns."""

    maps: Tensor
    keys: Tensor
    pixels: Tensor  # RGB minus the exemplars', colour similarity to them, and brightness


class FlipTransform(NamedTuple):
    """One of the eight symmetries of a rectangle. The transposition is applied last."""

    flip_x: bool = False
    flip_y: bool = False
    transpose: bool = False

    def apply(self, field: Tensor) -> Tensor:
        """Return `field`, whose last axes are rows and columns, transformed."""
        field = self._flip_axes(field)
        return field.mT if self.transpose else field

    def invert(self, field: Tensor) -> Tensor:
        """Return the field that `apply` maps to `field`."""
        return self._flip_axes(field.mT if self.transpose else field)

    def apply_to_inputs(self, inputs: HeadInputs) -> HeadInputs:
        """Return the inputs that the transformed image would give."""
        group_sizes = [ISOTROPIC_CHANNEL_COUNT, *[DIRECTIONAL_CHANNEL_COUNT] * 2]
        isotropic, along_x, along_y = torch.split(inputs.maps.clone(), group_sizes, dim=1)
        along_x[:, :SIGNED_CHANNEL_COUNT] *= -1 if self.flip_x else 1
        along_y[:, :SIGNED_CHANNEL_COUNT] *= -1 if self.flip_y else 1
        directional = [along_y, along_x] if self.transpose else [along_x, along_y]
        maps = torch.cat([isotropic, *directional], dim=1)
        return HeadInputs(*map(self.apply, (maps, inputs.keys, inputs.pixels)))

    def _flip_axes(self, field: Tensor) -> Tensor:
        return field.flip([-1] * self.flip_x + [-2] * self.flip_y)


def compute_exemplar_side(sides: Tensor, mask: Tensor) -> Tensor:
    """Return the geometric mean of `sides` (batch x exemplar x 2) over the exemplars in `mask`."""
    return ((sides.log().mean(dim=2) * mask).sum(dim=1) / mask.sum(dim=1)).exp()


def build_head_inputs(maps: SimilarityMaps, mask: Tensor) -> HeadInputs:
    """Aggregate `maps` over the exemplars that `mask` (batch x exemplar, boolean) selects."""
    exemplar_count = mask.sum(dim=1, keepdim=True)
    weights = mask / exemplar_count
    similarity, texture = maps.similarity.float(), maps.texture.float()
    mean_similarity = (similarity * weights[..., None, None, None, None]).sum(dim=1)
    max_similarity = similarity[:, :, 1].where(mask[..., None, None, None], -torch.inf).amax(dim=1)
    # The exemplars' agreement with each other indicates how much an object may differ from them.
    pair_mask = mask[:, None, :, None] & mask[:, None, None, :]
    pair_count = (exemplar_count * (exemplar_count - 1)).clamp(min=1)
    agreement = ((maps.agreement * pair_mask).sum(dim=(2, 3)) - exemplar_count) / pair_count
    log_sides = maps.sides.log()
    log_sizes = log_sides.mean(dim=2)
    size_range = log_sizes.where(mask, -torch.inf).amax(1) - log_sizes.where(mask, torch.inf).amin(
        1
    )
    mean_log_sides = (log_sides * weights[..., None]).sum(dim=1)
    scalars = [2 * agreement, exemplar_count == 1, size_range[:, None], 2 * mean_log_sides - 1.5]
    planes = torch.cat(scalars, dim=1)[..., None, None].expand(-1, -1, *texture.shape[-2:])
    channels = [
        *(mean_similarity[:, :4].flatten(1, 2), max_similarity, texture[:, 0], planes[:, :-2]),
        *(mean_similarity[:, 4], texture[:, 3], texture[:, 1], planes[:, -2:-1]),
        *(mean_similarity[:, 5], texture[:, 4], texture[:, 2], planes[:, -1:]),
    ]
    pixels = _build_pixel_channels(maps, mask, weights)
    return HeadInputs(torch.cat(channels, dim=1), maps.keys.float(), pixels)


def _build_pixel_channels(maps: SimilarityMaps, mask: Tensor, weights: Tensor) -> Tensor:
    pixels = maps.pixels.float()
    contrast = (maps.contrast + MIN_CONTRAST)[:, None, None, None, None]
    offsets = (pixels[:, None] - maps.colours[..., None, None]) / contrast
    # Most of the brightness difference is discounted, since shading causes it.
    distances = (offsets - 0.7 * offsets.mean(dim=2, keepdim=True)).square_().sum(dim=2)
    min_distance = distances.where(mask[..., None, None], torch.inf).amin(dim=1, keepdim=True)
    channels = [
        (offsets * weights[..., None, None, None]).sum(dim=1),
        2 * (-2 * min_distance.clamp(max=MAX_COLOUR_DISTANCE)).exp() - 1,
        pixels.mean(dim=1, keepdim=True) / 64 - 2,
    ]
    return torch.cat(channels, dim=1)
