from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from phytoset.classification.calibration import compute_probabilities, fit_temperature
from phytoset.classification.losses import compute_smooth_top_k_loss, create_criterion


@given(st.integers(0, 999), st.integers(2, 7), st.integers(1, 6), st.sampled_from([0.1, 1.0]))
def test_smooth_top_k_loss_equals_its_sum_over_all_sets(seed, class_count, k, temperature):
    k, label = min(k, class_count - 1), seed % class_count
    logits = torch.tensor(np.random.default_rng(seed).normal(0, 20, class_count)).requires_grad_()
    subsets = [list(subset) for subset in combinations(range(class_count), k)]
    all_scores = torch.stack([logits[subset].mean() + (label not in subset) for subset in subsets])
    label_scores = torch.stack([logits[subset].mean() for subset in subsets if label in subset])
    log_ratio = (all_scores / temperature).logsumexp(0) - (label_scores / temperature).logsumexp(0)
    expected = temperature * log_ratio
    actual = compute_smooth_top_k_loss(logits[None], torch.tensor([label]), k, temperature)
    assert actual.item() == pytest.approx(expected.item(), abs=1e-3)
    gradients = [torch.autograd.grad(loss, logits)[0] for loss in (actual, expected)]
    assert torch.allclose(*gradients, atol=1e-3)


def test_logit_adjusted_loss_has_no_gradient_for_an_uninformative_model():
    logits, labels = torch.zeros(1, 2, requires_grad=True), torch.tensor([0] * 9 + [1])
    create_criterion("logit-adjusted", labels.bincount(), 1)(
        logits.expand(10, 2), labels
    ).backward()
    assert logits.grad.abs().max() < 1e-6


def test_temperature_corrects_overconfidence_and_never_gives_certainty():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 5)).astype(np.float32)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.08)
    perfect_logits = 20 * np.eye(8, dtype=np.float32)
    temperature = fit_temperature(perfect_logits, np.arange(8))
    assert 0.85 < compute_probabilities(perfect_logits, temperature).max() < 0.95
