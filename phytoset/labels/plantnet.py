"""Pl@ntNet's weighted majority (Lefort et al. 2024): a user's weight grows with their species."""

import numpy as np

from phytoset.labels.vote_matrix import (
    MIN_AGREEMENT,
    TOLERANCE,
    AggregationResult,
    FloatArray,
    IntArray,
    VoteMatrix,
    index_pairs,
)

MIN_CONFIDENCE = 2.0
TRUSTED_WEIGHT = MIN_CONFIDENCE  # just enough to validate alone
MODEL_WEIGHT = 1.7  # enough to invalidate a single expert's label, too little to validate alone
MAX_ITERATIONS = 100


def compute_user_weight(species: IntArray) -> FloatArray:
    """Return the weight of users who have each correctly identified `species` species."""
    return np.asarray(species**0.5 - species**0.2 + np.log(2.1))


def aggregate_plantnet(
    matrix: VoteMatrix, models_only_invalidate: bool = False
) -> AggregationResult:
    """Alternate between labelling by weight and weighting users by their correct species.

    With `models_only_invalidate`, a model's vote counts only against the label of the other votes.
    """
    # An index for each distinct user and label.
    pair_index, pair_user, _ = index_pairs(matrix.user, matrix.label, len(matrix.labels))
    fixed = np.flatnonzero(matrix.trusted | matrix.is_model)
    fixed_weight = np.where(matrix.trusted[fixed], TRUSTED_WEIGHT, MODEL_WEIGHT)
    species = np.zeros(len(matrix.users), dtype=np.intp)
    seen: set[bytes] = set()
    while species.tobytes() not in seen and len(seen) < MAX_ITERATIONS:  # the rule can cycle
        seen.add(species.tobytes())
        weight = compute_user_weight(species)[matrix.user]
        weight[fixed] = fixed_weight
        if models_only_invalidate:
            winner, *_ = matrix.count_votes(weight * ~matrix.is_model)
            weight[matrix.is_model & matrix.is_for_winner(winner)] = 0
            winner, confidence, agreement = matrix.count_votes(weight, winner)
        else:
            winner, confidence, agreement = matrix.count_votes(weight)
        valid = (confidence >= MIN_CONFIDENCE - TOLERANCE) & (
            agreement >= MIN_AGREEMENT - TOLERANCE
        )

        authored, voted = np.zeros((2, len(pair_user)), dtype=bool)
        authored[pair_index[matrix.is_for_winner(winner[valid]) & matrix.is_author]] = True
        voted[pair_index[matrix.is_for_winner(winner) & ~matrix.is_author]] = True
        species = np.bincount(pair_user[authored], minlength=len(species))
        # A species that the user only voted for counts a tenth. Halves are rounded up.
        species += (np.bincount(pair_user[voted & ~authored], minlength=len(species)) + 5) // 10
    return AggregationResult(winner, valid, confidence, agreement, weight)
