"""Estimating each user's reliability from their agreement with the others.

A user is correct with their own probability, and otherwise makes the crowd's errors. That is the
prior of the user's confusion matrix, which deviates from it only as far as the votes support. All
estimates are leave-one-out, so that a vote cannot confirm itself.
"""

import numpy as np

from phytoset.labels.vote_matrix import (
    MIN_AGREEMENT,
    TOLERANCE,
    AggregationResult,
    FloatArray,
    IntArray,
    VoteMatrix,
    index_pairs,
    sum_by_group,
)

MIN_PROBABILITY = 0.9
PSEUDO_VOTES = 4  # pull each user's accuracy towards the crowd's
PRIOR_STRENGTHS = (4, 16, 64, 256, 4096)
MAX_ITERATIONS = 50
CONVERGENCE_TOLERANCE = 1e-3  # of any posterior probability
MIN_WEIGHT = 1e-3


def aggregate_by_reliability(matrix: VoteMatrix) -> AggregationResult:
    """Aggregate by expectation maximisation. `confidence` is the label's posterior probability."""
    class_count = max(2, len(matrix.labels))
    vote, option = _pair_votes_with_options(matrix)
    user, truth, voted_label = matrix.user[vote], matrix.option_label[option], matrix.label[vote]
    is_correct = truth == voted_label
    user_row, *_ = index_pairs(user, truth, class_count)
    user_cell, *_ = index_pairs(user_row, voted_label, class_count)
    crowd_cell, *_ = index_pairs(truth, voted_label, class_count)
    votes_cast = np.bincount(matrix.observation)
    is_checked = votes_cast[matrix.observation] > 1  # a single vote is no evidence
    equal_vote_count = np.bincount(matrix.option)[matrix.option[vote]]
    unproposed = class_count - np.bincount(matrix.option_observation)

    posterior = np.bincount(matrix.option) / votes_cast[matrix.option_observation]
    for _ in range(MAX_ITERATIONS):
        correct_mass = posterior[matrix.option] * is_checked
        crowd_accuracy = (correct_mass.sum() + 1) / (is_checked.sum() + 2)
        accuracy = (_sum_others(matrix.user, correct_mass) + PSEUDO_VOTES * crowd_accuracy) / (
            _sum_others(matrix.user, is_checked.astype(float)) + PSEUDO_VOTES
        )
        mass = posterior[option] * is_checked[vote]
        errors = mass * ~is_correct
        # The whole observation is left out here, or two equal errors would support each other.
        error_count = sum_by_group(crowd_cell, errors)[crowd_cell] - errors * equal_vote_count
        error_total = sum_by_group(truth, errors)[truth] - sum_by_group(option, errors)[option]
        error_rate = _shrink_rates(error_count, error_total, 1 / (class_count - 1), errors)
        prior = np.where(is_correct, accuracy[vote], (1 - accuracy[vote]) * error_rate)
        log_likelihood = np.log(
            _shrink_rates(_sum_others(user_cell, mass), _sum_others(user_row, mass), prior, mass)
        )

        score = sum_by_group(option, log_likelihood)
        all_wrong = sum_by_group(matrix.observation, np.log((1 - accuracy) / (class_count - 1)))
        max_score = np.maximum(np.maximum.reduceat(score, matrix.starts), all_wrong)
        likelihood = np.exp(score - max_score[matrix.option_observation])
        unproposed_likelihood = unproposed * np.exp(all_wrong - max_score)
        total = sum_by_group(matrix.option_observation, likelihood) + unproposed_likelihood
        posterior, previous = likelihood / total[matrix.option_observation], posterior
        if np.abs(posterior - previous).max(initial=0) < CONVERGENCE_TOLERANCE:
            break
    weight = np.log((class_count - 1) * accuracy / (1 - accuracy)).clip(min=MIN_WEIGHT)
    winner, _, agreement = matrix.count_votes(weight, matrix.find_winners(posterior))
    confidence = posterior[winner].round(6)
    valid = (confidence >= MIN_PROBABILITY) & (np.bincount(matrix.option)[winner] >= 2)
    # Errors on hard images are correlated, which the model ignores.
    valid &= agreement >= MIN_AGREEMENT - TOLERANCE
    return AggregationResult(winner, valid, confidence, agreement, weight)


def _pair_votes_with_options(matrix: VoteMatrix) -> tuple[IntArray, IntArray]:
    """Return the indices of every vote paired with every option of its observation."""
    options = np.bincount(matrix.option_observation)[matrix.observation]
    vote = np.repeat(np.arange(len(options)), options)
    offset = np.arange(len(vote)) - np.repeat(options.cumsum() - options, options)
    return vote, matrix.starts[matrix.observation[vote]] + offset


def _shrink_rates(
    counts: FloatArray, totals: FloatArray, prior: FloatArray | float, mass: FloatArray
) -> FloatArray:
    """Shrink rates towards `prior`, by the strength that best predicts the held-out votes."""
    rates = ((counts.clip(min=0) + k * prior) / (totals + k) for k in PRIOR_STRENGTHS)
    return np.asarray(max(rates, key=lambda rate: (mass * np.log(rate)).sum()))


def _sum_others(group: IntArray, values: FloatArray) -> FloatArray:
    """Return for each of `values` the sum of the others in its `group`."""
    rest: FloatArray = sum_by_group(group, values)[group] - values
    return rest.clip(min=0)
