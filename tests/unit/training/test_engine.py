import os
import sys

import numpy as np
import pytest
import torch
from support.factories import write_file
from support.toy_regression import assert_identical, load_example, train_model
from torch import nn

from phytoset.errors import InputError
from phytoset.training import batches as loading
from phytoset.training.batches import Examples, create_loader, prefetch_results
from phytoset.training.engine import Recipe, TrainingFailedError, fit, get_trainable_state
from phytoset.training.hardware import get_device
from phytoset.training.weights import load_weights, serialise_weights


def run_sgd(model, compute_loss, steps, compute_val_error=None, size=1):
    """Train with a learning rate of 1."""
    recipe = Recipe(
        steps, 1, lambda model: torch.optim.SGD(model.parameters(), 1), use_mixed_precision=False
    )
    examples = Examples(size, lambda index, _: index)
    return fit(model, compute_loss, examples, recipe, 0, compute_val_error)


def create_scalar_model():
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    return model


@pytest.fixture(scope="module")
def uninterrupted_result():
    return train_model()


def test_weights_with_the_lowest_validation_error_are_kept():
    def compute_loss(model, batch):
        return -model.weight.sum()

    model = create_scalar_model()
    curve = run_sgd(model, compute_loss, 20, lambda model: abs(model.weight.item() - 6.5))
    assert model.weight.item() == 6
    assert curve[2] == {"step": 6, "loss": -4.5, "val_error": 0.5}
    assert [point["step"] for point in curve] == list(range(2, 21, 2))
    run_sgd(model, compute_loss, 20)
    assert model.weight.item() == 26


def test_training_converges_and_depends_on_the_seed(uninterrupted_result):
    curve = uninterrupted_result.curve
    assert curve[-1]["val_error"] < curve[0]["val_error"] / 5
    assert train_model(seed=1).curve != curve


@pytest.mark.skipif(get_device().type != "cpu", reason="only a CPU is deterministic")
@pytest.mark.parametrize("defect", ["empty", "truncated", "corrupt", "other run"])
def test_invalid_checkpoint_is_ignored(tmp_path, uninterrupted_result, defect):
    path = tmp_path / "training.pt"
    weights = train_model(path, seed=int(defect == "other run")).weights
    content, tensor_bytes = path.read_bytes(), weights["0.weight"].numpy().tobytes()
    assert tensor_bytes in content
    corrupt_content = content.replace(tensor_bytes, tensor_bytes[::-1])
    contents = {"empty": b"", "truncated": content[:-99], "corrupt": corrupt_content}
    path.write_bytes(contents.get(defect, content))
    assert_identical(train_model(path), uninterrupted_result)


@pytest.mark.parametrize(
    ("compute_loss", "compute_val_error", "message"),
    [
        (lambda model, _: (3 - model.weight.sum()).log(), None, "infinite or NaN by step"),
        (lambda model, _: 1 + (model.weight.sum() + 0.5).relu(), None, "collapsed by step 28"),
        (lambda model, _: model.weight.sum(), lambda _: np.nan, "validation error is infinite"),
    ],
)
def test_nan_and_vanished_gradient_raise(compute_loss, compute_val_error, message):
    with pytest.raises(TrainingFailedError, match=message):
        run_sgd(create_scalar_model(), compute_loss, 40, compute_val_error)


def test_zero_loss_is_not_a_collapse():
    curve = run_sgd(create_scalar_model(), lambda model, _: model.weight.square().sum(), 60)
    assert curve[-1]["loss"] == 0


def test_empty_training_set_raises():
    with pytest.raises(InputError, match="training set is empty"):
        run_sgd(create_scalar_model(), None, 5, size=0)


def test_epoch_is_a_permutation_unless_sampling_weights_are_given():
    def get_index(index, rng):
        return index

    def load_indices(examples, steps):
        return torch.cat(list(create_loader(examples, 4, steps, 0))).tolist()

    order = load_indices(Examples(6, get_index), range(3))
    assert sorted(order[:6]) == sorted(order[6:]) == list(range(6))
    assert order[:6] != order[6:]
    assert load_indices(Examples(6, get_index), range(1, 3)) == order[4:]
    indices = load_indices(Examples(4, get_index, np.array([0, 3.0, 1.0, 0])), range(100))
    assert np.bincount(indices, minlength=4) == pytest.approx([0, 300, 100, 0], rel=0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are used only on Linux")
@pytest.mark.filterwarnings("ignore:.*(pin_memory|worker processes)")
def test_worker_processes_load_the_same_batches(monkeypatch):
    examples = Examples(30, lambda index, rng: (*load_example(index, rng), os.getpid()))
    monkeypatch.setattr(loading, "get_device", lambda: torch.device("cpu"))
    expected = [batch[:2] for batch in create_loader(examples, 4, range(2, 7), 0)]
    monkeypatch.setattr(loading, "get_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(loading, "get_cpu_count", lambda: 3)
    actual = list(create_loader(examples, 4, range(2, 7), 0))
    torch.testing.assert_close([batch[:2] for batch in actual], expected, rtol=0, atol=0)
    assert len({int(batch[2][0]) for batch in actual} - {os.getpid()}) == 2


def test_prefetch_keeps_the_order_and_bounds_its_lookahead(monkeypatch):
    monkeypatch.setattr(loading, "get_device", lambda: torch.device("cuda"))
    items = iter(range(100))
    results = prefetch_results(str, items)
    assert next(results) == "0"
    assert next(items) == loading.PREFETCH_THREADS + 1
    assert list(prefetch_results(str, range(11))) == [str(index) for index in range(11)]


def test_weights_keep_their_card_and_omit_frozen_parameters(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 1, bias=False))
    path = write_file(
        tmp_path / "weights", serialise_weights(get_trainable_state(model), {"release": "abc"})
    )
    weights, card = load_weights(path)
    torch.testing.assert_close(weights, {"1.weight": model[1].weight})
    assert card == {"release": "abc"}
    with pytest.raises(InputError, match="does not hold weights"):
        load_weights(write_file(path, b"invalid"))
