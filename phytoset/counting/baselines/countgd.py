"""CountGD (Amini-Naieni et al., 2024): Grounding DINO with exemplars as prompt tokens."""

from itertools import product

import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor
from torchvision.ops import roi_align

from phytoset.counting.baselines.augmentations import SampleSource, crop_randomly, flip_randomly
from phytoset.counting.baselines.base import ExemplarSets, create_device_batch
from phytoset.counting.baselines.detection import (
    compute_focal_cost,
    compute_focal_loss,
    compute_l1_distances,
    create_detections,
    match_queries,
)
from phytoset.counting.baselines.functional import concatenate_maps
from phytoset.counting.baselines.geometry import get_box_centres, get_box_sizes, is_inside
from phytoset.counting.baselines.grounding_dino import (
    STRIDE,
    DecoderOutput,
    GroundingDinoCounter,
    Prompt,
    TokenType,
    create_prompt_text,
)
from phytoset.counting.baselines.layers import create_conv
from phytoset.counting.baselines.plans import TrainingPlan
from phytoset.counting.baselines.samples import Batch, Sample
from phytoset.training.config import ModelConfig
from phytoset.training.engine import create_step_schedule

SCORE_THRESHOLD, CLASS_WEIGHT = 0.23, 5
TILE_SIZE, TILE_OVERLAP = 4, 1.25  # in exemplar sizes
MIN_POINTS_PER_EXEMPLAR, MIN_AFFECTED_EXEMPLARS = 2, 2  # for the switch `normalise` to act
TRAINING_SIZES = range(480, 801, 32)  # the shorter side, in pixels
CROP_PROBABILITY, PRE_CROP_SIZES, MIN_CROP_SIZE, MAX_CROP_SIZE = 0.5, (400, 500, 600), 384, 600


