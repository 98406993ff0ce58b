"""LOCA (Đukić et al., 2023): exemplar prototypes that are iteratively adapted to the image."""

from dataclasses import replace
from typing import ClassVar, NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torchvision.ops import roi_align
from torchvision.transforms import v2

from phytoset.counting.baselines.augmentations import SampleSource, flip_randomly, transform_pixels
from phytoset.counting.baselines.backbones import RESNET50, SWAV_RESNET50, ResNet
from phytoset.counting.baselines.base import BaselineCounter
from phytoset.counting.baselines.functional import (
    concatenate_maps,
    correlate,
    encode_loca_positions,
    encode_mae_positions,
    to_maps,
    to_tokens,
)
from phytoset.counting.baselines.geometry import get_box_sizes
from phytoset.counting.baselines.layers import (
    Attention,
    DensityHead,
    FeedForward,
    create_conv,
    create_mlp,
)
from phytoset.counting.baselines.plans import TrainingPlan
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.counting.baselines.targets import render_density
from phytoset.training.config import ModelConfig

STRIDE, KERNEL_SIZE, HEAD_COUNT, DROPOUT = 8, 3, 8, 0.1
ENCODER_DEPTH, ADAPTATION_STEPS = 3, 3
HEAD_LAYERS = (3, 128), (3, 64), (3, 32)
TARGET_SIGMA_FRACTION = 1 / 8  # of the mean exemplar size
AUXILIARY_LOSS_WEIGHT = 0.3
COLOUR_JITTER = v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8)
TILING_PROBABILITY = 0.5


class LocaFeatures(NamedTuple):
    backbone: Tensor
    encoded: Tensor


