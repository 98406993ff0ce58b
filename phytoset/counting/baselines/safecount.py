"""SAFECount (You et al., 2023): similarity-weighted aggregation of exemplar features."""

import math

import torch
import torch.nn.functional as F
from numpy.random import Generator
from timm.layers.norm import LayerNorm2d
from torch import Tensor, nn
from torchvision.ops import roi_pool
from torchvision.transforms import v2

from phytoset.counting.baselines.augmentations import SampleSource, flip_randomly, transform_pixels
from phytoset.counting.baselines.backbones import RESNET18, ResNet
from phytoset.counting.baselines.base import BaselineCounter
from phytoset.counting.baselines.functional import aggregate_kernels, concatenate_maps, correlate
from phytoset.counting.baselines.layers import (
    LAYER_NORM_EPSILON,
    DensityHead,
    create_conv,
    initialise_convs,
)
from phytoset.counting.baselines.plans import TrainingPlan
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.counting.baselines.targets import render_adaptive_density
from phytoset.training.config import ModelConfig
from phytoset.training.engine import create_step_schedule

KERNEL_SIZE, HEAD_COUNT, BLOCK_COUNT = 3, 8, 4
IMAGE_SCALES, SIZE_MULTIPLE = (1, 0.8, 1.2), 16
HEAD_LAYERS = (5, 128), (3, 64), (1, 32)
CONV_STD, REVISION_1_EPSILON = 1e-3, 1e-6
LOSS_WEIGHT = 250
COLOUR_JITTER = v2.RandomApply([v2.ColorJitter(0.2, 0.2, 0.2, 0.2)])
GAMMA_RANGE, GAMMA_PROBABILITY = (0.8, 1.25), 0.5


class _EnhancementBlock(nn.Module):
    """Adds each exemplar kernel to the maps, weighted by its normalised similarity."""

    def __init__(self, width: int, hidden_width: int, epsilon: float) -> None:
        super().__init__()
        self.project, self.merge = create_conv(width, width), create_conv(width, width)
        self.norm, self.after_stamps, self.after_feed = (
            LayerNorm2d(width, epsilon) for _ in range(3)
        )
        self.feed = nn.Sequential(
            create_conv(width, hidden_width, 3), nn.LeakyReLU(), create_conv(hidden_width, width, 3)
        )

    def forward(self, maps: Tensor, kernels: Tensor) -> Tensor:
        values = self.project(kernels.flatten(0, 1))
        keys = self.norm(values).reshape(kernels.shape)
        scores = correlate(self.norm(self.project(maps)), keys, HEAD_COUNT).float()
        scores = scores / math.sqrt(values[0].numel())
        spatial_weights = (scores - scores.amax(dim=(3, 4), keepdim=True)).exp()
        weights = spatial_weights * scores.softmax(dim=1)
        aggregated = aggregate_kernels(weights, values.reshape(kernels.shape))
        maps = self.after_stamps(maps + self.merge(aggregated))
        enhanced: Tensor = self.after_feed(maps + self.feed(maps))
        return enhanced


class SafeCount(BaselineCounter):
    """Images are stretched to a square of `image_size`."""

    paper_plan = TrainingPlan(
        image_size=512,
        epochs=200,
        batch_size=8,
        learning_rate=2e-5,
        schedule=create_step_schedule(0.4, 0.8, factor=0.25),
    )
    reduced_plan = paper_plan.reduce_for_cpu(image_size=192, width_divisor=8, learning_rate=5e-4)
    paper_weights = RESNET18
    compiled_modules = (_EnhancementBlock,)

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        width, hidden_width = self.plan.scale_width(256), self.plan.scale_width(1024)
        epsilon = REVISION_1_EPSILON if is_revision_1 else LAYER_NORM_EPSILON
        self.backbone = ResNet(self.backbone_source, 18, stages=(1, 2, 3))
        self.neck = create_conv(sum(self.backbone.channels), width)
        self.blocks = nn.ModuleList(
            _EnhancementBlock(width, hidden_width, epsilon) for _ in range(BLOCK_COUNT)
        )
        self.head = DensityHead(
            self.plan,
            width,
            HEAD_LAYERS,
            upsample_count=2,
            activation=nn.LeakyReLU,
            weight_std=CONV_STD,
            align_corners=not is_revision_1,
        )
        initialise_convs(nn.ModuleList([self.neck, self.blocks]), CONV_STD)

    def preprocess(self, sample: Sample) -> Sample:
        return sample.resize(self.plan.image_size, self.plan.image_size)

    def augment(self, sample: Sample, rng: Generator, draw_sample: SampleSource) -> Sample:
        gamma = rng.uniform(*GAMMA_RANGE) if rng.random() < GAMMA_PROBABILITY else 1
        sample = transform_pixels(
            self.preprocess(sample), lambda image: COLOUR_JITTER(image).clamp(min=0) ** gamma
        )
        return flip_randomly(sample, rng)

    def encode(self, images: Tensor) -> list[Tensor]:
        """Return the feature maps at each of `IMAGE_SCALES`."""
        pyramid = []
        for scale in IMAGE_SCALES:
            size = int(self.plan.image_size * scale) // SIZE_MULTIPLE * SIZE_MULTIPLE
            stages = self.backbone(F.interpolate(images, size, mode="bilinear"))
            pyramid.append(self.neck(concatenate_maps(stages)))
        return pyramid

    def forward(self, pyramid: list[Tensor], batch: Batch) -> Tensor:
        relative_boxes, maps = batch.boxes / self.plan.image_size, pyramid[0]
        for block in self.blocks:
            kernels = torch.cat([_pool_kernels(level, relative_boxes) for level in pyramid], dim=1)
            maps = block(maps, kernels)
            pyramid = [maps]
        density: Tensor = self.head(maps)
        return density

    def compute_loss(self, density: Tensor, batch: Batch) -> Tensor:
        return LOSS_WEIGHT * F.mse_loss(density, render_adaptive_density(batch))


def _pool_kernels(maps: Tensor, relative_boxes: Tensor) -> Tensor:
    """Max-pool the cells of each box, given as fractions of the square `maps`, to a kernel."""
    size = maps.shape[2]
    first_cells = (relative_boxes[..., :2] * size).floor().clamp(0, size - 1)
    last_cells = (relative_boxes[..., 2:] * size).ceil().clamp(max=size - 1).maximum(first_cells)
    regions = list(torch.cat([first_cells, last_cells], dim=2))
    kernels = roi_pool(maps.float(), regions, KERNEL_SIZE)
    return torch.unflatten(kernels, 0, relative_boxes.shape[:2])