class CountGD(GroundingDinoCounter):
    paper_plan = TrainingPlan(
        image_size=800,
        epochs=30,
        batch_size=4,
        learning_rate=1e-4,
        weight_decay=1e-4,
        max_gradient_norm=0.1,
        schedule=create_step_schedule(1 / 3, 2 / 3),
        # transformers' names for the authors' `ref_point_head` and `sampling_offsets`.
        low_rate_modules=("reference_points_head", "sampling_offsets"),
    )
    reduced_plan = paper_plan.reduce_for_cpu(image_size=224, learning_rate=1e-3)
    paper_weights = "IDEA-Research/grounding-dino-base"
    deviations = ("ellipses in place of SAM's masks",)
    expensive_switches = ("crop",)

    def __init__(self, config: ModelConfig, is_revision_1: bool = False) -> None:
        super().__init__(config, is_revision_1)
        self.neck = create_conv(sum(self.backbone.channels), self.width)

    def augment(self, sample: Sample, rng: Generator, draw_sample: SampleSource) -> Sample:
        sample = flip_randomly(sample, rng)
        if rng.random() < CROP_PROBABILITY:
            scaled = sample.rescale(rng.choice(PRE_CROP_SIZES) / min(sample.width, sample.height))
            width, height = (
                int(rng.integers(MIN_CROP_SIZE, min(size, MAX_CROP_SIZE) + 1))
                for size in (scaled.width, scaled.height)
            )
            crop = crop_randomly(scaled, width, height, rng)
            bounds = torch.tensor([[0, 0, width, height]])
            is_visible = is_inside(get_box_centres(crop.boxes), bounds)[0]
            if indices := is_visible.nonzero()[:, 0].tolist():
                sample = crop.select_exemplars((indices * len(crop.boxes))[: len(crop.boxes)])
        return self.preprocess(sample, rng.choice(TRAINING_SIZES) * self.plan.image_scale)

    def forward(
        self, stages: list[Tensor], batch: Batch, exemplars: Tensor | None = None
    ) -> DecoderOutput:
        """Detect objects. `exemplars` replaces the tokens of the boxes in `batch`, if given."""
        exemplars = self._embed_exemplars(stages, batch) if exemplars is None else exemplars
        texts = [create_prompt_text(lineage, self.prompt_form) for lineage in batch.lineages]
        text, token_types = self.encode_text(texts)
        token_types = F.pad(token_types, (0, exemplars.shape[1]), value=TokenType.EXEMPLAR)
        return self.detect(stages, Prompt(torch.cat([text, exemplars], dim=1), token_types), batch)

    def compute_loss(self, output: DecoderOutput, batch: Batch) -> Tensor:
        level_count = len(output.logits)
        points = batch.points / batch.image_sizes[:, None]
        # Each pair of a level and an image is one assignment problem.
        distances = compute_l1_distances(output.centres, points).flatten(0, 1)
        token_types = output.token_types.repeat(level_count, 1)[:, None]
        is_token, is_positive = token_types != TokenType.PADDING, token_types >= TokenType.CONTEXT
        logits = output.logits.flatten(0, 1).masked_fill(~is_token, 0)
        class_costs = (compute_focal_cost(logits) * is_positive).sum(2) / is_positive.sum(2)
        costs = CLASS_WEIGHT * class_costs[..., None] + distances
        problems, queries, objects = match_queries(costs, batch.point_counts * level_count)

        targets = torch.zeros_like(logits)
        targets[problems, queries] = is_positive[problems, 0].float()
        class_loss = CLASS_WEIGHT * (compute_focal_loss(logits, targets) * is_token).sum()
        point_loss = distances[problems, queries, objects].sum()
        match_count = len(queries) // level_count
        return class_loss / max(1, match_count) + point_loss / max(1, sum(batch.point_counts))

    def predict_from_features(
        self, stages: list[Tensor], batch: Batch, exemplars: Tensor | None = None
    ) -> Tensor:
        output = self(stages, batch, exemplars)
        is_object = output.logits[-1, 0].amax(dim=1).sigmoid() > SCORE_THRESHOLD
        return create_detections(output.centres[-1, 0, is_object] * batch.image_sizes)

    def predict_sample(self, sample: Sample, exemplar_sets: ExemplarSets) -> list[Tensor]:
        predictions = super().predict_sample(sample, exemplar_sets)
        for index, exemplar_indices in enumerate(exemplar_sets):
            if "crop" in self.switches and len(predictions[index]) == self.net.config.num_queries:
                predictions[index] = self._predict_tiles(sample.select_exemplars(exemplar_indices))
            if "normalise" in self.switches:
                boxes = sample.boxes[exemplar_indices]
                predictions[index][:, 2] /= _estimate_points_per_object(predictions[index], boxes)
        return predictions

    def _embed_exemplars(self, stages: list[Tensor], batch: Batch) -> Tensor:
        maps = self.neck(concatenate_maps(stages)).float()
        pooled: Tensor = roi_align(maps, list(batch.boxes), 1, 1 / STRIDE, aligned=True)
        return pooled.view(*batch.boxes.shape[:2], -1)

    def _predict_tiles(self, sample: Sample) -> Tensor:
        """Detect in enlarged tiles. A point's weight is divided by the tiles that contain it."""
        batch = create_device_batch(sample)
        exemplars = self._embed_exemplars(self.encode(batch.images), batch)
        exemplar_size = get_box_sizes(sample.boxes).mean(dim=0).clamp(min=STRIDE)
        width, height = (TILE_SIZE * exemplar_size).int().tolist()
        x_stride, y_stride = ((TILE_SIZE - TILE_OVERLAP) * exemplar_size).int().tolist()
        tile_boxes, tile_points = [], []
        for left, top in product(
            range(0, max(1, sample.width - width + x_stride), x_stride),
            range(0, max(1, sample.height - height + y_stride), y_stride),
        ):
            tile = self.preprocess(sample.crop(left, top, width, height))
            batch = create_device_batch(tile)
            detections = self.predict_from_features(self.encode(batch.images), batch, exemplars)
            scale = get_box_sizes(sample.counted_region) / get_box_sizes(tile.counted_region)
            tile_points.append((detections[:, :2].cpu() - tile.counted_region[:2]) * scale)
            tile_boxes.append([left, top, left + width, top + height])
        points = torch.cat(tile_points)
        coverage = is_inside(points, torch.tensor(tile_boxes)).sum(dim=0).clamp(min=1)
        return torch.column_stack([points, 1 / coverage])


def _estimate_points_per_object(prediction: Tensor, boxes: Tensor) -> float:
    """Return the mean weight in the exemplars' ellipses if several hold repeats, and else 1."""
    radii = get_box_sizes(boxes)[:, None] / 2
    offsets = (prediction[:, :2] - get_box_centres(boxes)[:, None]) / radii
    weights = (offsets.norm(dim=2) <= 1).float() @ prediction[:, 2]
    has_repeats = (weights >= MIN_POINTS_PER_EXEMPLAR).sum() >= MIN_AFFECTED_EXEMPLARS
    return float(weights.mean()) if has_repeats else 1.0
