"""The full-size training steps run on the `meta` device, whose tensors have no values.

Reading a value, which would synchronise a GPU, raises there. So does a tensor left on the CPU.
The three detectors are excluded, because Hungarian matching must read its costs.
"""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support.counting_inputs import create_disc_input
from support.parity_cases import BATCH_SHAPES
from torch.utils._pytree import tree_map_only

from phytoset.counting.baselines import base, spdcnet, transport
from phytoset.counting.baselines.loading import load_sample
from phytoset.counting.baselines.registry import get_counter_class
from phytoset.counting.baselines.samples import collate_samples
from phytoset.training import hardware
from phytoset.training.config import ModelConfig


@pytest.mark.parametrize("method", BATCH_SHAPES)
def test_training_step_never_reads_from_the_device(method, tmp_path, monkeypatch):
    counter_class = get_counter_class(method)
    monkeypatch.setattr(counter_class, "get_weight_sources", lambda *_: ())
    monkeypatch.setattr(hardware, "get_device", lambda: torch.device("meta"))
    monkeypatch.setattr(transport, "ANNEALING_FACTOR", 0.01)  # fewer iterations
    for module in (base, spdcnet):
        monkeypatch.setattr(module, "use_mixed_precision", nullcontext)
    torch.manual_seed(0)
    with torch.device("meta"):
        model = counter_class(ModelConfig(method, method, "paper", 0, {}))
    sample = load_sample(create_disc_input(tmp_path / "discs.png"), 640, None, as_uint8=True)
    rng = np.random.default_rng(0)
    for phase in model.iterate_phases():
        batch_size = min(phase.plan.batch_size, 2)
        samples = [phase.transform(sample, rng, lambda: sample) for _ in range(batch_size)]
        batch = tree_map_only(torch.Tensor, hardware.to_device, collate_samples(samples))
        model.to("meta").train().zero_grad()
        phase.compute_loss(batch).backward()
        assert any(parameter.grad is not None for parameter in phase.modules[0].parameters())
