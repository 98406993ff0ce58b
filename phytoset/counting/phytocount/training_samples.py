"""Random crops of a project's labelled panels, from cached features."""

import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from phytoset.counting.inputs import CountingInput
from phytoset.counting.phytocount.features import FeatureLoader, create_request, read_panel_data
from phytoset.counting.phytocount.head import CELLS_PER_TOKEN, Head
from phytoset.counting.phytocount.head_inputs import (
    FlipTransform,
    HeadInputs,
    build_head_inputs,
    compute_exemplar_side,
)
from phytoset.counting.phytocount.losses import HeadTargets, compute_head_loss, compute_targets
from phytoset.counting.phytocount.panels import list_panels
from phytoset.counting.phytocount.similarity import HEAD_PIXELS_PER_TOKEN, SimilarityMaps
from phytoset.errors import InputError
from phytoset.training.batches import Examples
from phytoset.training.engine import Recipe, cosine

CROP_SIDE = 16  # tokens
CROP_OVERSHOOT = 2  # tokens; offsets past the border are clipped, which samples it more often
EXEMPLAR_COUNT_PROBABILITIES = {1: 0.15, 2: 0.1, 3: 0.75}
CONTRAST_LOG_STD = 0.2
ADAM_BETAS, WEIGHT_DECAY, WARM_UP_FRACTION, MAX_GRADIENT_NORM = (0.9, 0.98), 0.05, 0.05, 1.0


class LabelledRegion(NamedTuple):
    """A vertical strip of a labelled image; by default, all of it."""

    sample: CountingInput
    left: float = 0.0  # as fractions of the image's width
    right: float = 1.0

    def count_points(self, points: NDArray[np.float64]) -> int:
        """Return how many of `points`, in pixels, lie in the strip."""
        x = (points[:, 0] / self.sample.width).clip(0, np.nextafter(1, 0))
        return int(((x >= self.left) & (x < self.right)).sum())


class TrainingSample(NamedTuple):
    """A panel's cached features, with positions in its tokens."""

    path: Path
    points: NDArray[np.float64]
    left: float  # the labelled strip
    right: float


class TrainingCrop(NamedTuple):
    """One crop, or a batch of them."""

    inputs: HeadInputs
    targets: HeadTargets
    exemplar_side: Tensor  # tokens
    typical_count: Tensor  # of a crop of this panel; a crop's own count would favour too few


def create_recipe(
    steps: int,
    batch_size: int,
    learning_rate: float,
    validation_count: int,
    *,
    is_mixed: bool = True,
) -> Recipe:
    """Return AdamW with a cosine schedule. `is_mixed` runs the whole loss in mixed precision."""

    def create_optimiser(model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            model.parameters(), learning_rate, ADAM_BETAS, weight_decay=WEIGHT_DECAY, fused=True
        )

    schedule = cosine(WARM_UP_FRACTION)
    return Recipe(
        steps, batch_size, create_optimiser, schedule, MAX_GRADIENT_NORM, validation_count, is_mixed
    )


def create_examples(regions: list[LabelledRegion], loader: FeatureLoader) -> Examples:
    """Return crops of `regions`, whose features are cached. Categories are sampled evenly."""
    category_sizes = Counter(region.sample.category for region in regions)
    samples, sampling_weights = [], []
    for sample, left, right in regions:
        request = create_request(sample)
        grid, paths = request.grid, loader.list_cache_paths(request)
        points = sample.points * (grid.columns / sample.width, grid.rows / sample.height)
        for panel, path in zip(list_panels(grid), paths, strict=True):
            start, stop = left * grid.columns, right * grid.columns
            if start < panel.x.stop and stop > panel.x.start:
                is_inside = (points >= panel.origin) & (points <= (panel.x.stop, panel.y.stop))
                panel_points = points[is_inside.all(axis=1)] - panel.origin
                strip = start - panel.x.start, stop - panel.x.start
                samples.append(TrainingSample(path, panel_points, *strip))
                sampling_weights.append(1 / (category_sizes[sample.category] * len(paths)))
    return Examples(
        len(samples),
        lambda index, rng: sample_crop(samples[index], rng),
        np.array(sampling_weights),
    )


