"""Split units, scenes, and the connected components that form blocks."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from phytoset.splits.problem import IntArray
from phytoset.vocabulary import RANKS


def build_unit_names(rows: pd.DataFrame, by: str) -> pd.Series:
    """Return each row's unit: its taxon at the rank in `by`, or the lowest known rank above it.

    `by` is a `SplitUnit`. If it ends in `-organ`, the organ is appended.
    """
    rank, _, with_organ = by.partition("-")
    depth = RANKS.index(rank) + 1
    # The lower ranks and `taxon` are a fallback for unresolved names and plain categories.
    order = [*reversed(RANKS[:depth]), *RANKS[depth:], "taxon"]
    taxon = pd.Series(index=rows.index, dtype="str")
    for name in filter(rows.__contains__, order):
        taxon = taxon.fillna(rows[name])
    return taxon + (" / " + rows["organ"].astype("str")).fillna("") if with_organ else taxon


def label_components(node_count: int, first: IntArray, second: IntArray) -> IntArray:
    """Return the component of each node. `first` and `second` are the ends of the edges."""
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def get_scene_ids(image_ids: pd.Series, ties: pd.DataFrame) -> pd.Series:
    """Return each image's scene id: the lowest image id among it and its copies in `ties`."""
    copies = ties[ties["relation"] == "copy"]
    ends, ids = pd.factorize(pd.concat([copies["image_id"], copies["other_id"]]), sort=True)
    components = label_components(len(ids), *ends.reshape(2, -1))
    _, first_indices = np.unique(components, return_index=True)
    return (
        image_ids.map(pd.Series(ids[first_indices[components]], ids))
        .astype("str")
        .fillna(image_ids)
    )


def find_overlapping_rows(scenes: pd.Series, ties: pd.DataFrame) -> IntArray:
    """Return the position pairs, in both orders, of the `scenes` that overlap in `ties`."""
    overlaps = ties[ties["relation"] == "overlap"]
    ends = ["image_id", "other_id"]
    pairs = pd.DataFrame({end: get_scene_ids(overlaps[end], ties) for end in ends})
    positions = pd.DataFrame({"scene": scenes.to_numpy(), "row": np.arange(len(scenes))})
    for end in ends:
        pairs = pairs.astype({end: "str"}).merge(positions.set_axis([end, f"{end}_row"], axis=1))
    rows = pairs[["image_id_row", "other_id_row"]].to_numpy(dtype=np.int64)
    return np.concatenate([rows, rows[:, ::-1]])


def label_blocks(keys: pd.DataFrame, pairs: IntArray) -> IntArray:
    """Return each row's block. Rows are connected by `pairs`, or by equal `keys` in a column."""
    edges = [pairs.T]
    for name in keys:
        codes, _ = pd.factorize(keys[name])
        rows = np.flatnonzero(codes >= 0)
        _, first = np.unique(codes[rows], return_index=True)
        edges.append(np.stack([rows, rows[first][codes[rows]]]))
    return label_components(len(keys), *np.hstack(edges))
