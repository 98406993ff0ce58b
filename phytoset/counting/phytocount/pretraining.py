"""Training the head and the verifier from scratch on generated scenes, all on the device."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_map

from phytoset.counting.phytocount.augmentation import (
    LOOKALIKE_ROLE,
    MAX_EXEMPLAR_COUNT,
    TARGET_ROLE,
    SceneBatch,
    augment_scenes,
    gather_rows,
    sample_exemplar_boxes,
    sample_indices,
    sample_uniform,
)
from phytoset.counting.phytocount.head import CELLS_PER_TOKEN, Head, HeadOutput
from phytoset.counting.phytocount.head_inputs import (
    HeadInputs,
    build_head_inputs,
    compute_exemplar_side,
)
from phytoset.counting.phytocount.losses import HeadTargets, compute_head_loss, compute_targets
from phytoset.counting.phytocount.model import CountingNetwork
from phytoset.counting.phytocount.similarity import (
    compute_similarity_maps,
    extract_panel_features,
    pool_exemplar_features,
)
from phytoset.counting.phytocount.training_samples import create_recipe
from phytoset.counting.phytocount.verifier import (
    MAX_SET_SIZE,
    ObjectSet,
    Verifier,
    extract_object_patches,
    quantise_tokens,
)
from phytoset.training.batches import Examples
from phytoset.training.engine import fit
from phytoset.training.hardware import use_mixed_precision
from phytoset.training.weights import LearningCurve

LEARNING_RATE = 4e-3
EXTERNAL_FRACTION = 0.25  # of a batch's images, whose exemplars lie on another image
MAX_ZOOM, ZOOM_PROBABILITY = 1.25, 0.4
# Between an image and that of its exemplars. Half of such images have an unknown scale.
MAX_KNOWN_ZOOM_RATIO, MAX_UNKNOWN_ZOOM_RATIO = 1.25, 2.2
SIZE_LOSS_WEIGHT, VERIFIER_LOSS_WEIGHT = 0.5, 1.0
NEGATIVE_EXEMPLAR_PROBABILITY = 0.35
DISTRACTOR_CANDIDATE_PROBABILITY = 0.6  # that the verifier is shown a scene's other species
FALSE_PEAK_COUNT, MIN_FALSE_PEAK_PROBABILITY = 8, 0.2  # the head's errors, as candidates
POSITION_NOISE = 0.07  # standard deviation of a candidate's position, in object sides


class ScenePool(NamedTuple):
    """The stored scenes."""

    images: Tensor  # on the device; see `augment_scenes`
    objects: Tensor
    variant_pairs: NDArray[np.int64]  # indices of a scene and of another arrangement of it


class PretrainingBatch(NamedTuple):
    """Augmented scenes with everything that does not depend on trainable weights."""

    scenes: SceneBatch
    inputs: HeadInputs
    targets: HeadTargets
    quantised_tokens: Tensor
    reference_indices: Tensor  # for each image, the image that its exemplars lie on
    exemplar_centres: Tensor  # on the reference image, in tokens
    exemplar_mask: Tensor
    exemplar_side: Tensor
    has_exemplars: Tensor
    is_scale_unknown: Tensor


def pretrain_model(
    pool: ScenePool, backbone_path: Path, steps: int, batch_size: int, seed: int, checkpoint: Path
) -> tuple[CountingNetwork, LearningCurve]:
    """Train a new model for `steps` steps of `batch_size` scenes, resuming from `checkpoint`."""
    torch.manual_seed(seed)
    model = CountingNetwork(Head(), Verifier())

    def compute_loss(model: CountingNetwork, indices: Tensor) -> Tensor:
        assert model.verifier is not None
        batch = create_batch(pool, indices[0], backbone_path)
        with use_mixed_precision():
            output = model.head(batch.inputs, batch.is_scale_unknown)
        verifier_loss = compute_verifier_loss(model.verifier, batch, output.centre_logits.detach())
        return compute_detection_loss(output, batch) + VERIFIER_LOSS_WEIGHT * verifier_loss

    # One example is a whole batch of indices. The similarity maps need float32.
    examples = Examples(steps, lambda _, rng: sample_scene_indices(pool, batch_size, rng))
    recipe = create_recipe(steps, 1, LEARNING_RATE, validation_count=10, is_mixed=False)
    return model, fit(model, compute_loss, examples, recipe, seed, checkpoint_path=checkpoint)


def sample_scene_indices(pool: ScenePool, batch_size: int, rng: np.random.Generator) -> Tensor:
    """Return scene indices. The last ones are variants of the first, whose exemplars they use."""
    pair_count = _count_external_images(batch_size)
    references, variants = rng.choice(pool.variant_pairs, pair_count).T
    others = rng.integers(len(pool.images), size=batch_size - 2 * pair_count)
    return torch.from_numpy(np.concatenate([references, others, variants]))


@torch.no_grad()
def create_batch(pool: ScenePool, indices: Tensor, backbone_path: Path) -> PretrainingBatch:
    """Augment the scenes that `sample_scene_indices` chose, and compute inputs and targets."""
    batch_size = len(indices)
    internal_count = batch_size - _count_external_images(batch_size)
    rows = torch.arange(batch_size, device=indices.device)
    reference_indices, is_external = rows % internal_count, rows >= internal_count
    is_scale_unknown = is_external & (sample_uniform(rows, batch_size) < 0.5)
    is_zoomed = sample_uniform(rows, batch_size) < ZOOM_PROBABILITY
    zoom = (MAX_ZOOM ** (sample_uniform(rows, batch_size) * is_zoomed))[reference_indices]
    max_ratio = torch.where(is_scale_unknown, MAX_UNKNOWN_ZOOM_RATIO, MAX_KNOWN_ZOOM_RATIO)
    zoom = zoom * max_ratio ** (sample_uniform(rows, batch_size, low=-1) * is_external)
    scenes = augment_scenes(pool.images[indices], pool.objects[indices], zoom, reference_indices)

    panel = extract_panel_features(scenes.images, backbone_path)
    boxes, mask = sample_exemplar_boxes(scenes)
    exemplars, statistics, boxes, mask = tree_map(
        lambda tensor: tensor[reference_indices],
        (pool_exemplar_features(panel, boxes), panel.statistics, boxes, mask),
    )
    side = compute_exemplar_side(exemplars.sides, mask)
    is_target = scenes.select_role(TARGET_ROLE)
    # Lookalikes are the verifier's sample, so the head may detect them or not.
    is_object = is_target | scenes.select_role(LOOKALIKE_ROLE)
    sizes = torch.where(
        is_scale_unknown[:, None], scenes.sizes, (scenes.sizes * side[:, None]).sqrt()
    )
    grid, window = (panel.tokens.shape[2], panel.tokens.shape[3]), (slice(None), slice(None))
    targets = compute_targets(scenes.centres, sizes, is_target, grid, window)
    regions = compute_targets(scenes.centres, sizes, is_object, grid, window).regions
    is_lookalike = _gather_region_values(scenes.select_role(LOOKALIKE_ROLE), regions)
    return PretrainingBatch(
        scenes=scenes,
        inputs=build_head_inputs(compute_similarity_maps(panel, exemplars, statistics), mask),
        targets=targets._replace(weights=(~is_lookalike).float()),
        quantised_tokens=quantise_tokens(panel.tokens),
        reference_indices=reference_indices,
        exemplar_centres=(boxes[..., :2] + boxes[..., 2:]) / 2,
        exemplar_mask=mask,
        exemplar_side=side,
        has_exemplars=is_target.any(dim=1)[reference_indices],
        is_scale_unknown=is_scale_unknown,
    )


def compute_detection_loss(output: HeadOutput, batch: PretrainingBatch) -> Tensor:
    """Return the head's mean loss: that of `compute_head_loss`, and the error of `log_size`."""
    # A smoothed count: dividing by a small one would favour predicting too few.
    typical_count = batch.scenes.select_role(TARGET_ROLE).sum(dim=1) + 4
    losses = compute_head_loss(output, batch.targets, batch.exemplar_side, typical_count)
    log_sizes = (batch.scenes.sizes / batch.exemplar_side[:, None]).log()
    size_errors = (output.log_size - _gather_region_values(log_sizes, batch.targets.regions)).abs()
    weights = batch.targets.density * (batch.targets.regions > 0)
    size_losses = (size_errors * weights).sum(dim=(1, 2)) / typical_count
    return ((losses + SIZE_LOSS_WEIGHT * size_losses) * batch.has_exemplars).mean()


