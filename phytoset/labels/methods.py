"""Aggregating votes: the simple methods, and the selection of a method."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from phytoset.labels.plantnet import MIN_CONFIDENCE, aggregate_plantnet
from phytoset.labels.reliability import aggregate_by_reliability
from phytoset.labels.settings import AggregationMethod, ModelVoteMode
from phytoset.labels.vote_matrix import TOLERANCE, AggregationResult, VoteMatrix

MIN_MODEL_SCORE = 0.7
MIN_OVERLAPPING_OBSERVATIONS = 50  # with several votes; fewer do not determine reliabilities


class VoteResult(NamedTuple):
    """The aggregated labels, with the `method` that was used and the `reason` for it."""

    labels: pd.DataFrame  # observation, label, valid, confidence, agreement
    weights: pd.Series  # of the votes that counted, under their index in the input
    method: str
    reason: str


def vote(
    votes: pd.DataFrame, method: AggregationMethod = "auto", models: ModelVoteMode = "confident"
) -> VoteResult:
    """Aggregate `votes` into one label for each observation.

    Args:
        votes: Has `observation, user, label`, oldest first. Optional columns are `is_author`,
            `trusted`, `is_model` and a model's `score`.
        method: The aggregation method. `auto` selects one from the data.
        models: How the votes marked `is_model` count.
    """
    votes = _filter_model_votes(votes, method, models)
    matrix, reason = VoteMatrix(votes), "as set"
    if method == "auto":
        method, reason, result = _select_method(matrix, models == "invalidating")
    elif method == "plantnet":
        result = aggregate_plantnet(matrix, models == "invalidating")
    else:
        result = AGGREGATORS[method](matrix)
    columns = {
        "observation": matrix.observations,
        "label": matrix.labels[matrix.option_label[result.winner]],
        "valid": result.valid,
        "confidence": result.confidence.round(9),
        "agreement": result.agreement.round(9),
    }
    weights = pd.Series(result.weight.round(9), votes.index[matrix.is_latest])
    return VoteResult(pd.DataFrame(columns), weights, method, reason)


def aggregate_majority(matrix: VoteMatrix) -> AggregationResult:
    """Give every vote the weight 1. A label is valid with more than half of the votes."""
    weight = np.ones(len(matrix.user))
    winner, confidence, agreement = matrix.count_votes(weight)
    return AggregationResult(winner, agreement > 0.5 + TOLERANCE, confidence, agreement, weight)


def aggregate_two_thirds(matrix: VoteMatrix) -> AggregationResult:
    """As `aggregate_majority`, but a valid label needs two votes, and two thirds of all."""
    result = aggregate_majority(matrix)
    return result._replace(valid=(result.confidence >= 2) & (result.agreement >= 2 / 3 - TOLERANCE))


def aggregate_wawa(matrix: VoteMatrix) -> AggregationResult:
    """Weight each user by their rate of agreement with the majority."""
    agreed = matrix.is_for_winner(aggregate_majority(matrix).winner)
    weight = (np.bincount(matrix.user, agreed) / np.bincount(matrix.user))[matrix.user]
    winner, confidence, agreement = matrix.count_votes(weight)
    return AggregationResult(winner, agreement > 0.5 + TOLERANCE, confidence, agreement, weight)


AGGREGATORS = {
    "majority": aggregate_majority,
    "two-thirds": aggregate_two_thirds,
    "wawa": aggregate_wawa,
    "reliability": aggregate_by_reliability,
}


def _select_method(
    matrix: VoteMatrix, models_only_invalidate: bool
) -> tuple[AggregationMethod, str, AggregationResult]:
    """`reliability` needs several votes per observation, whereas `plantnet` needs many species."""
    overlap_count = int((np.bincount(matrix.observation) > 1).sum())
    summary = f"{overlap_count:,} of {len(matrix.observations):,} observations have several votes"
    plantnet = aggregate_plantnet(matrix, models_only_invalidate)
    if overlap_count < MIN_OVERLAPPING_OBSERVATIONS:
        return "plantnet", f"only {summary}", plantnet
    if matrix.is_model.any():
        return "plantnet", "it is the method that keeps a model's vote in check", plantnet
    if 2 * overlap_count >= len(matrix.observations):
        return "reliability", summary, aggregate_by_reliability(matrix)
    if (plantnet.weight[~matrix.trusted] >= MIN_CONFIDENCE).any():
        return "plantnet", f"only {summary}, and some users know many species", plantnet
    reason = "too few species for Pl@ntNet's weights to move"
    return "reliability", reason, aggregate_by_reliability(matrix)


def _filter_model_votes(
    votes: pd.DataFrame, method: AggregationMethod, models: ModelVoteMode
) -> pd.DataFrame:
    if "is_model" not in votes or not votes["is_model"].any():
        return votes
    if models == "user":
        return votes.drop(columns="is_model")
    if models == "ignored" or (models == "invalidating" and method not in ("auto", "plantnet")):
        return votes[~votes["is_model"]]
    if models == "confident" and "score" in votes:
        return votes[~(votes["is_model"] & (votes["score"] < MIN_MODEL_SCORE))]
    return votes
