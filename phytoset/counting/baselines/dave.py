"""DAVE (Pelhan et al., 2024): detects boxes at LOCA's peaks, and rejects outlier clusters."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn
from torchvision.ops import box_iou, clip_boxes_to_image, nms, roi_align

from phytoset.counting.baselines.base import ExemplarSets, TrainingPhase
from phytoset.counting.baselines.functional import correlate, interpolate_at_points
from phytoset.counting.baselines.geometry import (
    compute_giou_loss,
    get_box_centres,
    get_box_sizes,
    slice_boxes,
)
from phytoset.counting.baselines.layers import create_conv, initialise_convs
from phytoset.counting.baselines.loca import KERNEL_SIZE, STRIDE, Loca, LocaFeatures
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.training.config import ModelConfig
from phytoset.training.engine import create_step_schedule
from phytoset.training.hardware import to_device

MIN_EXEMPLAR_SIZE, MAX_EXEMPLAR_SIZE = 11, 50  # pixels, at the published input size
MAX_UPSCALE_FACTOR = 1.9
PEAK_THRESHOLD_FRACTION, MAX_PEAK_THRESHOLD = 1 / 3, 0.008  # of the maximum; density per pixel
NMS_IOU, EXEMPLAR_MATCH_IOU = 0.55, 0.6
MAX_VERIFIED_BOXES, MIN_EIGENGAP = 500, 0.132
AUXILIARY_STEP_FRACTION = 0.1


class Dave(Loca):
    """LOCA with a box head and a verifier, which are trained after it, in turn."""

    deviations = ("box head supervised at the exemplar centres",)
    reduced_deviations = (*Loca.reduced_deviations, "box head at stride 8")

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        channels = sum(self.backbone.channels)
        width, hidden_width = self.plan.scale_width(256), self.plan.scale_width(448)
        self.is_full_resolution = not (self.plan.is_reduced or is_revision_1)
        self.boxes, self.uses_softmax_merge = (
            _BoxHead(channels, width, self.is_full_resolution),
            True,
        )
        self.verifier = nn.Sequential(
            nn.ZeroPad2d(1),
            create_conv(channels, hidden_width, bias=not self.is_full_resolution),
            *(nn.BatchNorm2d(hidden_width), nn.ReLU()),
            *(create_conv(hidden_width, width), nn.Flatten()),
        )

    def iterate_phases(self) -> Iterator[TrainingPhase]:
        self.uses_softmax_merge = False
        yield from super().iterate_phases()
        self.uses_softmax_merge = True
        # The batch sizes are the totals over the authors' two GPUs.
        schedule = create_step_schedule(0.2, 0.4, 0.6, 0.8, factor=0.25)
        plan = self.plan.derive_auxiliary_plan(
            AUXILIARY_STEP_FRACTION, epochs=50, batch_size=4, weight_decay=1e-3, schedule=schedule
        )
        yield TrainingPhase("boxes", plan, [self.boxes], self.augment, self._compute_box_loss)
        plan = self.plan.derive_auxiliary_plan(
            AUXILIARY_STEP_FRACTION, epochs=50, batch_size=64, learning_rate=1e-5, weight_decay=0.01
        )
        yield TrainingPhase(
            "verifier", plan, [self.verifier], self.skip_augmentation, self._compute_verifier_loss
        )

    def match_prototypes(self, encoded: Tensor, kernels: Tensor) -> Tensor:
        if not self.uses_softmax_merge:
            return super().match_prototypes(encoded, kernels)
        responses = correlate(encoded, kernels, groups=encoded.shape[1])
        return (responses * responses.softmax(dim=1)).sum(dim=1)

    def predict_sample(self, sample: Sample, exemplar_sets: ExemplarSets) -> list[Tensor]:
        if "rescale" not in self.switches:
            return super().predict_sample(sample, exemplar_sets)
        densities = []
        for indices in exemplar_sets:
            size = get_box_sizes(sample.boxes[indices]).mean(dim=0) / self.plan.image_scale
            factors = (MAX_EXEMPLAR_SIZE / size).clamp(max=1)
            if factors.min() == 1:
                factors = (MIN_EXEMPLAR_SIZE / size).clamp(1, MAX_UPSCALE_FACTOR)
            width, height = (factors * self.plan.image_size).tolist()
            scaled = sample.resize(width, height, STRIDE)
            padded_size = max(scaled.width, sample.width), max(scaled.height, sample.height)
            (density,) = super().predict_sample(scaled.crop(0, 0, *padded_size), [indices])
            densities.append(density[: scaled.height, : scaled.width])
        return densities

    def predict_from_features(self, features: LocaFeatures, batch: Batch) -> Tensor:
        density, exemplars = super().predict_from_features(features, batch), batch.boxes[0]
        if "verify" not in self.switches:
            return density
        boxes = self.detect_boxes(density, features, batch)
        if not 0 < len(boxes) <= MAX_VERIFIED_BOXES:
            return density
        embeddings = self.embed_boxes(features.backbone, [torch.cat([exemplars, boxes])])
        affinity = (embeddings @ embeddings.T).float().relu().cpu()
        labels = to_device(cluster_spectrally(affinity))
        exemplar_labels, box_labels = labels.tensor_split([len(exemplars)])
        overlapping_labels = box_labels[box_iou(boxes, exemplars).amax(dim=1) > EXEMPLAR_MATCH_IOU]
        is_accepted = torch.isin(box_labels, torch.cat([exemplar_labels, overlapping_labels]))
        if is_accepted.all():
            return density
        mask = torch.zeros_like(density)
        for region in self._slice_detections(mask, boxes[is_accepted]):
            region.fill_(1)
        return density * mask

    def detect_boxes(self, density: Tensor, features: LocaFeatures, batch: Batch) -> Tensor:
        """Return a box in pixels for each peak of `density`, after non-maximum suppression."""
        max_threshold = MAX_PEAK_THRESHOLD / self.plan.image_scale**2
        threshold = (PEAK_THRESHOLD_FRACTION * density.max()).clamp(0, max_threshold)
        is_peak = (density == F.max_pool2d(density[None], 3, 1, 1)[0]) & (density > threshold)
        boxes = self._regress_boxes(is_peak.nonzero().flip(1)[None] + 0.5, features, batch)[0]
        if self.is_full_resolution:
            boxes = clip_boxes_to_image(boxes, [size - 1 for size in density.shape])
        masses = [region.sum() for region in self._slice_detections(density.cpu(), boxes)]
        return boxes[nms(boxes, 1 - (to_device(torch.tensor(masses)) - 1).abs(), NMS_IOU)]

    def embed_boxes(self, maps: Tensor, boxes: list[Tensor]) -> Tensor:
        """Return the verifier's unit embedding of each image's `boxes` on the backbone `maps`."""
        pooled = roi_align(maps.float(), boxes, KERNEL_SIZE, 1 / STRIDE, aligned=True)
        return F.normalize(self.verifier(pooled).float())

    def _slice_detections(self, grid: Tensor, boxes: Tensor) -> list[Tensor]:
        return slice_boxes(grid, boxes.floor() if self.is_full_resolution else boxes)

    def _regress_boxes(self, points: Tensor, features: LocaFeatures, batch: Batch) -> Tensor:
        distance_maps = self.boxes(features.backbone, self.compute_final_response(features, batch))
        distances = interpolate_at_points(distance_maps, points / batch.image_sizes[:, None])
        origins = points - 0.5 if self.is_full_resolution else points  # the pixel's index
        return torch.cat([origins - distances[..., :2], origins + distances[..., 2:]], dim=2)

    def _compute_box_loss(self, batch: Batch) -> Tensor:
        boxes = self._regress_boxes(get_box_centres(batch.boxes), self.encode(batch.images), batch)
        return compute_giou_loss(boxes.flatten(0, 1), batch.boxes.flatten(0, 1))

    def _compute_verifier_loss(self, batch: Batch) -> Tensor:
        """Return the cosine embedding loss of the exemplars within and between adjacent images."""
        embeddings = self.embed_boxes(self.extract_backbone_maps(batch.images), list(batch.boxes))
        embeddings, categories = embeddings.view(*batch.boxes.shape[:2], -1), batch.categories
        matches = [category == categories[index - 1] for index, category in enumerate(categories)]
        is_same_category = to_device(torch.tensor(matches))[:, None, None]
        cosines = embeddings @ embeddings.roll(1, dims=0).mT
        between_image_losses = torch.where(is_same_category, 1 - cosines, cosines.relu())
        return (1 - embeddings @ embeddings.mT + between_image_losses).float().mean() / 2


class _BoxHead(nn.Module):
    """Regresses the distances to an object's left, top, right and bottom edges, in pixels."""

    def __init__(self, channels: int, width: int, is_full_resolution: bool) -> None:
        super().__init__()
        self.is_full_resolution = is_full_resolution
        self.reduce, self.scale = create_conv(channels, width, 3), nn.Parameter(torch.ones(1))
        fusion_conv = create_conv(2 * width, width, 3, bias=not is_full_resolution)
        self.fuse = nn.Sequential(fusion_conv, nn.BatchNorm2d(width), nn.ReLU())
        self.gate = nn.Sequential(
            create_conv(width, width), nn.ReLU(), create_conv(width, width), nn.Sigmoid()
        )
        self.out = nn.Sequential(
            create_conv(width, width, 3),
            nn.GroupNorm(32, width),
            nn.ReLU(),
            create_conv(width, 4, 3),
        )
        if is_full_resolution:
            initialise_convs(self.out, 0.01)

    def forward(self, backbone_maps: Tensor, response: Tensor) -> Tensor:
        if self.is_full_resolution:
            reduced = self._reduce_upsampled(backbone_maps)
            inputs = [F.interpolate(response, scale_factor=STRIDE).to(reduced.dtype), reduced]
        else:
            inputs = [self.reduce(backbone_maps), response]
        maps = self.fuse(torch.cat(inputs, dim=1).contiguous(memory_format=torch.channels_last))
        maps = maps * (1 + self.gate(maps.mean(dim=(2, 3), keepdim=True)))
        distances = torch.exp(self.scale * self.out(maps).float())
        return distances if self.is_full_resolution else STRIDE * distances

    def _reduce_upsampled(self, maps: Tensor) -> Tensor:
        """Apply `reduce` to `maps` upsampled 8x by repetition, at a seventh of the cost.

        Within a cell, a 3 x 3 convolution has only three distinct rows and columns: the first,
        the interior and the last. So upsampling 3x gives all the distinct values.
        """
        reduced: Tensor = self.reduce(F.interpolate(maps, scale_factor=3))
        for axis in (2, 3):
            pixels = torch.arange(STRIDE * maps.shape[axis], device=maps.device)
            offsets = pixels % STRIDE
            indices = 3 * (pixels // STRIDE) + (offsets > 0) + (offsets == STRIDE - 1)
            reduced = reduced.index_select(axis, indices)
        return reduced


def cluster_spectrally(affinity: Tensor) -> Tensor:
    """Return a cluster label for each row of the symmetric, non-negative `affinity` matrix.

    The later of the two largest eigengaps of the normalised Laplacian sets the cluster count.
    """
    scales = affinity.sum(dim=1).clamp(min=1e-6).rsqrt()
    laplacian = torch.eye(len(affinity)) - scales * affinity * scales[:, None]
    eigenvalues, eigenvectors = torch.linalg.eigh(laplacian)
    gaps, gap_indices = eigenvalues.diff().topk(min(2, len(eigenvalues) - 1))
    cluster_count = max(gap_indices[gaps > MIN_EIGENGAP].tolist(), default=0) + 1
    if cluster_count == 1:
        return torch.zeros(len(affinity), dtype=torch.long)
    embeddings = F.normalize(eigenvectors[:, :cluster_count]).numpy()
    _, labels = kmeans2(embeddings, cluster_count, minit="++", rng=np.random.default_rng(0))
    return torch.from_numpy(labels)
