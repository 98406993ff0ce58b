"""What the three query-based detectors share. They require the `detr` extra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from phytoset.counting.baselines.base import BaselineCounter
from phytoset.counting.baselines.geometry import get_box_sizes, is_inside
from phytoset.counting.baselines.samples import Sample
from phytoset.errors import InputError
from phytoset.pretrained import resolve_weights
from phytoset.training.hardware import to_device

PRIOR_LOGIT = -4.6  # added to untrained logits, for an initial object probability of 0.01
FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2
NON_FINITE_COST = 1e6


class DetectionCounter(BaselineCounter):
    """A prediction has one `x, y, weight` row per object, and the count is the sum of weights."""

    def count_objects(self, prediction: Tensor, sample: Sample) -> float:
        return float(_select_counted_rows(prediction, sample)[:, 2].sum())

    def locate_objects(self, prediction: Tensor, sample: Sample) -> Tensor:
        points, region = _select_counted_rows(prediction, sample)[:, :2], sample.counted_region
        return (points - region[:2]) / get_box_sizes(region)


def create_detections(points: Tensor) -> Tensor:
    """Return a prediction that has weight 1 at each of `points`."""
    return torch.cat([points, points.new_ones(len(points), 1)], dim=1)


def import_transformers() -> Any:
    """Return the transformers package with its logging silenced, or raise InputError."""
    try:
        import transformers
    except ModuleNotFoundError:
        raise InputError(
            "counting-detr, countgd and groundingrec require the transformers package. "
            "Install it with `pip install 'phytoset[detr]'`."
        ) from None
    logging: Any = transformers.logging
    logging.set_verbosity_error()  # `load_transformers_model` reports missing weights
    logging.disable_progress_bar()
    return transformers


def find_model_directory(source: str, *file_names: str) -> Path:
    """Return the directory of `source` with its weights, its configuration and `file_names`."""
    return resolve_weights(source, "config.json", *file_names).parent


def load_transformers_model(
    model_class: Any, source: str, optional_key: str | None = None, **arguments: Any
) -> Any:
    """Load a pretrained transformers model, and raise InputError if a tensor is missing.

    Args:
        model_class: The class to instantiate.
        source: Hub name or directory.
        optional_key: Tensors whose keys contain this text may be missing.
        **arguments: Passed to `from_pretrained`.
    """
    directory = find_model_directory(source)
    model, report = model_class.from_pretrained(directory, output_loading_info=True, **arguments)
    missing = [
        name for name in report["missing_keys"] if not (optional_key and optional_key in name)
    ]
    if missing:
        raise InputError(
            f"{source} contains a different network than this method requires: it has no "
            f"tensor for {min(missing)}. Correct the model's option `weights`."
        )
    return model


def match_queries(costs: Tensor, object_counts: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Solve several assignment problems with a single transfer from the device.

    Args:
        costs: Shape (problems, queries, objects), padded along the last dimension.
        object_counts: The number of objects in each problem.

    Returns:
        The problem, query and object index of every match.
    """
    host_costs = costs.detach().nan_to_num(NON_FINITE_COST, NON_FINITE_COST).cpu().numpy()
    matches = []
    for index, object_count in enumerate(object_counts):
        queries, objects = linear_sum_assignment(host_costs[index, :, :object_count])
        matches.append(np.stack([np.full_like(queries, index), queries, objects]))
    problems, queries, objects = to_device(torch.from_numpy(np.concatenate(matches, axis=1)))
    return problems, queries, objects


def compute_l1_distances(predicted: Tensor, expected: Tensor) -> Tensor:
    """Return (..., predicted, expected) distances. `torch.cdist` is slow on CUDA for p=1."""
    return (predicted[..., None, :] - expected[..., None, :, :]).abs().sum(dim=-1)


def compute_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the elementwise focal loss of `logits` for the binary `targets`."""
    losses: Tensor = sigmoid_focal_loss(logits, targets, FOCAL_ALPHA, FOCAL_GAMMA)
    return losses


def compute_focal_cost(logits: Tensor) -> Tensor:
    """Return the increase in the focal loss of each of `logits` if its target becomes positive."""
    positive_loss = compute_focal_loss(logits, torch.ones_like(logits))
    return positive_loss - compute_focal_loss(logits, torch.zeros_like(logits))


def _select_counted_rows(prediction: Tensor, sample: Sample) -> Tensor:
    return prediction[is_inside(prediction[:, :2], sample.counted_region[None])[0]]
