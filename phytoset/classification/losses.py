"""Classification losses. Each takes (images, classes) logits and a class index per image."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

Criterion = Callable[[Tensor, Tensor], Tensor]


def create_criterion(name: str, class_counts: Tensor, k: int) -> Criterion:
    """Return the loss called `name`.

    Args:
        name: `cross-entropy`, `logit-adjusted` or `smooth-top-k`.
        class_counts: The number of training images of each class.
        k: The set size of `smooth-top-k`.
    """
    match name:
        case "smooth-top-k":
            return partial(compute_smooth_top_k_loss, k=min(k, len(class_counts) - 1))
        case "logit-adjusted":
            log_prior = (class_counts / class_counts.sum()).log()
            return partial(compute_logit_adjusted_loss, log_prior=log_prior)
    return F.cross_entropy


def compute_logit_adjusted_loss(logits: Tensor, labels: Tensor, log_prior: Tensor) -> Tensor:
    """Add `log_prior` in training only, so that the model does not learn it (Menon et al. 2021)."""
    return F.cross_entropy(logits + log_prior, labels)


def compute_smooth_top_k_loss(
    logits: Tensor, labels: Tensor, k: int, temperature: float = 1.0
) -> Tensor:
    """Return a soft hinge between the `k`-sets without and with the label (Berrada et al. 2018).

    The margin is 1. The sums over all sets are elementary symmetric polynomials of the other
    classes' exponentials. Each degree is a cumulative sum of the previous one, in log space.
    """
    scores = logits.float() / (k * temperature)
    indices = torch.arange(logits.shape[1] - 1, device=logits.device)
    other_scores = scores.gather(1, indices + (indices >= labels[:, None]))
    label_scores = scores.gather(1, labels[:, None])[:, 0]
    previous_sums, sums = torch.zeros_like(other_scores), other_scores.logcumsumexp(1)
    for degree in range(1, k):
        previous_sums, sums = sums, (other_scores[:, degree:] + sums[:, :-1]).logcumsumexp(1)
    violations = 1 / temperature + sums[:, -1] - previous_sums[:, -1] - label_scores
    return temperature * F.softplus(violations).mean()
