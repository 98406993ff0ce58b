"""Trained weights as safetensors, with a model card that records how they were trained."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from safetensors import SafetensorError, safe_open

from phytoset.errors import InputError
from phytoset.files import hash_file
from phytoset.release import Release
from phytoset.schema import create_frame
from phytoset.training.config import ModelConfig

if TYPE_CHECKING:
    from torch import Tensor

Weights = dict[str, "Tensor"]
LearningCurve = list[dict[str, float]]  # Rows of `step`, `loss` and `val_error`.
ModelCard = dict[str, Any]
TrainingResults = dict[str, pd.DataFrame | bytes]
WEIGHTS_FILE_NAME, CURVE_FILE_NAME = "weights.safetensors", "training.parquet"
WEIGHTS_ID_LENGTH = 16


def get_trained_model_directory(release: Release, model: str) -> Path:
    """Return where `model` is saved when it is trained outside a build, for the next to import."""
    return release.store_paths.get_model_directory(release.id, model)


def get_weights_id(path: Path) -> str:
    """Return the `weights_id` of a file of weights or of submitted predictions."""
    return hash_file(path)[:WEIGHTS_ID_LENGTH]


def serialise_weights(weights: Weights, card: ModelCard) -> bytes:
    """Return the content of a safetensors file that has `card` in its metadata."""
    from safetensors.torch import save

    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in weights.items()}
    return save(copies, {"card": json.dumps(card, sort_keys=True)})


def package_training_results(
    weights: Weights, curve: LearningCurve, config: ModelConfig, **card: Any
) -> TrainingResults:
    """Return the weights file, whose card holds `config` and `card`, and the `training` table."""
    return {
        WEIGHTS_FILE_NAME: serialise_weights(weights, {"setup": config._asdict(), **card}),
        "training": create_frame("training", ({"model": config.name, **row} for row in curve)),
    }


def require_backbone(path: Path, card: ModelCard, backbone_id: str) -> None:
    """Raise unless the weights at `path` were trained from the pretrained weights `backbone_id`."""
    if card["backbone"] != backbone_id:
        raise InputError(
            f"{path} was trained on other pretrained weights than the configured ones. "
            "Set `weights` to the original ones, or train again."
        )


def load_weights(path: Path) -> tuple[Weights, ModelCard]:
    """Return the tensors and the model card of a file that `serialise_weights` produced."""
    try:
        with safe_open(path, "pt") as saved:
            card = json.loads(saved.metadata()["card"])
            return {name: saved.get_tensor(name) for name in saved.keys()}, card  # noqa: SIM118
    except (SafetensorError, OSError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} does not hold weights that phytoset trained. Name such a file, or train again."
        ) from None
