"""The localisation metrics of predicted points."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from phytoset.release import Release

MATCH_RADIUS = 0.5  # As a fraction of the median exemplar's side.


def count_point_matches(predicted: ArrayLike, annotated: ArrayLike, max_distance: float) -> int:
    """Return the size of a maximum one-to-one matching within `max_distance` pixels."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching
    from scipy.spatial import KDTree

    first, second = (KDTree(np.reshape(points, (-1, 2))) for points in (predicted, annotated))
    pairs = first.sparse_distance_matrix(second, max_distance, output_type="ndarray")
    adjacency = csr_array((np.ones(len(pairs)), (pairs["i"], pairs["j"])), (first.n, second.n))
    return int(np.sum(maximum_bipartite_matching(adjacency) >= 0))


def compute_point_metrics(release: Release, scored: pd.DataFrame) -> dict[str, float]:
    """Return precision and recall, pooled over the rows of `scored` that have `points`."""
    scored = scored[scored["points"].notna()]
    if scored.empty:
        return {}
    boxes = release.exemplars
    sides = ((boxes["x1"] - boxes["x0"]) * (boxes["y1"] - boxes["y0"])) ** 0.5
    radii = sides.groupby(boxes["record_id"]).median() * MATCH_RADIUS
    row_indices = release.instances.groupby("record_id").indices
    coordinates = release.instances[["x", "y"]].to_numpy()
    match_count = 0
    for record_id, points in zip(scored["record_id"], scored["points"], strict=True):
        annotated = coordinates[np.asarray(row_indices.get(record_id, []), int)]
        match_count += count_point_matches(list(points), annotated, radii[record_id])
    totals = {
        "point_precision": scored["points"].map(len).sum(),
        "point_recall": scored["count"].sum(),
    }
    return {name: match_count / total for name, total in totals.items() if total}
