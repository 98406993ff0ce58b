"""Selecting a typical, a small and a large object in each image, preferably unoccluded."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.intp]
BOX_COLUMNS = ["x0", "y0", "x1", "y1"]
SIZE_QUANTILES = (0.5, 0.2, 0.8)  # typical, small, large
MIN_BOX_SIDE = 2  # px
CANDIDATE_COUNT = 24  # boxes whose overlap is computed for each selection
OBJECT_BATCH_SIZE = 20_000
# Each cost is relative to a difference of 1 in the logarithm of the box's side.
TRUNCATION_COST, OVERLAP_COST, SHAPE_COST, CLASS_COST = 10.0, 1.5, 0.5, 0.5


def select_instances(samples: pd.DataFrame, instances: pd.DataFrame) -> pd.DataFrame:
    """Return up to three rows of `instances` for each of `samples`, the typical one first."""
    boxes = instances[BOX_COLUMNS].to_numpy()
    owners = pd.Index(samples["record_id"]).get_indexer(pd.Index(instances["record_id"]))
    classes, _ = pd.factorize(instances["object_class"], use_na_sentinel=False)
    image_sizes = samples[["width", "height"]].to_numpy()
    usable = (owners >= 0) & ((boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= MIN_BOX_SIDE)
    rows = np.flatnonzero(usable)[np.argsort(owners[usable], kind="stable")]
    counts = np.bincount(owners[rows])[owners[rows]]
    selected = [rows[:0]]
    for count in np.unique(counts):  # images with equally many objects make one array
        batch = rows[counts == count].reshape(-1, count)
        batch_count = min(len(batch), batch.size // OBJECT_BATCH_SIZE + 1)
        for part in np.array_split(batch, batch_count):
            selections = select_boxes(boxes[part], classes[part], image_sizes[owners[part[:, 0]]])
            selected.append(np.take_along_axis(part, selections, axis=1).ravel())
    return instances.iloc[np.concatenate(selected)]


def select_boxes(boxes: FloatArray, classes: IntArray, image_sizes: IntArray) -> IntArray:
    """Return the indices of each image's selected boxes.

    Args:
        boxes: Images x objects x 4, as `BOX_COLUMNS` in pixels.
        classes: Images x objects.
        image_sizes: Images x 2, as width and height in pixels.
    """
    sides = np.log(boxes[..., 2:] - boxes[..., :2])
    size, elongation = sides.mean(axis=2), np.abs(sides[..., 0] - sides[..., 1])
    at_edge = (boxes[..., :2] < 1) | (boxes[..., 2:] > image_sizes[:, None] - 1)
    is_truncated = at_edge[..., 0] | at_edge[..., 1]
    is_complete = ~is_truncated | is_truncated.all(axis=1, keepdims=True)
    image = np.arange(len(boxes))[:, None]
    class_keys = classes * len(boxes) + image
    _, class_index, sizes = np.unique(class_keys, return_inverse=True, return_counts=True)
    base_cost = TRUNCATION_COST * is_truncated + CLASS_COST * (
        1 - sizes[class_index] / boxes.shape[1]
    )
    base_cost += SHAPE_COST * np.abs(elongation - _compute_quantile(elongation, is_complete, 0.5))

    selections = []
    for quantile in SIZE_QUANTILES[: boxes.shape[1]]:
        cost = (base_cost + np.abs(size - _compute_quantile(size, is_complete, quantile))).round(6)
        shortlist = np.argsort(cost, axis=1, kind="stable")[:, :CANDIDATE_COUNT]
        cost = cost[image, shortlist] + OVERLAP_COST * _measure_occlusion(
            boxes[image, shortlist], boxes
        )
        selections.append(
            selection := shortlist[image, cost.round(6).argmin(axis=1, keepdims=True)]
        )
        # A target's classes differ in appearance, so each common class should be selected.
        base_cost += CLASS_COST / len(SIZE_QUANTILES) * (classes == classes[image, selection])
        base_cost[image, selection] = np.inf
    return np.hstack(selections)


def _compute_quantile(values: FloatArray, mask: NDArray[np.bool_], quantile: float) -> FloatArray:
    """Return each row's quantile over `mask`. NumPy's `nanquantile` would loop over the rows."""
    ordered = np.sort(np.where(mask, values, np.inf), axis=1)
    position = quantile * (mask.sum(axis=1, keepdims=True) - 1)
    low, high = (
        np.take_along_axis(ordered, f(position).astype(int), 1) for f in (np.floor, np.ceil)
    )
    return np.asarray(low + (high - low) * (position % 1))


def _measure_occlusion(candidates: FloatArray, boxes: FloatArray) -> FloatArray:
    """Return the fraction of each of `candidates` that the image's other `boxes` cover."""
    low = np.maximum(candidates[:, :, None, :2], boxes[:, None, :, :2])
    shared = (np.minimum(candidates[:, :, None, 2:], boxes[:, None, :, 2:]) - low).clip(min=0)
    areas = (candidates[..., 2:] - candidates[..., :2]).prod(axis=2)
    return np.asarray((shared[..., 0] * shared[..., 1]).sum(axis=2) / areas - 1)
