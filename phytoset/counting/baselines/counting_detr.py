"""Counting-DETR (Nguyen et al., 2022): a detector that is trained on pseudo-label boxes."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_convert, generalized_box_iou

from phytoset.counting.baselines.backbones import normalise_images
from phytoset.counting.baselines.base import TrainingPhase
from phytoset.counting.baselines.detection import (
    PRIOR_LOGIT,
    DetectionCounter,
    compute_focal_cost,
    compute_focal_loss,
    compute_l1_distances,
    create_detections,
    find_model_directory,
    import_transformers,
    load_transformers_model,
    match_queries,
)
from phytoset.counting.baselines.functional import interpolate_at_points, to_tokens
from phytoset.counting.baselines.geometry import compute_giou_loss, get_box_centres, get_box_sizes
from phytoset.counting.baselines.layers import create_conv, create_mlp
from phytoset.counting.baselines.plans import TrainingPlan
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.training.config import ModelConfig
from phytoset.training.engine import create_step_schedule
from phytoset.training.hardware import use_mixed_precision

WIDTH, BACKBONE_CHANNELS, STRIDE, SIZE_MULTIPLE = 256, 2048, 16, 32
ANCHOR_ROWS, REDUCED_ANCHOR_ROWS = 24, 16
INITIAL_SIZE_LOGIT = -2.0
CLASS_WEIGHT, L1_WEIGHT, GIOU_WEIGHT, UNCERTAINTY_WEIGHT = 2, 5, 2, 2
SIZE_GIOU_WEIGHT, SIZE_STEP_FRACTION = 0.4, 0.15  # of the first phase


class DetectorOutput(NamedTuple):
    """One row per query of a single image."""

    logits: Tensor
    boxes: Tensor  # centre x, centre y, width and height, as fractions of the image's sides
    size_uncertainties: Tensor  # Laplace scales of the width and the height


class CountingDetr(DetectionCounter):
    """`image_size` limits the longer side. A batch holds one image."""

    paper_plan = TrainingPlan(
        image_size=1584,
        epochs=30,
        batch_size=1,
        learning_rate=1e-4,
        weight_decay=1e-4,
        max_gradient_norm=0.1,
        schedule=create_step_schedule(2 / 3),
        low_rate_modules=("backbone",),
    )
    reduced_plan = paper_plan.reduce_for_cpu(
        image_size=256, learning_rate=1e-3, low_rate_modules=("encoder", "decoder")
    )
    paper_weights = "facebook/detr-resnet-50"
    deviations = ("DETR's attention and weights in place of Anchor DETR's",)
    reduced_deviations = ("frozen backbone", "1 + 1 layers", f"{REDUCED_ANCHOR_ROWS**2} queries")

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        transformers, (source,) = import_transformers(), self.weight_sources
        directory = find_model_directory(source)
        detr_config = transformers.DetrConfig.from_pretrained(directory, dropout=0.0)
        detr_config.backbone_config.output_stride = STRIDE
        if self.plan.is_reduced:
            detr_config.encoder_layers, detr_config.decoder_layers = 1, 1
        detr = load_transformers_model(transformers.DetrModel, source, config=detr_config)
        self.detector = _Detector(detr)
        if self.plan.is_reduced:
            self.detector.backbone.requires_grad_(False)
        rows = REDUCED_ANCHOR_ROWS if self.plan.is_reduced else ANCHOR_ROWS
        centres = (torch.arange(rows) + 0.5) / rows
        self.anchors = nn.Buffer(torch.cartesian_prod(centres, centres), persistent=False)
        self.pseudo_boxes: dict[str, Tensor] = {}  # by record id

    def iterate_phases(self) -> Iterator[TrainingPhase]:
        self.size_regressor = deepcopy(self.detector)
        plan = self.plan.derive_auxiliary_plan(SIZE_STEP_FRACTION)
        yield TrainingPhase(
            "sizes", plan, [self.size_regressor], self.skip_augmentation, self._compute_size_loss
        )
        (phase,) = super().iterate_phases()
        yield phase._replace(modules=[self.detector])
        del self.size_regressor

    def preprocess(self, sample: Sample) -> Sample:
        return sample.limit_size(self.plan.image_size, SIZE_MULTIPLE)

    def encode(self, images: Tensor) -> Tensor:
        return self.detector.encode(images)

    def forward(self, maps: Tensor, batch: Batch) -> DetectorOutput:
        exemplars = interpolate_at_points(maps, get_box_centres(batch.boxes) / batch.image_sizes)
        return self.detector.detect(maps, self.anchors, exemplars.mean(dim=1)[..., None, None])

    def compute_loss(self, output: DetectorOutput, batch: Batch) -> Tensor:
        if (record_id := batch.record_ids[0]) not in self.pseudo_boxes:
            with torch.no_grad(), use_mixed_precision():
                self.pseudo_boxes[record_id] = self._regress_boxes(batch.points[0], batch)
        targets = self.pseudo_boxes[record_id].to(output.boxes.device)
        overlaps = generalized_box_iou(_to_corners(output.boxes), _to_corners(targets))
        distances = compute_l1_distances(output.boxes, targets)
        box_costs = L1_WEIGHT * distances + GIOU_WEIGHT * (1 - overlaps)
        costs = CLASS_WEIGHT * compute_focal_cost(output.logits)[:, None] + box_costs
        _, queries, objects = match_queries(costs[None], [len(targets)])

        is_object = torch.zeros_like(output.logits).index_fill(0, queries, 1)
        class_loss = CLASS_WEIGHT * compute_focal_loss(output.logits, is_object).sum()
        size_errors = (output.boxes[queries, 2:] - targets[objects, 2:]).abs().mean(dim=0)
        scales = output.size_uncertainties[queries]
        uncertainty_loss = UNCERTAINTY_WEIGHT * (size_errors / scales + scales.log().abs()).sum()
        loss: Tensor = class_loss + box_costs[queries, objects].sum() + uncertainty_loss
        return loss / max(1, len(targets))

    def predict_from_features(self, maps: Tensor, batch: Batch) -> Tensor:
        output = self(maps, batch)
        return create_detections(output.boxes[output.logits >= 0, :2] * batch.image_sizes)

    def _regress_boxes(self, points: Tensor, batch: Batch) -> Tensor:
        """Return the first phase's relative boxes, centred on `points` in pixels."""
        if not len(points):
            return points.new_empty(0, 4)
        anchors, maps = points / batch.image_sizes, self.size_regressor.encode(batch.images)
        sizes = self.size_regressor.detect(maps, anchors, prototype=0).boxes[:, 2:]
        return torch.cat([anchors, sizes], dim=1)

    def _compute_size_loss(self, batch: Batch) -> Tensor:
        boxes = self._regress_boxes(get_box_centres(batch.boxes[0]), batch)
        targets = batch.boxes[0] / batch.image_sizes.repeat(1, 2)
        l1_loss = (boxes[:, 2:] - get_box_sizes(targets)).abs().sum(dim=1).mean()
        return l1_loss + SIZE_GIOU_WEIGHT * compute_giou_loss(_to_corners(boxes), targets)


