"""Votes as arrays, and the weighted count that all aggregation methods use."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

IntArray = NDArray[np.intp]
FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]

MIN_AGREEMENT = 0.7
TOLERANCE = 1e-9


class AggregationResult(NamedTuple):
    """A method's result. `weight` has an entry per vote, and the other arrays per observation."""

    winner: IntArray
    valid: BoolArray
    confidence: FloatArray
    agreement: FloatArray
    weight: FloatArray


class VoteMatrix:
    """Each user's latest vote on each observation, as integer codes.

    An *option* is a label that was proposed for an observation. Options are sorted by observation,
    and `starts` holds each observation's first.
    """

    def __init__(self, votes: pd.DataFrame) -> None:
        observation, self.observations = pd.factorize(votes["observation"])
        user, self.users = pd.factorize(votes["user"])
        label, self.labels = pd.factorize(votes["label"], sort=True)
        pa.default_memory_pool().release_unused()  # the memory that `factorize` used
        # A user's latest vote replaces their earlier ones.
        self.is_latest = ~pd.Index(observation * len(self.users) + user).duplicated(keep="last")
        self.observation, self.user = observation[self.is_latest], user[self.is_latest]
        self.label = label[self.is_latest]
        del observation, user, label
        self.is_author, self.is_model, self.trusted = (
            votes[flag].to_numpy(dtype=bool)[self.is_latest]
            if flag in votes
            else np.zeros(len(self.user), dtype=bool)
            for flag in ("is_author", "is_model", "trusted")
        )
        self.option, self.option_observation, self.option_label = index_pairs(
            self.observation, self.label, len(self.labels)
        )
        self.starts = np.flatnonzero(np.diff(self.option_observation, prepend=-1))

    def find_winners(self, scores: FloatArray) -> IntArray:
        """Return each observation's option with the highest of `scores`, or the first in a tie."""
        highest = np.maximum.reduceat(scores, self.starts)[self.option_observation]
        leaders = np.flatnonzero(scores >= highest - TOLERANCE)
        return leaders[np.diff(self.option_observation[leaders], prepend=-1) > 0]

    def count_votes(
        self, weight: FloatArray, winner: IntArray | None = None
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """Return the winning options, their summed `weight`, and its fraction of the total."""
        support = sum_by_group(self.option, weight)
        winner = self.find_winners(support) if winner is None else winner
        total = sum_by_group(self.option_observation, support)
        return winner, support[winner], support[winner] / np.maximum(total, TOLERANCE)

    def is_for_winner(self, winner: IntArray) -> BoolArray:
        """Return for each vote whether its option is in `winner`."""
        is_winner = np.zeros(len(self.option_label), dtype=bool)
        is_winner[winner] = True
        return is_winner[self.option]


def sum_by_group(group: IntArray, values: FloatArray) -> FloatArray:
    """Return the sum of `values` for each index in `group`."""
    return np.bincount(group, values).astype(np.float64, copy=False)


def index_pairs(
    major: IntArray, minor: IntArray, minor_count: int
) -> tuple[IntArray, IntArray, IntArray]:
    """Return each row's index among the sorted distinct pairs, and each index's two parts."""
    distinct, index = np.unique(major * minor_count + minor, return_inverse=True)
    return index, distinct // minor_count, distinct % minor_count
