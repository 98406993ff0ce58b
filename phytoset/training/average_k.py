"""The threshold of average-k prediction, shared by the classifiers and their evaluation."""

import numpy as np
from numpy.typing import ArrayLike

TOP_K_VALUES = (1, 3, 5, 10)


def compute_average_k_threshold(probabilities: ArrayLike, image_count: int, k: int) -> float:
    """Return the probability that `k` classes per image reach on average.

    It is the midpoint of the last of the `image_count * k` highest `probabilities` and the next.
    Classes that are missing from `probabilities` count as 0.
    """
    values = np.ravel(probabilities)
    if (excluded_count := len(values) - image_count * k) <= 0:
        return 0.0
    boundary = [excluded_count - 1, excluded_count]
    return float(np.partition(values, boundary)[boundary].mean(dtype=float))
