"""Species classifiers. They depend only on the PyTorch stack and pandas."""

from typing import Any

from phytoset.training.config import Budget, ModelConfig

LINEAR_HEAD_METHOD = "dinov2-head"

_HEAD = {"loss": "logit-adjusted", "k": 5, "epochs": 20, "batch": 512, "rate": 0.01}
_PAPER = {"loss": "cross-entropy", "k": 5, "epochs": 30, "batch": 32, "rate": 0.01}
LINEAR_HEAD_DEFAULTS: dict[str, dict[str, Any]] = {
    Budget.SMOKE: _HEAD | {"backbone": "small", "tokens": 64},
    Budget.CPU: _HEAD | {"backbone": "base", "tokens": 165},
    Budget.PAPER: _HEAD | {"backbone": "base", "tokens": 512},
}
FINETUNING_DEFAULTS: dict[str, dict[str, Any]] = {
    Budget.SMOKE: _PAPER | {"epochs": 1, "batch": 8},
    Budget.CPU: _PAPER | {"epochs": 6},
    Budget.PAPER: _PAPER,
}


def resolve_hyperparameters(config: ModelConfig) -> dict[str, Any]:
    """Return the defaults of the budget of `config`, overridden by its options."""
    defaults = LINEAR_HEAD_DEFAULTS if config.method == LINEAR_HEAD_METHOD else FINETUNING_DEFAULTS
    return defaults[config.budget] | config.options
