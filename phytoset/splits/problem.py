"""The partition problem of TPC-268."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]

UNASSIGNED = -1
TOLERANCE = 1e-6


class CoverageConstraint(NamedTuple):
    """At least one of `blocks` should lie in `split`. Otherwise `shortfall` is reported."""

    blocks: list[int]
    split: int
    shortfall: str
    priority: int = 1


@dataclass(frozen=True)
class PartitionProblem:
    """Assign each block to a split. Both are identified by their index."""

    sizes: IntArray  # a row for each block: its images and its points
    fractions: FloatArray  # the target of each split
    weights: FloatArray  # of an image and of a point
    constraints: list[CoverageConstraint]
    pinned: IntArray  # the split of each block, or `UNASSIGNED`

    @cached_property
    def targets(self) -> FloatArray:
        """The ideal images and points, with a row for each split."""
        return np.outer(self.fractions, self.sizes.sum(axis=0))

    @property
    def open_splits(self) -> list[int]:
        """The splits whose target is not zero."""
        return [split for split, fraction in enumerate(self.fractions) if fraction]

    @property
    def integer_targets(self) -> IntArray:
        """The integers that are nearest to `targets` and have the same column sums."""
        floors = np.floor(self.targets).astype(np.int64)
        ranks = np.argsort(floors - self.targets, axis=0, kind="stable").argsort(axis=0)
        return np.asarray(floors + (ranks < self.sizes.sum(axis=0) - floors.sum(axis=0)))

    def compute_totals(self, assignment: IntArray) -> IntArray:
        """Return the images and points of `assignment`, with a row for each split."""
        return np.asarray((assignment == np.arange(len(self.fractions))[:, None]) @ self.sizes)

    def compute_objective(self, assignment: IntArray) -> float:
        """Return the weighted absolute deviation of `assignment` from `targets`."""
        return self._compute_cost(self.compute_totals(assignment))

    @property
    def rounding_bound(self) -> float:
        """A lower bound: the objective if blocks could be divided freely."""
        return self._compute_cost(self.integer_targets)

    def _compute_cost(self, totals: IntArray) -> float:
        return float((np.abs(totals - self.targets) @ self.weights).sum())
