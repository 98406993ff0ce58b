"""The configuration of a training run. Importing this module does not import PyTorch."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

BACKBONE_VARIABLE = "PHYTOSET_WEIGHTS"


class TaskType(StrEnum):
    """What a project's models predict."""

    COUNTING = "counting"
    CLASSIFICATION = "classification"


class Budget(StrEnum):
    """The compute that a model trains with: a smoke test, a CPU recipe, or the published one."""

    SMOKE = "smoke"
    CPU = "cpu"
    PAPER = "paper"


class ModelConfig(NamedTuple):
    """Everything besides the data that determines the weights. It is saved in the model card.

    Attributes:
        name: The model's name in the project's `models`.
        method: The key of its implementation in the task's registry.
        budget: The value of a `Budget`.
        seed: Seeds initialisation, sampling and augmentation.
        options: The validated options that the project sets. Defaults are omitted.
    """

    name: str
    method: str
    budget: str
    seed: int
    options: dict[str, Any]


class ModelPaths(NamedTuple):
    """The locations that a model reads and writes. None of them affects a result.

    Attributes:
        cache_directory: Caches by file name, so it suits only content-addressed images.
        backbone_path: A local copy of the pretrained DINOv2.
        checkpoint_directory: Belongs to one training run, and is deleted when that succeeds.
    """

    cache_directory: Path | None = None
    backbone_path: Path | None = None
    checkpoint_directory: Path | None = None

    def get_checkpoint_path(self, phase: str = "training") -> Path | None:
        """Return the checkpoint file of `phase`, or None if the run keeps no checkpoints."""
        return self.checkpoint_directory and self.checkpoint_directory / f"{phase}.pt"


def get_backbone_path_from_environment() -> Path | None:
    """Return the local copy of DINOv2 that `PHYTOSET_WEIGHTS` names, if it is set."""
    raw_path = os.environ.get(BACKBONE_VARIABLE)
    return Path(raw_path).resolve() if raw_path else None
