"""Detecting the objects in images: the head, the verifier and scale estimation, in batches."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_map

from phytoset import images
from phytoset.counting.inputs import CountingInput, Exemplar
from phytoset.counting.phytocount.features import (
    FeatureLoader,
    FeatureRequest,
    PanelData,
    Pixels,
    create_request,
    load_request_pixels,
)
from phytoset.counting.phytocount.head import CELLS_PER_TOKEN, Head
from phytoset.counting.phytocount.head_inputs import FlipTransform, HeadInputs, build_head_inputs
from phytoset.counting.phytocount.model import CountingNetwork
from phytoset.counting.phytocount.panels import Panel
from phytoset.counting.phytocount.postprocessing import extract_points
from phytoset.counting.phytocount.verifier import (
    ObjectPatches,
    ObjectSet,
    Verifier,
    extract_object_patches,
)
from phytoset.parallel import get_cpu_count
from phytoset.training.hardware import get_device, use_mixed_precision

FLIPS = (FlipTransform(), FlipTransform(flip_x=True, flip_y=True, transpose=True))  # averaged
# The verifier's probability above which a candidate counts; chosen on real images.
MIN_PROBABILITY, MIN_PROBABILITY_WITH_NEGATIVES = 0.3, 0.5
MAX_BATCH_TOKENS = 48_000  # on an accelerator; a CPU is fastest with one image at a time
CANDIDATE_CHUNK_SIZE = 128  # embedded at a time on a CPU, to stay in its cache
# Objects within MIN_RESCALE of the exemplars' size are counted as they are.
MIN_RESCALE, MAX_RESCALE, RESCALE_STEP = 1.25, 2.4, 2**0.25
SCALE_PRIOR_WEIGHT = 0.5  # in confident detections, towards an unchanged scale


class Detections(NamedTuple):
    """The candidates of one image."""

    points: NDArray[np.float64]  # candidate x (x, y), in pixels of the image
    confidences: NDArray[np.float64]  # the head's probability of a centre at each point
    probabilities: NDArray[np.float64]  # the verifier's; 1 where there is none
    rounding_error: float  # see `Points`
    flip_disagreement: float  # in objects: how far the flipped views' local counts differ
    has_negatives: bool = False
    object_scale: float = 1.0  # see `create_request`

    @property
    def accepted_points(self) -> NDArray[np.float64]:
        threshold = MIN_PROBABILITY_WITH_NEGATIVES if self.has_negatives else MIN_PROBABILITY
        return self.points[self.probabilities > threshold]


class _PanelResult(NamedTuple):
    points: Tensor  # batch x candidate x (x, y), in tokens of the whole image
    confidences: Tensor
    mask: Tensor
    embeddings: Tensor
    totals: Tensor  # batch x 1 x (rounding error, flip disagreement, size weight, weighted size)


class Detector:
    """Counts with one model.

    Args:
        model: The head and the verifier.
        loader: The source of features.
        scale_head: Estimates the object size where all exemplars lie on other images. With None,
            the objects are taken to be as large as the exemplars.
    """

    def __init__(
        self, model: CountingNetwork, loader: FeatureLoader, scale_head: Head | None
    ) -> None:
        self._model, self._loader, self._scale_head = model, loader, scale_head
        self._reference_log_sizes: dict[tuple[Exemplar, ...], float] = {}

    def detect_objects(self, samples: Iterable[CountingInput]) -> Iterator[Detections]:
        """Yield the detections of each sample, using all its exemplars.

        On an accelerator, consecutive images of one size that share exemplars form a batch.
        """
        for batch, requests, pixels in _prefetch_batches(samples, 1.0):
            estimates_scale = self._scale_head is not None and requests[0].is_external
            detections, sizes = self._detect_batch(batch, requests, pixels, estimates_scale)
            if estimates_scale:
                scales = _choose_scales(sizes, self._get_reference_log_size(batch[0]))
                for scale in sorted(set(scales) - {1.0}):
                    indices = [index for index, value in enumerate(scales) if value == scale]
                    rescaled = self._detect_at_scale([batch[index] for index in indices], scale)
                    for index, result in zip(indices, rescaled, strict=True):
                        detections[index] = result._replace(object_scale=scale)
            yield from detections

    def _detect_at_scale(self, samples: list[CountingInput], scale: float) -> Iterator[Detections]:
        for batch, requests, pixels in _prefetch_batches(samples, scale):
            yield from self._detect_batch(batch, requests, pixels, estimates_size=False)[0]

    def _get_reference_log_size(self, sample: CountingInput) -> float:
        """Measure the exemplars' own image too, which cancels the margin that the boxes include."""
        key = tuple(sample.exemplars)
        if key not in self._reference_log_sizes:
            path = sample.exemplars[0].image_path
            width, height, _ = images.read_header(path)
            reference = replace(sample, image_path=path, width=width, height=height)
            [arguments] = _prefetch_batches([reference], 1.0)
            _, [(weight, weighted_size)] = self._detect_batch(*arguments, estimates_size=True)
            self._reference_log_sizes[key] = weighted_size / (weight + SCALE_PRIOR_WEIGHT)
        return self._reference_log_sizes[key]

    @torch.no_grad()
    def _detect_batch(
        self,
        samples: Sequence[CountingInput],
        requests: Sequence[FeatureRequest],
        pixels: Sequence[list[Pixels]],
        estimates_size: bool,
    ) -> tuple[list[Detections], NDArray[np.float64]]:
        """Return the detections, and each image's size weight and weighted log size."""
        request, verifier = requests[0], self._model.verifier
        results = []
        for panel, batch, data in self._loader.iterate_panels(requests, pixels):
            results.append(
                self._detect_panel(request, panel, batch, data, verifier, estimates_size)
            )
        result = tree_map(lambda *parts: torch.cat(parts, dim=1), *results)
        probabilities = torch.ones_like(result.confidences)
        if verifier is not None:
            candidates = ObjectSet(result.embeddings, result.mask)
            probabilities = _verify_candidates(verifier, candidates, data.exemplar_patches, request)
        columns = torch.stack([result.confidences, probabilities, result.mask], dim=2)
        rows = torch.cat([result.points, columns], dim=2).cpu().double().numpy()
        totals = result.totals.sum(dim=1).cpu().double().numpy()
        detections = []
        for sample, image_rows, image_totals in zip(samples, rows, totals, strict=True):
            x, y, confidences, image_probabilities, _ = image_rows[image_rows[:, -1] > 0].T
            points = [
                x * sample.width / request.grid.columns,
                y * sample.height / request.grid.rows,
            ]
            rounding_error, disagreement = image_totals[:2].tolist()
            detections.append(
                Detections(
                    np.column_stack(points),
                    confidences,
                    image_probabilities,
                    rounding_error,
                    disagreement,
                    bool(request.negatives),
                )
            )
        return detections, totals[:, 2:4]

    def _detect_panel(
        self,
        request: FeatureRequest,
        panel: Panel,
        batch: Tensor,
        data: PanelData,
        verifier: Verifier | None,
        estimates_size: bool,
    ) -> _PanelResult:
        side, head = request.exemplar_side, self._model.head
        inputs = build_head_inputs(
            data.maps, torch.ones_like(data.maps.sides[..., 0], dtype=torch.bool)
        )
        flips = FLIPS if verifier else FLIPS[:1]  # weights without one were validated unflipped
        views = torch.stack([_predict_fields(head, inputs, flip) for flip in flips])
        density, centres = views.mean(dim=0)
        block_side = min(*density.shape[1:], max(2, round(2 * side * CELLS_PER_TOKEN)))
        differences = F.avg_pool2d(
            views[0, 0] - views[-1, 0], block_side, ceil_mode=True, divisor_override=1
        )
        detected = extract_points(density, centres, side * CELLS_PER_TOKEN)
        points = detected.positions / CELLS_PER_TOKEN
        cells = detected.positions.long().clamp(min=0)
        cell_indices = cells[..., 1] * density.shape[2] + cells[..., 0]
        confidences = centres.flatten(1).gather(1, cell_indices.clamp(max=density[0].numel() - 1))
        x, y = points[..., 0] + panel.x.start, points[..., 1] + panel.y.start
        is_in_core = (x >= panel.x.core_start) & (x < panel.x.core_stop)
        is_in_core &= (y >= panel.y.core_start) & (y < panel.y.core_stop)
        totals = [detected.rounding_error, differences.abs().sum(dim=(1, 2))]
        totals += self._measure_size(inputs) if estimates_size else [0 * totals[0]] * 2
        return _PanelResult(
            points=torch.stack([x, y], dim=2),
            confidences=confidences,
            mask=detected.mask & is_in_core,
            embeddings=_embed_points(verifier, batch, data, points, side) if verifier else points,
            totals=torch.stack(totals, dim=1)[:, None],
        )

    def _measure_size(self, inputs: HeadInputs) -> list[Tensor]:
        assert self._scale_head is not None
        with use_mixed_precision():
            output = self._scale_head(inputs, inputs.maps.new_ones(len(inputs.maps)))
        weights = output.density * output.centre_logits.sigmoid()
        return [weights.sum(dim=(1, 2)), (weights * output.log_size).sum(dim=(1, 2))]


