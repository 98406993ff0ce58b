"""Converting a table of rows to a `PartitionProblem`, and its solution to a column."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from phytoset.splits.milp import PartitionSolution, solve_partition
from phytoset.splits.problem import UNASSIGNED, CoverageConstraint, PartitionProblem
from phytoset.splits.settings import ObjectiveWeights


def partition_rows(
    rows: pd.DataFrame, fractions: Mapping[str, float], weights: ObjectiveWeights
) -> tuple[pd.Series, PartitionSolution]:
    """Return the split of each row, and the solution.

    Args:
        rows: Has `block, organ, scale, images, points`, and optionally `pinned`.
        fractions: Each split's target fraction, by name.
        weights: The cost of missing a target by one image and by one point.
    """
    names = list(fractions)
    rows = rows.assign(block=pd.factorize(rows["block"])[0])
    blocks = rows.reindex(columns=["block", "images", "points", "pinned"]).groupby("block")
    pinned = blocks["pinned"].first().map({name: index for index, name in enumerate(names)})
    problem = PartitionProblem(
        sizes=blocks[["images", "points"]].sum().to_numpy(dtype=np.int64),
        fractions=np.array(list(fractions.values())),
        weights=np.array([weights.images, weights.points], dtype=float),
        constraints=_build_constraints(rows, fractions),
        pinned=np.asarray(pinned.astype(float).fillna(UNASSIGNED), dtype=np.int64),
    )
    solution = solve_partition(problem)
    splits = np.array(names)[solution.assignment[rows["block"]]]
    return pd.Series(splits, index=rows.index, dtype="str"), solution


def assign_folds(rows: pd.DataFrame, fold_count: int, weights: ObjectiveWeights) -> pd.Series:
    """Return each row's fold, from 1 to `fold_count`. Folds are equal and hold whole blocks."""
    fractions = {f"{fold}": 1 / fold_count for fold in range(1, fold_count + 1)}
    assigned, _ = partition_rows(rows.drop(columns="pinned", errors="ignore"), fractions, weights)
    return assigned.astype(int)


def _build_constraints(
    rows: pd.DataFrame, fractions: Mapping[str, float]
) -> list[CoverageConstraint]:
    """Require every organ in train and every scale in every split; above all, no empty split."""
    splits = {index: name for index, (name, fraction) in enumerate(fractions.items()) if fraction}
    constraints = [
        CoverageConstraint(sorted(set(blocks)), 0, f"train has no {organ}")
        for organ, blocks in rows.groupby("organ")["block"]
        if "train" in fractions
    ]
    for scale, blocks in rows.groupby("scale")["block"]:
        unit_count = blocks.nunique()
        cause = f"only {unit_count} {scale} unit{'s' * (unit_count > 1)} for {len(splits)} splits"
        if unit_count >= len(splits):
            cause = "its units are pinned, placed earlier or needed for an organ"
        constraints += [
            CoverageConstraint(sorted(set(blocks)), split, f"{name} has no {scale} ({cause})")
            for split, name in splits.items()
        ]
    all_blocks, min_priority = sorted(set(rows["block"])), len(constraints) + 1
    for split, name in splits.items():
        priority = min_priority * (2 if split == 0 else 1)
        constraints.append(CoverageConstraint(all_blocks, split, f"{name} is empty", priority))
    return constraints