def compute_verifier_loss(
    verifier: Verifier, batch: PretrainingBatch, centre_logits: Tensor
) -> Tensor:
    """Return the verifier's cross-entropy on annotated objects and the head's false peaks."""
    scenes, batch_size = batch.scenes, len(centre_logits)
    peak_points, peak_probabilities = _find_false_peaks(centre_logits, batch.targets)
    is_target, is_lookalike = scenes.select_role(TARGET_ROLE), scenes.select_role(LOOKALIKE_ROLE)
    is_other = (scenes.visibility > 0) & ~is_target
    shows_others = sample_uniform(is_target, batch_size, 1) < DISTRACTOR_CANDIDATE_PROBABILITY
    is_detected = is_target | is_lookalike | (is_other & shows_others)
    is_candidate = torch.cat([is_detected, peak_probabilities > MIN_FALSE_PEAK_PROBABILITY], dim=1)
    labels = F.pad(is_target.float(), (0, FALSE_PEAK_COUNT))
    points = torch.cat([scenes.centres, peak_points], dim=1)
    candidate_indices = sample_indices(is_candidate.float(), MAX_SET_SIZE)
    negative_weights = torch.cat([is_other * scenes.visibility, peak_probabilities / 2], dim=1)
    negative_indices = sample_indices(negative_weights, MAX_EXEMPLAR_COUNT)

    points = gather_rows(points, torch.cat([negative_indices, candidate_indices], dim=1))
    points = points + POSITION_NOISE * batch.exemplar_side[:, None, None] * torch.randn_like(points)
    points = torch.cat([batch.exemplar_centres, points], dim=1)
    patches = extract_object_patches(
        scenes.images, batch.quantised_tokens, points, batch.exemplar_side
    )
    positives, negatives, candidates = verifier.embed_patches(patches).tensor_split(
        [MAX_EXEMPLAR_COUNT, 2 * MAX_EXEMPLAR_COUNT], dim=1
    )
    negative_count = sample_uniform(points, batch_size, 1, low=0.5, high=MAX_EXEMPLAR_COUNT + 1)
    has_negatives = sample_uniform(points, batch_size, 1) < NEGATIVE_EXEMPLAR_PROBABILITY
    ranks = torch.arange(MAX_EXEMPLAR_COUNT, device=points.device)
    negative_mask = (negative_weights.gather(1, negative_indices) > 0) & has_negatives
    negative_mask &= ranks < negative_count
    references, candidate_mask = batch.reference_indices, is_candidate.gather(1, candidate_indices)
    logits = verifier(
        ObjectSet(candidates, candidate_mask),
        ObjectSet(positives[references], batch.exemplar_mask),
        ObjectSet(negatives[references], negative_mask[references]),
        references != torch.arange(batch_size, device=points.device),
    )
    losses = F.binary_cross_entropy_with_logits(
        logits, labels.gather(1, candidate_indices), reduction="none"
    )
    image_losses = (losses * candidate_mask).sum(dim=1) / (candidate_mask.sum(dim=1) + 4)
    return (image_losses * (batch.has_exemplars & ~batch.is_scale_unknown)).mean()


def _count_external_images(batch_size: int) -> int:
    return math.ceil(batch_size * EXTERNAL_FRACTION)


def _gather_region_values(object_values: Tensor, regions: Tensor) -> Tensor:
    """Return the value of each cell's object, and zero for the background."""
    return F.pad(object_values, (1, 0)).gather(1, regions.flatten(1)).view_as(regions)


def _find_false_peaks(centre_logits: Tensor, targets: HeadTargets) -> tuple[Tensor, Tensor]:
    """Return the positions, in tokens, and probabilities of the highest peaks on the background."""
    is_peak = centre_logits == F.max_pool2d(centre_logits, 5, 1, 2)
    probabilities = centre_logits.sigmoid() * (is_peak & (targets.regions == 0)) * targets.weights
    peak_probabilities, cells = probabilities.flatten(1).topk(FALSE_PEAK_COUNT)
    width = centre_logits.shape[2]
    points = (torch.stack([cells % width, cells // width], dim=-1) + 0.5) / CELLS_PER_TOKEN
    return points, peak_probabilities