def get_max_batch_tokens() -> int:
    """Return the token budget of a batch, which always has at least one image."""
    return 0 if get_device().type == "cpu" else MAX_BATCH_TOKENS


def _predict_fields(head: Head, inputs: HeadInputs, flip: FlipTransform) -> Tensor:
    with use_mixed_precision():
        output = head(flip.apply_to_inputs(inputs))
    return flip.invert(torch.stack([output.density, output.centre_logits.sigmoid()]))


def _embed_points(
    verifier: Verifier, batch: Tensor, data: PanelData, points: Tensor, exemplar_side: float
) -> Tensor:
    sides = points.new_full((len(points),), exemplar_side)
    chunks = torch.split(points, CANDIDATE_CHUNK_SIZE, dim=1) if points.is_cpu else [points]
    patches = (extract_object_patches(batch, data.quantised_tokens, part, sides) for part in chunks)
    return torch.cat(list(map(verifier.embed_patches, patches)), dim=1)


def _verify_candidates(
    verifier: Verifier, candidates: ObjectSet, patches: ObjectPatches, request: FeatureRequest
) -> Tensor:
    batch_size = len(candidates.mask)
    embeddings = verifier.embed_patches(ObjectPatches(*(part.float() for part in patches)))
    # One masked row keeps the set of negatives from being empty.
    embeddings = F.pad(embeddings, (0, 0, 0, 0, 0, 1)).expand(batch_size, -1, -1, -1)
    mask = F.pad(candidates.mask.new_ones(batch_size, patches.crops.shape[1]), (0, 1))
    positives, negatives = (
        ObjectSet(embeddings[:, rows], mask[:, rows])
        for rows in (slice(len(request.positives)), slice(len(request.positives), None))
    )
    is_external = mask.new_full((batch_size,), request.is_external)
    logits: Tensor = verifier(candidates, positives, negatives, is_external)
    return logits.sigmoid()


