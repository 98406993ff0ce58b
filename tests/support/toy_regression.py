"""A small regression problem for the training engine, which also runs as a script."""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from phytoset.training.batches import Examples
from phytoset.training.engine import Recipe, cosine, fit
from phytoset.training.hardware import get_rank_and_world_size, join_process_group

INPUTS = torch.randn(30, 4, generator=torch.Generator().manual_seed(0))
RECIPE = Recipe(60, 8, lambda model: torch.optim.Adam(model.parameters(), 0.03), cosine(0.2), 1.0)


class TrainingResult(NamedTuple):
    weights: dict
    curve: list
    next_random_value: float
    executed_steps: int


def load_example(index, rng):
    inputs = INPUTS[index] + 0.1 * torch.randn(4) + 0.1 * rng.random()
    return inputs, INPUTS[index].sum()


def compute_loss(model, batch):
    return (model(batch[0])[:, 0].float() - batch[1]).square().mean()


def train_model(checkpoint_path=None, is_stochastic=True, kill_step=None, seed=0, recipe=RECIPE):
    """Train an MLP, with batch norm and dropout if `is_stochastic`. SIGKILL at `kill_step`."""
    torch.manual_seed(seed)
    stochastic_layers = [nn.BatchNorm1d(8), nn.Dropout(0.2)] if is_stochastic else []
    model = nn.Sequential(nn.Linear(4, 8), *stochastic_layers, nn.Tanh(), nn.Linear(8, 1))
    step_counter = iter(range(recipe.steps + 1))

    def compute_loss_or_kill(model, batch):
        if next(step_counter) == kill_step:
            os.kill(os.getpid(), signal.SIGKILL)
        return compute_loss(model, batch)

    def compute_val_error(model):
        inputs = INPUTS.to(model[0].weight.device)
        return compute_loss(model, (inputs, inputs.sum(dim=1))).cpu().numpy()[()]

    examples = Examples(len(INPUTS), load_example)
    curve = fit(
        model, compute_loss_or_kill, examples, recipe, seed, compute_val_error, checkpoint_path
    )
    return TrainingResult(model.cpu().state_dict(), curve, torch.rand(1).item(), next(step_counter))


def assert_identical(actual, expected):
    """Assert that two results have the same weights, curve and random state, bit for bit."""
    torch.testing.assert_close(actual.weights, expected.weights, rtol=0, atol=0)
    assert actual.curve == expected.curve
    assert actual.next_random_value == expected.next_random_value


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    if sys.argv[2] == "kill":
        train_model(directory / "training.pt", kill_step=40)
    with join_process_group():
        rank, recipe = get_rank_and_world_size()[0], replace(RECIPE, use_mixed_precision=False)
        # The ranks share no disk, so the second run finds only rank 0's checkpoint.
        checkpoint_path = directory / f"{rank}/training.pt"
        results = [tuple(train_model(checkpoint_path, False, recipe=recipe)) for _ in range(2)]
        torch.save(results, directory / f"{rank}.pt")
