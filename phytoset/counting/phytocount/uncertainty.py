"""Prediction intervals for counts, from signals that inference yields at no extra cost.

The error is measured as the difference of log(1 + count). Its scale is a log-linear function of
the signals. `benchmarks/counting.py intervals` fits and cross-validates the constants.
"""

import math
from collections.abc import Sequence

import numpy as np

from phytoset.counting.inputs import CountInterval
from phytoset.counting.phytocount.inference import Detections

COVERAGE = 0.9
# The log of the interval's half-width is the intercept plus the weighted signals.
INTERCEPT = 1.593
SIGNAL_WEIGHTS = {
    "log_count": -0.034,
    "mean_confidence": -3.349,
    "log_rounding_error": 0.879,
    "log_disagreement": -0.608,
    "verifier_doubt": 1.138,
    "log_rejection_ratio": 1.24,
}
MAX_HALF_WIDTH = math.log(20)
REVIEW_HALF_WIDTH = 0.519  # a count with a wider interval is flagged
MIN_CALIBRATION_COUNT = 9  # the fewest images that have a conformal quantile at COVERAGE
MIN_INTERVAL_FACTOR = 0.25


def compute_signals(detections: Detections) -> dict[str, float]:
    """Return the predictors of an image's count error."""
    count, candidate_count = len(detections.accepted_points), len(detections.points)
    probabilities = detections.probabilities
    return {
        "log_count": math.log1p(count),
        "mean_confidence": detections.confidences.sum() / (candidate_count + 1),
        "log_rounding_error": math.log((detections.rounding_error + 0.5) / (candidate_count + 1)),
        "log_disagreement": math.log((detections.flip_disagreement + 0.5) / (candidate_count + 1)),
        "verifier_doubt": math.log1p(4 * (probabilities * (1 - probabilities)).sum() / (count + 1)),
        "log_rejection_ratio": math.log((candidate_count + 1) / (count + 1)),
    }


def compute_half_width(detections: Detections) -> float:
    """Return the half-width of the default interval, in log(1 + count)."""
    signals = compute_signals(detections)
    return math.exp(INTERCEPT + sum(signals[name] * w for name, w in SIGNAL_WEIGHTS.items()))


def compute_interval(detections: Detections, factor: float = 1.0) -> CountInterval:
    """Return the interval of the count of `detections`, `factor` times as wide as the default."""
    half_width = min(factor * compute_half_width(detections), MAX_HALF_WIDTH)
    log_count = math.log1p(len(detections.accepted_points))
    low, high = (round(math.expm1(log_count + offset)) for offset in (-half_width, half_width))
    return CountInterval(max(0, low), high, half_width > REVIEW_HALF_WIDTH)


def calibrate_interval_factor(
    detections: Sequence[Detections], true_counts: Sequence[int]
) -> float:
    """Return the conformal `factor` for held-out predictions, or 1 if there are too few."""
    if len(detections) < MIN_CALIBRATION_COUNT:
        return 1.0
    scores = [
        abs(math.log1p(len(result.accepted_points)) - math.log1p(count))
        / compute_half_width(result)
        for result, count in zip(detections, true_counts, strict=True)
    ]
    rank = math.ceil(COVERAGE * (len(scores) + 1))
    return max(MIN_INTERVAL_FACTOR, float(np.sort(scores)[rank - 1]))