def _choose_scales(sizes: NDArray[np.float64], reference_log_size: float) -> list[float]:
    """Scales are quantised, so that images share the resized exemplars."""
    weights, weighted_sizes = sizes.T
    log_scales = (weighted_sizes - weights * reference_log_size) / (weights + SCALE_PRIOR_WEIGHT)
    log_scales = log_scales.clip(-math.log(MAX_RESCALE), math.log(MAX_RESCALE))
    steps = np.round(log_scales / math.log(RESCALE_STEP)) * (
        abs(log_scales) > math.log(MIN_RESCALE)
    )
    return [RESCALE_STEP**step for step in steps.tolist()]


def _prefetch_batches(
    samples: Iterable[CountingInput], object_scale: float
) -> Iterator[tuple[Sequence[CountingInput], Sequence[FeatureRequest], list[list[Pixels]]]]:
    """Decode ahead on threads, up to twice the tokens of a batch."""
    max_tokens = get_max_batch_tokens()
    pairs = ((sample, create_request(sample, object_scale)) for sample in samples)
    queue: deque[
        tuple[Sequence[CountingInput], Sequence[FeatureRequest], list[Future[list[Pixels]]]]
    ] = deque()
    with ThreadPoolExecutor(get_cpu_count()) as pool:

        def pop_batch() -> tuple[
            Sequence[CountingInput], Sequence[FeatureRequest], list[list[Pixels]]
        ]:
            batch, requests, futures = queue.popleft()
            return batch, requests, [future.result() for future in futures]

        for (grid, *_), group in groupby(pairs, lambda pair: (*pair[1][1:], pair[1].is_external)):
            for chunk in batched(group, max(1, max_tokens // math.prod(grid))):
                batch, requests = zip(*chunk, strict=True)
                futures = [pool.submit(load_request_pixels, request) for request in requests]
                queue.append((batch, requests, futures))
                while sum(math.prod(r.grid) for _, rs, _ in queue for r in rs) > 2 * max_tokens:
                    yield pop_batch()
        while queue:
            yield pop_batch()
