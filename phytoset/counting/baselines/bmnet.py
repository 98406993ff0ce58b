"""BMNet+ (Shi et al., 2022): a learned bilinear similarity with contrastive supervision."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phytoset.counting.baselines.backbones import RESNET50, SWAV_RESNET50, ResNet
from phytoset.counting.baselines.base import BaselineCounter
from phytoset.counting.baselines.functional import to_maps, to_tokens
from phytoset.counting.baselines.geometry import get_box_sizes
from phytoset.counting.baselines.layers import (
    DensityHead,
    create_conv,
    create_mlp,
    initialise_convs,
    initialise_linears,
)
from phytoset.counting.baselines.plans import TrainingPlan
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.counting.baselines.targets import render_adaptive_density
from phytoset.training.config import ModelConfig

STRIDE, PADDING_MULTIPLE, MIN_IMAGE_SIZE = 16, 32, 384  # pixels
EXEMPLAR_SIZE, REDUCED_EXEMPLAR_SIZE = 128, 64  # pixels
SIZE_BIN_COUNT, KEY_WIDTH = 20, 32
HEAD_LAYERS = (7, 196), (5, 128), (3, 64), (1, 32)
CONV_STD = 0.01
CONTRASTIVE_LOSS_WEIGHT = 5e-6


class BMNet(BaselineCounter):
    """`image_size` limits the longer side."""

    paper_plan = TrainingPlan(
        image_size=1584,
        epochs=300,
        batch_size=8,
        learning_rate=1e-5,
        weight_decay=5e-4,
        max_gradient_norm=0.1,
    )
    reduced_plan = paper_plan.reduce_for_cpu(image_size=256, width_divisor=4, learning_rate=1e-3)
    paper_weights = SWAV_RESNET50
    fallback_weights = (RESNET50,)
    reduced_deviations = ("frozen backbone", f"exemplars of {REDUCED_EXEMPLAR_SIZE} px")

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        width, trainable_stages = self.plan.scale_width(256), () if self.plan.is_reduced else (2, 3)
        self.backbone = ResNet(self.backbone_source, 50, (3,), trainable_stages)
        (channels,) = self.backbone.channels
        self.neck, self.embed = create_conv(channels, width), nn.Linear(channels, width)
        self.size_codes = nn.Embedding(SIZE_BIN_COUNT, width)
        self.queries, self.keys = nn.Linear(width, KEY_WIDTH), nn.Linear(width, KEY_WIDTH)
        self.values = nn.Linear(width, width)
        self.share, self.smooth = nn.Parameter(torch.zeros(1)), create_conv(width, width, 3)
        self.match_image, self.match_exemplar = nn.Linear(width, width), nn.Linear(width, width)
        self.gate = create_mlp(width, width // 2, width)
        self.head = DensityHead(
            self.plan,
            width + 1,
            HEAD_LAYERS,
            upsample_count=4,
            weight_std=CONV_STD,
            align_corners=not is_revision_1,
        )
        if not self.plan.is_reduced:
            initialise_linears(self, zero_biases=False)
            initialise_convs(self.smooth, CONV_STD)

    def preprocess(self, sample: Sample) -> Sample:
        plan, (shorter_side, longer_side) = self.plan, sorted([sample.width, sample.height])
        sample = sample.crop_exemplars(REDUCED_EXEMPLAR_SIZE if plan.is_reduced else EXEMPLAR_SIZE)
        min_factor = MIN_IMAGE_SIZE * plan.image_scale / shorter_side
        sample = sample.rescale(max(min(1, plan.image_size / longer_side), min_factor))
        width, height = (
            PADDING_MULTIPLE * math.ceil(size / PADDING_MULTIPLE)
            for size in (sample.width, sample.height)
        )
        return sample.crop_centre(width, height)

    def encode(self, images: Tensor) -> Tensor:
        maps: Tensor = self.neck(self.backbone(images)[0])
        return maps

    def forward(self, maps: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the density, and the (images, exemplars, rows, columns) similarity."""
        exemplar_count, rows = batch.boxes.shape[1], maps.shape[2]
        tokens = torch.cat([self._embed_exemplars(batch), to_tokens(maps)], dim=1)
        # The fused attention kernels require a head dimension.
        layers = self.queries, self.keys, self.values
        queries, keys, values = (layer(tokens)[:, None] for layer in layers)
        update = F.scaled_dot_product_attention(queries, keys, values, scale=1)[:, 0]
        tokens = tokens + self.share * update
        maps = self.smooth(to_maps(tokens[:, exemplar_count:], rows)).relu()
        exemplars = self.match_exemplar(tokens[:, :exemplar_count])
        exemplars = exemplars * (1 + self.gate(exemplars).tanh())
        similarity = to_maps(self.match_image(to_tokens(maps)) @ exemplars.mT, rows)
        return self.head(torch.cat([maps, similarity.mean(1, keepdim=True)], dim=1)), similarity

    def compute_loss(self, output: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        density, similarity = output
        density_loss = F.mse_loss(density, render_adaptive_density(batch))
        return density_loss + CONTRASTIVE_LOSS_WEIGHT * _compute_contrastive_loss(similarity, batch)

    def predict_from_features(self, maps: Tensor, batch: Batch) -> Tensor:
        density: Tensor = self(maps, batch)[0]
        return density[0]

    def _embed_exemplars(self, batch: Batch) -> Tensor:
        features = self.backbone(batch.exemplar_crops.flatten(0, 1))[0].mean(dim=(2, 3))
        relative_sizes = (get_box_sizes(batch.boxes) / batch.image_sizes[:, None]).mean(dim=2)
        size_bins = (2 * SIZE_BIN_COUNT * relative_sizes).long().clamp(max=SIZE_BIN_COUNT - 1)
        embeddings: Tensor = self.size_codes(size_bins)
        return torch.add(self.embed(features).view_as(embeddings), embeddings)


def _compute_contrastive_loss(similarity: Tensor, batch: Batch) -> Tensor:
    """Return the InfoNCE loss whose positives are the cells with a point; 0 for an empty image."""
    rows, columns = similarity.shape[2:]
    x, y = (batch.points / STRIDE).long().unbind(2)
    cells = y.clamp(max=rows - 1) * columns + x.clamp(max=columns - 1)
    logits = similarity.logsumexp(dim=1).flatten(1)
    point_counts = torch.zeros_like(logits).scatter_add(1, cells, batch.point_mask.to(logits))
    is_negative = (point_counts == 0) & batch.point_mask.any(dim=1, keepdim=True)
    positive_logits = logits.masked_fill(is_negative, -math.inf)
    return (logits.logsumexp(dim=1) - positive_logits.logsumexp(dim=1)).mean()
