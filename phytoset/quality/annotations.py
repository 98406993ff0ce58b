"""Checks of the annotations. Each returns a count by `record_id`, and omits zeros."""

import numpy as np
import pandas as pd

RECORD_OFFSET = 1e6  # px along a third axis, which lets one k-d tree serve all records


def count_points_outside(records: pd.DataFrame, instances: pd.DataFrame) -> pd.Series:
    """Count the points that lie outside their image."""
    points = instances[["record_id", "x", "y"]].merge(records[["record_id", "width", "height"]])
    inside = points["x"].between(0, points["width"]) & points["y"].between(0, points["height"])
    return points.loc[~inside, "record_id"].value_counts()


def count_coincident_points(instances: pd.DataFrame, spacing: float) -> pd.Series:
    """Count the points with a neighbour within `spacing` times their box's shorter side."""
    if instances.empty:
        return pd.Series()
    from scipy.spatial import KDTree

    offsets = instances["record_id"].factorize()[0] * RECORD_OFFSET
    points = np.column_stack([instances["x"], instances["y"], offsets])
    distances, _ = KDTree(points).query(points, k=[2], distance_upper_bound=RECORD_OFFSET / 10)
    side = np.minimum(instances["x1"] - instances["x0"], instances["y1"] - instances["y0"])
    is_coincident: pd.Series = np.ravel(distances).round(3) < spacing * side
    return instances["record_id"][is_coincident].value_counts()


def count_empty_exemplars(exemplars: pd.DataFrame, instances: pd.DataFrame) -> pd.Series:
    """Count the exemplar boxes that contain no point."""
    pairs = exemplars.merge(instances[["record_id", "x", "y"]], how="left")
    x, y = pairs["x"], pairs["y"]
    is_inside = x.between(pairs["x0"], pairs["x1"]) & y.between(pairs["y0"], pairs["y1"])
    has_point = is_inside.groupby([pairs["record_id"], pairs["exemplar"]]).any()
    return has_point[~has_point].groupby("record_id").size()