class Loca(BaselineCounter):
    """Images are stretched to a square of `image_size`."""

    paper_plan = TrainingPlan(
        image_size=512,
        epochs=200,
        batch_size=8,  # 4 on each of the authors' two GPUs
        learning_rate=1e-4,
        weight_decay=1e-4,
        max_gradient_norm=0.1,
    )
    reduced_plan = paper_plan.reduce_for_cpu(
        image_size=256, width_divisor=4, learning_rate=1e-3, batch_size=2
    )
    paper_weights = SWAV_RESNET50
    fallback_weights = (RESNET50,)
    reduced_deviations: ClassVar[tuple[str, ...]] = ("no dropout",)

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        plan = self.plan
        width, hidden_width = plan.scale_width(256), plan.scale_width(2048)
        heads, dropout = HEAD_COUNT // plan.width_divisor, 0 if plan.is_reduced else DROPOUT
        layers, steps = range(ENCODER_DEPTH), range(ADAPTATION_STEPS)
        self.encode_positions = encode_mae_positions if is_revision_1 else encode_loca_positions
        self.backbone = ResNet(self.backbone_source, 50, stages=(2, 3, 4))
        self.neck = create_conv(sum(self.backbone.channels), width)
        self.attend = nn.ModuleList(Attention(width, heads, dropout) for _ in layers)
        self.feed = nn.ModuleList(FeedForward(width, hidden_width, dropout) for _ in layers)
        self.norm = nn.LayerNorm(width)
        self.shape = create_mlp(2, 64, width, KERNEL_SIZE**2 * width)
        self.to_exemplars = nn.ModuleList(Attention(width, heads) for _ in steps)
        self.to_image = nn.ModuleList(Attention(width, heads) for _ in steps)
        self.refine = nn.ModuleList(FeedForward(width, hidden_width) for _ in steps)
        self.prototype_norm = nn.LayerNorm(width)
        self.heads = nn.ModuleList(
            DensityHead(
                plan,
                width,
                HEAD_LAYERS,
                upsample_count=3,
                activation=nn.LeakyReLU,
                output_activation=nn.LeakyReLU,
                weight_std=0.01,
                align_corners=not is_revision_1,
            )
            for _ in steps
        )

    def preprocess(self, sample: Sample) -> Sample:
        return sample.resize(self.plan.image_size, self.plan.image_size)

    def augment(self, sample: Sample, rng: Generator, draw_sample: SampleSource) -> Sample:
        size, sample = self.plan.image_size, self.preprocess(sample)
        if rng.random() >= TILING_PROBABILITY:
            return flip_randomly(transform_pixels(sample, COLOUR_JITTER), rng)
        tiles = [flip_randomly(transform_pixels(sample, COLOUR_JITTER), rng) for _ in range(4)]
        rows = [torch.cat([tile.image for tile in row], dim=2) for row in (tiles[:2], tiles[2:])]
        origins = size * torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
        points = [tile.points + origin for tile, origin in zip(tiles, origins, strict=True)]
        tiled = replace(tiles[0], image=torch.cat(rows, dim=1), points=torch.cat(points))
        width, height = rng.integers(size, 2 * size + 1, size=2).tolist()
        return self.preprocess(tiled.crop(0, 0, width, height))

    def extract_backbone_maps(self, images: Tensor) -> Tensor:
        """Return the concatenated backbone stages of `images`, at stride 8."""
        return concatenate_maps(self.backbone(images), align_corners=True)

    def encode(self, images: Tensor) -> LocaFeatures:
        maps = self.extract_backbone_maps(images)
        tokens, (rows, columns) = to_tokens(self.neck(maps)), maps.shape[2:]
        positions = self.encode_positions(rows, columns, tokens.shape[2], tokens.device)
        for attention, feed_forward in zip(self.attend, self.feed, strict=True):
            tokens = feed_forward(attention(tokens, positions=positions))
        return LocaFeatures(maps, to_maps(self.norm(tokens), rows))

    def forward(self, features: LocaFeatures, batch: Batch) -> list[Tensor]:
        """Return a density map for each adaptation step."""
        prototypes = self.adapt_prototypes(features.encoded, batch.boxes)
        return [
            head(self.match_prototypes(features.encoded, kernels))
            for head, kernels in zip(self.heads, prototypes, strict=True)
        ]

    def compute_loss(self, densities: list[Tensor], batch: Batch) -> Tensor:
        sigmas = TARGET_SIGMA_FRACTION * get_box_sizes(batch.boxes).mean(dim=1)
        target = render_density(batch, sigmas)
        *auxiliary_losses, main_loss = ((density - target).square().sum() for density in densities)
        loss = main_loss + AUXILIARY_LOSS_WEIGHT * sum(auxiliary_losses)
        return loss / max(1, sum(batch.point_counts))

    def predict_from_features(self, features: LocaFeatures, batch: Batch) -> Tensor:
        density: Tensor = self.heads[-1](self.compute_final_response(features, batch))
        return density[0]

    def compute_final_response(self, features: LocaFeatures, batch: Batch) -> Tensor:
        """Return the response map of the last adaptation step's prototypes."""
        kernels = self.adapt_prototypes(features.encoded, batch.boxes)[-1]
        return self.match_prototypes(features.encoded, kernels)

    def adapt_prototypes(self, encoded: Tensor, boxes: Tensor) -> list[Tensor]:
        """Return each step's (images, exemplars, channels, 3, 3) kernels, for `boxes` in pixels."""
        (image_count, width, rows, columns), exemplar_count = encoded.shape, boxes.shape[1]
        pooled = roi_align(encoded.float(), list(boxes), KERNEL_SIZE, 1 / STRIDE, aligned=True)
        appearance, image = to_tokens(pooled).reshape(image_count, -1, width), to_tokens(encoded)
        positions = self.encode_positions(KERNEL_SIZE, KERNEL_SIZE, width, encoded.device)
        positions = positions.repeat(exemplar_count, 1)
        image_positions = self.encode_positions(rows, columns, width, encoded.device)
        tokens, prototypes = self.shape(get_box_sizes(boxes)).reshape(appearance.shape), []
        for step in range(ADAPTATION_STEPS):
            tokens = self.to_exemplars[step](tokens, appearance, positions, positions)
            tokens = self.to_image[step](tokens, image, positions, image_positions)
            tokens = self.refine[step](tokens)
            kernels = self.prototype_norm(tokens).unflatten(1, (-1, KERNEL_SIZE, KERNEL_SIZE))
            prototypes.append(kernels.movedim(4, 2))
        return prototypes

    def match_prototypes(self, encoded: Tensor, kernels: Tensor) -> Tensor:
        """Correlate `encoded` depthwise with `kernels`, and take the maximum over the exemplars."""
        return correlate(encoded, kernels, groups=encoded.shape[1]).max(dim=1).values
