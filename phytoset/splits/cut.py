"""Cutting a block of overlapping images, such as one drone flight, into regions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from phytoset.splits.problem import IntArray


def cut_block(units: pd.Series, pairs: IntArray, quotas: Mapping[str, float]) -> dict[str, str]:
    """Return a split for the `units` of one block, or nothing if it cannot be cut.

    Test grows breadth-first from one end of the block and val from the other, which keeps their
    borders short. Single images on a border get no split; those adjacent to two regions are later
    rejected, and form a buffer.

    Args:
        units: The unit of each row.
        pairs: The positions of overlapping rows.
        quotas: The approximate number of rows for each split.
    """
    node, names = pd.factorize(units)
    sizes = np.bincount(node)
    edges = node[pairs].reshape(-1, 2).T
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(len(names),) * 2).tocsr()

    def traverse_graph(start: int) -> IntArray:
        return breadth_first_order(graph, start, return_predecessors=False).astype(np.int64)

    def find_adjacent(region: np.ndarray) -> np.ndarray:
        return np.asarray((graph @ region > 0) & (sizes == 1))

    split = np.full(len(names), "train")
    start = int(traverse_graph(0)[-1])
    for name in ("test", "val"):
        order = traverse_graph(start)
        start = int(order[-1])
        available = order[((split == "train") & ~find_adjacent(split != "train"))[order]]
        region = available[np.cumsum(sizes[available]) - sizes[available] < quotas[name]]
        trial = split.copy()
        trial[region] = name
        train_size = sizes[(trial == "train") & ~find_adjacent(trial != "train")].sum()
        if train_size >= sizes[region].sum():
            split = trial
    if (split == "train").all():
        return {}
    is_assigned = (split != "train") | ~find_adjacent(split != "train")
    return dict(zip(names[is_assigned], split[is_assigned].tolist(), strict=True))
