"""Rejecting the rows that would connect two splits."""

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from phytoset.schema.rejections import build_rejections
from phytoset.splits.history import KEY_COLUMNS, SPLIT_ORDER, SplitByKey, get_key_splits
from phytoset.splits.problem import IntArray


def reject_split_conflicts(
    rows: pd.DataFrame, pairs: IntArray, split_by_key: SplitByKey
) -> pd.DataFrame:
    """Return rejections for the `rows` that would connect two splits.

    `pairs` holds the positions of overlapping rows. Images in `split_by_key` have precedence.
    """
    key_splits = get_key_splits(rows, split_by_key)
    has_conflict = key_splits.groupby(rows["block"]).nunique() > 1
    scene_splits = rows["scene"].map(split_by_key).astype(SPLIT_ORDER)
    conflicting = scene_splits[rows["block"].map(has_conflict)]
    order = conflicting.sort_values(kind="stable").index.to_numpy()
    joined = pd.Series(_find_conflicts(rows[KEY_COLUMNS], pairs, split_by_key, order), dtype="str")
    detail = "It would tie " + joined + " together, by an overlap, a copy, its group or its unit."
    return build_rejections(rows.loc[joined.index], "splits", "ties-two-splits", detail)


def _find_conflicts(
    keys: pd.DataFrame, pairs: IntArray, split_by_key: SplitByKey, order: IntArray
) -> dict[int, str]:
    """Accept the rows in `order`, and return each rejected one with the splits that it would join.

    A row joins its keys to one another, and to those of the paired rows that were accepted earlier.
    """
    members = {
        row: [key for key in values if isinstance(key, str)]
        for row, values in zip(order.tolist(), keys.iloc[order].to_numpy(), strict=True)
    }
    neighbours = defaultdict(list)
    for row, neighbour in pairs[np.isin(pairs[:, 0], order)].tolist():
        neighbours[row].append(neighbour)
    blocks: DisjointSet[str] = DisjointSet(key for keys in members.values() for key in keys)
    split_by_root, accepted, conflicts = dict(split_by_key), set[int](), {}
    for row, row_keys in members.items():
        joined = row_keys + [members[other][0] for other in neighbours[row] if other in accepted]
        splits = {split_by_root[blocks[key]] for key in joined if blocks[key] in split_by_root}
        if len(splits) > 1:
            conflicts[row] = " and ".join(sorted(splits))
            continue
        for key in joined:
            blocks.merge(row_keys[0], key)
        if splits:
            split_by_root[blocks[row_keys[0]]] = splits.pop()
        accepted.add(row)
    return conflicts