def sample_crop(sample: TrainingSample, rng: np.random.Generator) -> TrainingCrop:
    """Return a flipped, padded crop of `sample`, for a random subset of its exemplars."""
    if not (data := read_panel_data(sample.path)):
        raise InputError(f"The cache file {sample.path} was deleted during training. Run again.")
    maps, available_count = data.maps, data.maps.sides.shape[1]
    exemplar_counts, probabilities = zip(*EXEMPLAR_COUNT_PROBABILITIES.items(), strict=True)
    exemplar_count = rng.choice(exemplar_counts, p=probabilities)
    mask = torch.from_numpy(rng.permutation(available_count) < exemplar_count)[None]
    rows, columns = maps.keys.shape[2:]
    top = _sample_offset(rng, 0, rows)
    left = _sample_offset(rng, max(0, int(sample.left)), min(columns, math.ceil(sample.right)))
    flip = FlipTransform(*(rng.random(3) < 0.5).tolist())
    inputs = flip.apply_to_inputs(build_head_inputs(_crop_maps(maps, top, left), mask))
    colour_offsets = inputs.pixels[:, rng.permutation(3).tolist()]
    inputs.pixels[:, :3] = colour_offsets * rng.lognormal(0, CONTRAST_LOG_STD)
    [side] = compute_exemplar_side(maps.sides, mask)
    targets = _compute_crop_targets(sample, float(side), (rows, columns), top, left)
    resolutions = 1, 1, HEAD_PIXELS_PER_TOKEN
    return TrainingCrop(
        HeadInputs(*map(_pad_field, inputs, resolutions)),
        HeadTargets(*(_pad_field(flip.apply(field), CELLS_PER_TOKEN) for field in targets)),
        side,
        torch.tensor(len(sample.points) * CROP_SIDE**2 / (rows * columns)),
    )


def compute_crop_loss(head: Head, crops: TrainingCrop) -> Tensor:
    """Return the mean loss. Batch normalisation stays frozen, as a few images would skew it."""
    output = head.eval()(crops.inputs)
    return compute_head_loss(output, crops.targets, crops.exemplar_side, crops.typical_count).mean()


def _sample_offset(rng: np.random.Generator, start: int, stop: int) -> int:
    max_offset = max(0, stop - start - CROP_SIDE)
    offset = rng.integers(-CROP_OVERSHOOT, max_offset + CROP_OVERSHOOT, endpoint=True)
    return max(0, min(start + int(offset.clip(0, max_offset)), stop - CROP_SIDE))


def _slice_crop(start: int, resolution: int) -> slice:
    return slice(start * resolution, (start + CROP_SIDE) * resolution)


def _crop_maps(maps: SimilarityMaps, top: int, left: int) -> SimilarityMaps:
    def crop_field(field: Tensor, resolution: int = 1) -> Tensor:
        return field[..., _slice_crop(top, resolution), _slice_crop(left, resolution)]

    return maps._replace(
        similarity=crop_field(maps.similarity),
        texture=crop_field(maps.texture),
        keys=crop_field(maps.keys),
        pixels=crop_field(maps.pixels, HEAD_PIXELS_PER_TOKEN),
    )


def _compute_crop_targets(
    sample: TrainingSample, side: float, grid: tuple[int, int], top: int, left: int
) -> HeadTargets:
    distances = abs(sample.points - [left + CROP_SIDE / 2, top + CROP_SIDE / 2])
    nearby = torch.tensor(sample.points[(distances < CROP_SIDE / 2 + side).all(axis=1)]).float()
    points, mask = F.pad(nearby, (0, 0, 0, 1))[None], torch.arange(len(nearby) + 1) < len(nearby)
    window = _slice_crop(top, CELLS_PER_TOKEN), _slice_crop(left, CELLS_PER_TOKEN)
    targets = compute_targets(points, torch.full((1, 1), side), mask[None], grid, window)
    x = left + (torch.arange(targets.weights.shape[2]) + 0.5) / CELLS_PER_TOKEN
    return targets._replace(
        regions=torch.unique(targets.regions, return_inverse=True)[1],  # fewer indices than cells
        weights=targets.weights * ((x >= sample.left) & (x < sample.right)),
    )


def _pad_field(field: Tensor, resolution: int) -> Tensor:
    """Pad to a whole crop, and remove the batch axis."""
    side = CROP_SIDE * resolution
    return F.pad(field, (0, side - field.shape[-1], 0, side - field.shape[-2]))[0]
