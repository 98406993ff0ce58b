"""What CounTR and CACViT share: the head, the loss, and sliding-window inference."""

from itertools import product
from typing import ClassVar

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from phytoset.counting.baselines.base import BaselineCounter, ExemplarSets
from phytoset.counting.baselines.geometry import get_box_sizes, slice_boxes
from phytoset.counting.baselines.layers import DensityHead
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.counting.baselines.targets import render_density
from phytoset.counting.baselines.vit import EXEMPLAR_SIZE, MAE, PATCH_SIZE, VIT_TINY
from phytoset.training.hardware import to_device

DENSITY_SCALE = 60
LOSS_PIXEL_FRACTION = 0.8  # one random mask is shared by all images of a batch
WINDOW_STRIDE_DIVISOR = 3
SMALL_EXEMPLAR_SIZE, ZOOM_FACTOR = 10, 3  # the size is in pixels, at the published input size
MAX_EXEMPLAR_MASS = 1.8  # above it, the switch `normalise` rescales the density


class SlidingWindowCounter(BaselineCounter):
    """Images are resized to height `image_size`, and processed in square windows.

    Attributes:
        max_zoom_ratio: A zoomed count is discarded if it exceeds this multiple of the plain one.
    """

    paper_weights = MAE
    fallback_weights = (VIT_TINY,)
    expensive_switches = ("zoom",)
    compiled_modules = (Block, DensityHead)
    max_zoom_ratio: ClassVar[float | None] = None
    head: DensityHead

    def create_head(self, channels: int) -> DensityHead:
        """Return the density head for maps with `channels` channels."""
        return DensityHead(
            self.plan,
            channels,
            [(3, 256)] * 4,
            upsample_count=3,
            output_activation=nn.Identity,
            norm_groups=8,
            density_scale=DENSITY_SCALE,
        )

    def regress_density(self, maps: Tensor) -> Tensor:
        """Return the density at the input resolution, from `maps` at stride 16."""
        return F.interpolate(self.head(maps)[:, None], scale_factor=2, mode="bilinear")[:, 0]

    def preprocess(self, sample: Sample) -> Sample:
        factor = self.plan.image_size / sample.height
        sample = sample.crop_exemplars(EXEMPLAR_SIZE).rescale(factor, multiple=PATCH_SIZE)
        return sample.crop(0, 0, max(sample.width, sample.height), sample.height)

    def compute_loss(self, density: Tensor, batch: Batch) -> Tensor:
        errors = DENSITY_SCALE * (density - render_density(batch, density.new_ones(len(density))))
        mask = to_device(torch.rand(density.shape[1:]) < LOSS_PIXEL_FRACTION)
        return (errors.square() * mask).mean()

    def predict_sample(self, sample: Sample, exemplar_sets: ExemplarSets) -> list[Tensor]:
        densities = self._predict_windows(sample, exemplar_sets)
        max_size = SMALL_EXEMPLAR_SIZE * self.plan.image_scale
        is_small = (get_box_sizes(sample.boxes) < max_size).all(dim=1)
        set_indices = [index for index, ids in enumerate(exemplar_sets) if is_small[ids].any()]
        if "zoom" in self.switches and set_indices:
            zoomed = self._predict_zoomed(sample, [exemplar_sets[index] for index in set_indices])
            for index, density in zip(set_indices, zoomed, strict=True):
                ratio = self.max_zoom_ratio
                if ratio is None or density.sum() <= ratio * densities[index].sum():
                    densities[index] = density
        if "normalise" not in self.switches:
            return densities
        return [
            _normalise_density(density, sample.boxes[indices])
            for density, indices in zip(densities, exemplar_sets, strict=True)
        ]

    def _predict_windows(self, sample: Sample, exemplar_sets: ExemplarSets) -> list[Tensor]:
        size, covered_width = sample.height, 0
        densities = torch.zeros(len(exemplar_sets), size, sample.width)
        last_left = sample.width - size
        for left in [*range(0, last_left, size // WINDOW_STRIDE_DIVISOR), last_left]:
            window = sample.crop(left, 0, size, size)
            update = torch.stack(super().predict_sample(window, exemplar_sets))
            overlap = covered_width - left
            update[..., :overlap] = (update[..., :overlap] + densities[..., left:covered_width]) / 2
            densities[..., left : left + size], covered_width = update, left + size
        return list(densities)

    def _predict_zoomed(self, sample: Sample, exemplar_sets: ExemplarSets) -> list[Tensor]:
        zoomed, width, height = sample.rescale(ZOOM_FACTOR), sample.width, sample.height
        densities = torch.zeros(len(exemplar_sets), zoomed.height, zoomed.width)
        for top, left in product(range(0, zoomed.height, height), range(0, zoomed.width, width)):
            tiles = self._predict_windows(zoomed.crop(left, top, width, height), exemplar_sets)
            densities[:, top : top + height, left : left + width] = torch.stack(tiles)
        return list(F.avg_pool2d(densities, ZOOM_FACTOR, divisor_override=1))


def _normalise_density(density: Tensor, boxes: Tensor) -> Tensor:
    exemplar_mass = torch.stack([region.sum() for region in slice_boxes(density, boxes)]).mean()
    return density / exemplar_mass if exemplar_mass > MAX_EXEMPLAR_MASS else density