class _Detector(nn.Module):
    """DETR's backbone and transformer, with anchor points as queries."""

    def __init__(self, detr: Any) -> None:
        super().__init__()
        self.backbone, self.positions = detr.backbone.model, detr.position_embedding
        self.encoder, self.decoder = detr.encoder, detr.decoder
        self.fuse = nn.Sequential(
            create_conv(2 * BACKBONE_CHANNELS, WIDTH), nn.GroupNorm(32, WIDTH)
        )
        self.place, self.pattern = create_mlp(WIDTH, WIDTH, WIDTH), nn.Parameter(torch.zeros(WIDTH))
        self.logit = nn.Linear(WIDTH, 1)
        self.box, self.doubt = (
            create_mlp(WIDTH, WIDTH, WIDTH, 4),
            create_mlp(WIDTH, WIDTH, WIDTH, 2),
        )
        for parameter in self.box[-1].parameters():
            nn.init.zeros_(parameter)

    def encode(self, images: Tensor) -> Tensor:
        maps: Tensor = self.backbone(normalise_images(images))[-1]
        return maps

    def detect(self, maps: Tensor, anchors: Tensor, prototype: Tensor | float) -> DetectorOutput:
        """Decode a query at each relative anchor, on `maps` modulated by `prototype`."""
        maps = self.fuse(torch.cat([maps, maps * prototype], dim=1))
        position_maps = self.positions(maps.shape, maps.device, torch.float)
        positions = to_tokens(position_maps)
        memory = self.encoder(to_tokens(maps), None, positions).last_hidden_state
        query_positions = self.place(interpolate_at_points(position_maps, anchors[None]))
        queries = self.pattern.expand_as(query_positions)
        decoded = self.decoder(queries, None, memory, None, positions, query_positions)
        # DETR lacks Anchor DETR's row-column attention, so the anchor's features localise a query.
        (tokens,) = decoded.last_hidden_state + interpolate_at_points(maps, anchors[None])
        anchor_logits = F.pad(anchors.logit(1e-4), (0, 2), value=INITIAL_SIZE_LOGIT)
        return DetectorOutput(
            logits=self.logit(tokens)[:, 0].float() + PRIOR_LOGIT,
            boxes=(anchor_logits + self.box(tokens)).sigmoid(),
            size_uncertainties=self.doubt(tokens).float().exp(),
        )


def _to_corners(boxes: Tensor) -> Tensor:
    return torch.as_tensor(box_convert(boxes, "cxcywh", "xyxy"))
