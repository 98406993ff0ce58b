"""SPDCNet (Lin et al., 2022): scale-prior deformable convolutions and a transport loss."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.vgg import cfgs, make_layers
from torchvision.ops import deform_conv2d, roi_align

from phytoset.counting.baselines.backbones import (
    RESNET18,
    ResNet,
    load_pretrained,
    normalise_images,
    read_pretrained,
)
from phytoset.counting.baselines.base import BaselineCounter
from phytoset.counting.baselines.geometry import get_box_sizes
from phytoset.counting.baselines.layers import create_conv, create_mlp, initialise_convs
from phytoset.counting.baselines.plans import TrainingPlan
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.counting.baselines.transport import (
    MARGINAL_LOSS_WEIGHT,
    POINT_MASS,
    compute_transport_loss,
    solve_alternating,
    solve_symmetric,
)
from phytoset.training.config import ModelConfig
from phytoset.training.hardware import use_mixed_precision

STRIDE, SIZE_MULTIPLE, ROI_SIZE = 8, 16, 16
VGG_BLOCK_ENDS = (2, 7, 16, 25)  # indices of the convolutions that become deformable
FSC147_MEAN, FSC147_STD = (0.56347245, 0.50660025, 0.45908741), (0.28393339, 0.2804536, 0.30424776)
REVISION_1_MEAN, REVISION_1_STD = (0.563, 0.507, 0.459), (0.284, 0.280, 0.304)
HEAD_STD, REDUCED_OFFSET_STD, REDUCED_OUTPUT_SHIFT = 0.005, 0.001, 2
EPOCHS, DECAY_PER_EPOCH = 100, 0.95
COST_UNIT = 128  # pixels
# Distances along an axis are divided by 1 to 3, as a sigmoid of the exemplar size in pixels.
SIZE_PRIOR_CENTRE, SIZE_PRIOR_WIDTH = 64, 32


class SpdcNet(BaselineCounter):
    """Images are centred on a 3:2 canvas of height `image_size`."""

    paper_plan = TrainingPlan(
        image_size=384,
        epochs=EPOCHS,
        batch_size=16,
        learning_rate=5e-5,
        weight_decay=0.95,
        decay_biases=False,
        max_gradient_norm=5,
        schedule=lambda progress: DECAY_PER_EPOCH ** math.floor(EPOCHS * progress),
    )
    reduced_plan = paper_plan.reduce_for_cpu(
        image_size=160, width_divisor=4, learning_rate=5e-4, weight_decay=0.05
    )
    paper_weights = "timm/vgg19.tv_in1k"
    fallback_weights = (RESNET18,)  # the backbone that TPC-268's table lists
    reduced_deviations = ("transport at stride 8", "a normalised head")

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        plan = self.plan
        width, hidden_width = plan.scale_width(512), plan.scale_width(256)
        if self.uses_fallback_weights:
            self.backbone: nn.Module = ResNet(self.backbone_source, 18, (2,), trainable_stages=(2,))
            channels, layer_names = 128, ["net.layer2.1.conv2"]
        else:
            self.backbone = _Vgg(self.backbone_source, is_revision_1)
            channels, layer_names = 512, [f"features.{index}" for index in VGG_BLOCK_ENDS]
        self.deformable_layers = []
        for name in layer_names:
            layer = _ScalePriorConv(self.backbone.get_submodule(name), keep_bias=is_revision_1)
            self.backbone.set_submodule(name, layer)
            self.deformable_layers.append(layer)
        self.to_match, self.to_count = create_conv(channels, width), create_conv(channels, width)
        # Without normalisation, the ReLUs die at the reduced plan's learning rate.
        create_norm = partial(nn.GroupNorm, 8) if plan.is_reduced else nn.Identity
        self.head = nn.Sequential(
            *(create_conv(width, hidden_width, 3), create_norm(hidden_width), nn.ReLU()),
            *(create_conv(hidden_width, 256, 3), nn.ReLU()),
            *(nn.PixelShuffle(STRIDE), create_conv(256 // STRIDE**2, 1, 3)),
        )
        if plan.is_reduced:
            for layer in self.deformable_layers:
                initialise_convs(layer.offsets[-1], REDUCED_OFFSET_STD)
        else:
            initialise_convs(self.head, HEAD_STD)

    def preprocess(self, sample: Sample) -> Sample:
        width, height = self.plan.image_size * 3 // 2, self.plan.image_size
        sample = sample.resize(min(sample.width, width), min(sample.height, height), SIZE_MULTIPLE)
        return sample.crop_centre(width, height)

    def encode(self, images: Tensor) -> Tensor:
        """Return `images` unchanged, because the backbone depends on the exemplars."""
        return images

    def forward(self, images: Tensor, batch: Batch) -> Tensor:
        sizes = get_box_sizes(batch.boxes).mean(dim=1)
        for layer in self.deformable_layers:
            layer.exemplar_sizes = sizes if self.is_revision_1 else sizes.flip(1)  # height first
        (maps,) = self.backbone(images)
        matching_maps = self.to_match(maps).float()
        exemplars = roi_align(matching_maps, list(batch.boxes), ROI_SIZE, 1 / STRIDE)
        prototypes = exemplars.mean(dim=(2, 3)).view(*batch.boxes.shape[:2], -1, 1, 1).mean(dim=1)
        similarity = F.cosine_similarity(matching_maps, prototypes, dim=1).relu()
        logits = self.head(self.to_count(maps) * similarity[:, None])[:, 0].float()
        mass = F.softplus(logits - REDUCED_OUTPUT_SHIFT) if self.plan.is_reduced else F.relu(logits)
        return mass / POINT_MASS

    def compute_loss(self, density: Tensor, batch: Batch) -> Tensor:
        cell_size = STRIDE if self.plan.is_reduced else 1
        masses = F.avg_pool2d(density * POINT_MASS, cell_size, divisor_override=1)
        sizes = get_box_sizes(batch.boxes).mean(dim=1)
        size_priors = 1 + 2 * ((sizes - SIZE_PRIOR_CENTRE) / SIZE_PRIOR_WIDTH).sigmoid()
        losses = []
        for index, mass in enumerate(masses):
            if not len(points := batch.get_points(index)):  # each of the three terms is the mean
                losses.append((1 + 2 * MARGINAL_LOSS_WEIGHT) * mass.mean())
                continue
            rows, columns = mass.shape
            x_offsets = self._compute_offsets(points[:, :1], columns, size_priors[index, 0])
            y_offsets = self._compute_offsets(points[:, 1:], rows, size_priors[index, 1])
            cost = torch.hypot(x_offsets[:, None], y_offsets[..., None]).flatten(1)
            if self.plan.is_reduced:
                potentials = solve_alternating(mass.flatten(), cost)
            else:
                diameter = math.hypot(rows - 1, columns - 1)
                potentials = solve_symmetric(mass.flatten(), cost, initial_blur=diameter)
            losses.append(compute_transport_loss(mass.flatten(), cost, potentials))
        return torch.stack(losses).mean()

    def _compute_offsets(self, coordinates: Tensor, cell_count: int, size_prior: Tensor) -> Tensor:
        """Return (points, cells) offsets along one axis, in units of the transport cost."""
        cells = torch.arange(cell_count, device=coordinates.device)
        if self.plan.is_reduced:
            offsets = ((cells + 0.5) * STRIDE - coordinates) / size_prior
        else:  # the authors store the scaled coordinates as integers
            offsets = (cells / size_prior).floor() - (coordinates.floor() / size_prior).floor()
        return offsets / (COST_UNIT * self.plan.image_scale)


class _Vgg(nn.Module):
    """VGG-19 up to stride 8."""

    def __init__(self, source: str | None, is_revision_1: bool) -> None:
        super().__init__()
        self.features = nn.Sequential(*make_layers(cfgs["E"])[: VGG_BLOCK_ENDS[-1] + 2])
        self.mean = REVISION_1_MEAN if is_revision_1 else FSC147_MEAN
        self.std = REVISION_1_STD if is_revision_1 else FSC147_STD
        if source:
            load_pretrained(self, read_pretrained(source), source)

    def forward(self, images: Tensor) -> list[Tensor]:
        images = normalise_images(images, self.mean, self.std)
        return [self.features(images.contiguous(memory_format=torch.channels_last))]


class _ScalePriorConv(nn.Module):
    """A pretrained 3 x 3 convolution, deformed by its input and by `exemplar_sizes`."""

    exemplar_sizes: Tensor  # (images, 2) in pixels, set before each forward pass

    def __init__(self, conv: Any, keep_bias: bool) -> None:
        super().__init__()
        self.plain, self.by_size = conv, create_mlp(2, 64, 32)
        if not keep_bias:
            conv.bias = None
        self.by_input = nn.Sequential(
            create_conv(conv.in_channels, 32, 3), nn.ReLU(), create_conv(32, 32, 3)
        )
        self.offsets = nn.Sequential(create_conv(64, 32, 3), nn.ReLU(), create_conv(32, 18, 3))

    def forward(self, maps: Tensor) -> Tensor:
        local_features = self.by_input(maps)
        size_features = self.by_size(self.exemplar_sizes)[..., None, None].expand_as(local_features)
        offsets = self.offsets(torch.cat([size_features, local_features], dim=1)).float()
        with use_mixed_precision(False):
            weight, bias = self.plain.weight.contiguous(), self.plain.bias
            output: Tensor = deform_conv2d(maps.float(), offsets, weight, bias, padding=(1, 1))
        return output
