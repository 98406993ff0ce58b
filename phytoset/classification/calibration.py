"""Temperature scaling, which turns logits into calibrated probabilities."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from phytoset.classification.photos import Logits

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.05, 20.0
MAX_CALIBRATION_IMAGES = 10_000  # enough to estimate one parameter


def compute_probabilities(logits: Logits, temperature: float) -> NDArray[np.float64]:
    """Return the softmax of `logits / temperature` for each image."""
    return np.exp(log_softmax(logits.astype(np.float64) / temperature, axis=1))


def fit_temperature(logits: Logits, labels: NDArray[np.int64]) -> float:
    """Return the temperature that minimises the cross-entropy of `logits` for `labels`.

    The n labels are smoothed by 1 / (n + 2), so that n correct predictions do not imply certainty.
    """
    if not len(labels):
        return 1.0
    smoothing, stride = 1 / (len(labels) + 2), 1 + len(labels) // MAX_CALIBRATION_IMAGES
    logits, labels = logits[::stride], labels[::stride]

    def compute_loss(log_temperature: float) -> float:
        log_probabilities = log_softmax(logits / np.float32(np.exp(log_temperature)), axis=1)
        label_term = log_probabilities[np.arange(len(labels)), labels].mean(dtype=float)
        uniform_term = log_probabilities.mean(dtype=float)
        return -float((1 - smoothing) * label_term + smoothing * uniform_term)

    bounds = np.log(MIN_TEMPERATURE), np.log(MAX_TEMPERATURE)
    return float(np.exp(minimize_scalar(compute_loss, bounds=bounds, method="bounded").x))
