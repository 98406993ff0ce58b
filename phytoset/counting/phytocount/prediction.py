"""Counting with bundled or trained weights."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby, islice
from typing import Any

from phytoset.counting.inputs import CountingInput, CountPrediction
from phytoset.counting.phytocount.adapted_weights import AdaptedWeights
from phytoset.counting.phytocount.backbone import BLOCKS, MAX_TILE_SIDE
from phytoset.counting.phytocount.features import FeatureLoader
from phytoset.counting.phytocount.inference import Detector
from phytoset.counting.phytocount.model import create_model, has_verifier
from phytoset.counting.phytocount.uncertainty import compute_interval
from phytoset.pretrained import DINOV2
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.weights import Weights


def preprocessing(config: ModelConfig) -> dict[str, Any]:
    """Return how an image becomes the model's input, for the weights' card."""
    return {"backbone": DINOV2.architecture, "blocks": BLOCKS, "tile": MAX_TILE_SIDE}


def predict(
    weights: Weights, inputs: list[CountingInput], config: ModelConfig, paths: ModelPaths
) -> Iterator[list[CountPrediction]]:
    """Yield each sample's counts, one for each of its exemplar subsets.

    A subset determines everything, including the zoom, so each one passes the backbone.
    """
    adapted = AdaptedWeights.from_tensors(weights)
    loader = FeatureLoader(DINOV2.resolve_weights_file(paths.backbone_path), paths.cache_directory)
    is_calibrated = has_verifier(weights)
    get_detector = cache(lambda blend: create_detector(adapted, blend, loader))
    for settings, group in groupby(inputs, lambda sample: adapted.get_settings(sample.category)):
        group_samples = list(group)
        subset_samples = (
            replace(sample, exemplars=[sample.exemplars[index] for index in subset])
            for sample in group_samples
            for subset in sample.exemplar_subsets
        )
        counts = (
            CountPrediction(
                len(detections.accepted_points),
                detections.accepted_points.round(1).tolist(),
                compute_interval(detections, settings.interval_factor) if is_calibrated else None,
            )
            for detections in get_detector(settings.blend).detect_objects(subset_samples)
        )
        for sample in group_samples:
            yield list(islice(counts, len(sample.exemplar_subsets)))


def create_detector(weights: AdaptedWeights, blend: float, loader: FeatureLoader) -> Detector:
    """Return a detector for `weights.blend_heads(blend)`.

    The base head estimates the scale, since a project's point labels do not train that output.
    """
    model = create_model(weights.blend_heads(blend))
    base_head = create_model(weights.base).head if blend else model.head
    return Detector(model, loader, base_head if base_head.estimates_size else None)
