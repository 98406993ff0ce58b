"""FamNet (Ranjan et al., 2021): density regression from correlations of frozen features."""

import math
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from phytoset.counting.baselines.backbones import RESNET50, ResNet
from phytoset.counting.baselines.base import BaselineCounter
from phytoset.counting.baselines.functional import concatenate_maps, correlate
from phytoset.counting.baselines.geometry import slice_boxes
from phytoset.counting.baselines.layers import DensityHead
from phytoset.counting.baselines.plans import TrainingPlan
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.counting.baselines.targets import render_adaptive_density
from phytoset.training.config import ModelConfig
from phytoset.training.hardware import use_mixed_precision

STRIDES, KERNEL_SCALES = (8, 16), (1, 0.9, 1.1)
HEAD_LAYERS = (7, 196), (5, 128), (3, 64), (1, 32)
ADAPTATION_STEPS, ADAPTATION_LEARNING_RATE = 100, 1e-7
MIN_COUNT_LOSS_WEIGHT, PERTURBATION_LOSS_WEIGHT = 1e-9, 1e-4
PERTURBATION_SIGMA = 8  # pixels


class FamNet(BaselineCounter):
    """`image_size` limits the longer side. A batch holds one image."""

    paper_plan = TrainingPlan(image_size=1584, epochs=1500, batch_size=1, learning_rate=1e-5)
    reduced_plan = paper_plan.reduce_for_cpu(image_size=320, width_divisor=6, learning_rate=2e-3)
    paper_weights = RESNET50
    reduced_deviations = ("correlations standardised",)
    expensive_switches = ("adapt",)
    checkpoint_has_backbone = False

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        self.backbone = ResNet(self.backbone_source, 50, stages=(2, 3))
        channels = len(STRIDES) * len(KERNEL_SCALES)
        self.head = DensityHead(
            self.plan, channels, HEAD_LAYERS, upsample_count=3, weight_std=1e-3, align_corners=True
        )

    def preprocess(self, sample: Sample) -> Sample:
        return sample.limit_size(self.plan.image_size, multiple=STRIDES[0])

    def encode(self, images: Tensor) -> list[Tensor]:
        return list(self.backbone(images))

    def forward(self, stages: list[Tensor], batch: Batch) -> Tensor:
        return _regress_density(self.head, self._correlate_exemplars(stages, batch))

    def compute_loss(self, density: Tensor, batch: Batch) -> Tensor:
        return F.mse_loss(density, render_adaptive_density(batch))

    def predict_from_features(self, stages: list[Tensor], batch: Batch) -> Tensor:
        if "adapt" not in self.switches:
            return super().predict_from_features(stages, batch)
        head, responses = deepcopy(self.head), self._correlate_exemplars(stages, batch)
        boxes = torch.from_numpy(batch.host_boxes[0])
        optimiser = torch.optim.Adam(head.parameters(), ADAPTATION_LEARNING_RATE)
        with use_mixed_precision(False):  # bfloat16 cannot represent such small updates
            for _ in range(ADAPTATION_STEPS):
                with torch.enable_grad():
                    crops = slice_boxes(_regress_density(head, responses)[0], boxes)
                    optimiser.zero_grad()
                    torch.autograd.backward([_compute_adaptation_loss(crop) for crop in crops])
                optimiser.step()
            return _regress_density(head, responses)[0]

    def _correlate_exemplars(self, stages: list[Tensor], batch: Batch) -> Tensor:
        """Return correlation maps at stride 8, of shape (exemplars, 6, rows, columns)."""
        boxes, stage_responses = torch.from_numpy(batch.host_boxes[0]), []
        for maps, stride in zip(stages, STRIDES, strict=True):
            crops = slice_boxes(maps, boxes / stride, end_padding=1)
            size = [max(crop.shape[axis] for crop in crops) for axis in (2, 3)]
            kernels = torch.cat([F.interpolate(crop, size, mode="bilinear") for crop in crops])
            responses = []
            for scale in KERNEL_SCALES:
                scaled_size = [math.ceil(length * scale) for length in size]
                scaled_kernels = F.interpolate(kernels, scaled_size, mode="bilinear")
                responses.append(correlate(maps, scaled_kernels[None], groups=1)[0])
            stage_responses.append(torch.cat(responses, dim=1))
        correlations = concatenate_maps(stage_responses).float()
        return F.instance_norm(correlations) if self.plan.is_reduced else correlations


def _regress_density(head: nn.Module, responses: Tensor) -> Tensor:
    return torch.mean(head(responses), dim=0, keepdim=True)


def _compute_adaptation_loss(density: Tensor) -> Tensor:
    """Penalise the `density` in an exemplar box if its sum is below 1 or it is not Gaussian."""
    row_profile, column_profile = (
        torch.signal.windows.gaussian(length, std=PERTURBATION_SIGMA, device=density.device)
        for length in density.shape
    )
    gaussian = torch.outer(row_profile / row_profile.sum(), column_profile / column_profile.sum())
    min_count_loss = (1 - density.sum()).relu().square()
    perturbation_loss = F.mse_loss(density, gaussian)
    return MIN_COUNT_LOSS_WEIGHT * min_count_loss + PERTURBATION_LOSS_WEIGHT * perturbation_loss
