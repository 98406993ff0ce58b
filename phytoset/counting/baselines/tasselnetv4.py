"""TasselNetV4 (Hu et al., 2025): CACViT's encoder with local counters of overlapping blocks."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import NDArray
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from phytoset.counting.baselines.augmentations import (
    MOSAIC_PROBABILITY,
    SampleSource,
    add_noise,
    create_mosaic,
    crop_randomly,
    flip_randomly,
)
from phytoset.counting.baselines.backbones import normalise_images
from phytoset.counting.baselines.base import BaselineCounter, ExemplarSets
from phytoset.counting.baselines.geometry import get_box_sizes
from phytoset.counting.baselines.layers import create_conv
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.counting.baselines.targets import render_density
from phytoset.counting.baselines.vit import (
    EXEMPLAR_SIZE,
    MAE,
    PATCH_SIZE,
    VIT_TINY,
    ExemplarEmbedding,
    Vit,
    create_mae_plan,
    match_tokens,
)
from phytoset.training.config import ModelConfig
from phytoset.training.hardware import to_device

BLOCK_SIZES = (2, 4, 8)  # in tokens; each has its own counter
TARGET_SIGMA_FRACTION = 1 / 20  # of the mean exemplar size
UPSCALE_PROBABILITY, DISTORTION_PROBABILITY, MIN_MOSAIC_CROP_FRACTION = 0.5, 0.15, 350 / 384


class TasselNet(BaselineCounter):
    """The shorter side is resized to `image_size`, and the image is processed in square tiles."""

    paper_plan = create_mae_plan(epochs=400, batch_size=32, learning_rate=1e-4)
    reduced_plan = paper_plan.reduce_for_cpu(image_size=224, width_divisor=4, learning_rate=5e-4)
    paper_weights = MAE
    fallback_weights = (VIT_TINY,)
    compiled_modules = (Block,)

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        self.backbone = Vit(self.backbone_source)
        self.exemplars = ExemplarEmbedding(self.backbone.width)
        hidden_width, width = self.plan.scale_width(512), self.plan.scale_width(256)
        self.counters = nn.ModuleList(
            nn.Sequential(
                *_create_conv_layers(self.backbone.width + 1, hidden_width, 3),
                *_create_conv_layers(hidden_width, width, 3),
                nn.AvgPool2d(block_size, 1),
                *_create_conv_layers(width, width, 1, bias=not is_revision_1),
                create_conv(width, 1),
            )
            for block_size in BLOCK_SIZES
        )

    def preprocess(self, sample: Sample) -> Sample:
        factor = self.plan.image_size / min(sample.width, sample.height)
        return sample.crop_exemplars(EXEMPLAR_SIZE).rescale(factor, multiple=PATCH_SIZE)

    def augment(self, sample: Sample, rng: Generator, draw_sample: SampleSource) -> Sample:
        size, sample, variate = self.plan.image_size, self.preprocess(sample), rng.random()
        if sample.height > sample.width:
            sample = sample.transpose()
        if rng.random() < UPSCALE_PROBABILITY:
            factor, aspect_factor = rng.uniform(1, 1.5), max(1, rng.uniform(0.8, 1.2))
            sample = sample.resize(sample.width * factor * aspect_factor, sample.height * factor)
        if variate < MOSAIC_PROBABILITY:
            return create_mosaic(sample, size, rng, draw_sample, MIN_MOSAIC_CROP_FRACTION)
        if variate < MOSAIC_PROBABILITY + DISTORTION_PROBABILITY:
            sample = flip_randomly(add_noise(sample), rng)
        return crop_randomly(sample, size, size, rng)

    def encode(self, images: Tensor) -> Tensor:
        images = images if self.uses_fallback_weights else normalise_images(images)
        return self.backbone.embed_patches(images)

    def forward(self, tokens: Tensor, batch: Batch) -> dict[int, Tensor]:
        """Map each block size that an image selects to the block counts of the whole batch."""
        exemplars = self.exemplars.embed_crops(normalise_images(batch.exemplar_crops), batch)
        tokens = torch.cat([tokens, exemplars], dim=1)
        maps = match_tokens(self.backbone.blocks, self.backbone.norm, tokens, batch)
        selected_sizes = _select_block_sizes(batch)
        return {
            block_size: counter(maps)[:, 0]
            for block_size, counter in zip(BLOCK_SIZES, self.counters, strict=True)
            if block_size in selected_sizes
        }

    def compute_loss(self, block_counts: dict[int, Tensor], batch: Batch) -> Tensor:
        sigmas = TARGET_SIGMA_FRACTION * get_box_sizes(batch.boxes).mean(dim=1)
        token_counts = F.avg_pool2d(render_density(batch, sigmas), PATCH_SIZE, divisor_override=1)
        selected_sizes, losses = to_device(torch.from_numpy(_select_block_sizes(batch))), []
        for block_size, predicted in block_counts.items():
            expected = F.avg_pool2d(token_counts, block_size, 1, divisor_override=1)
            image_losses = (predicted - expected).abs().mean(dim=(1, 2))
            losses.append(image_losses * (selected_sizes == block_size))
        return torch.stack(losses).sum()

    def predict_from_features(self, tokens: Tensor, batch: Batch) -> Tensor:
        """Distribute each block's count over its tokens, and average the blocks of each token."""
        ((block_size, counts),) = self(tokens, batch).items()
        padded = F.pad(torch.cat([counts, torch.ones_like(counts)]).float(), [block_size - 1] * 4)
        count_sums, coverage = F.avg_pool2d(padded, block_size, 1)
        return torch.div(count_sums, coverage * block_size**2)

    def predict_sample(self, sample: Sample, exemplar_sets: ExemplarSets) -> list[Tensor]:
        if sample.height > sample.width:
            return [density.T for density in self.predict_sample(sample.transpose(), exemplar_sets)]
        size, tiles = sample.height, []
        for left in range(0, sample.width, size):
            tile = sample.crop(left, 0, size, size)
            tiles.append(torch.stack(super().predict_sample(tile, exemplar_sets)))
        return list(torch.cat(tiles, dim=2)[..., : sample.width // PATCH_SIZE])


def _select_block_sizes(batch: Batch) -> NDArray[np.int64]:
    """Return, for each image, the smallest block size above every exemplar side, or the largest."""
    boxes = batch.host_boxes
    longest_sides = (boxes[..., 2:] - boxes[..., :2]).max(axis=(1, 2)) / PATCH_SIZE
    indices = np.searchsorted(BLOCK_SIZES[:-1], longest_sides, side="right")
    return np.asarray(np.take(BLOCK_SIZES, indices))


def _create_conv_layers(
    in_channels: int, out_channels: int, kernel_size: int, bias: bool = False
) -> list[nn.Module]:
    conv = create_conv(in_channels, out_channels, kernel_size, bias)
    return [conv, nn.GroupNorm(32, out_channels), nn.ReLU()]
