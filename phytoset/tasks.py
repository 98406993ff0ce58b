"""The specification of each task: its models, and how they are trained and run on a release."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from phytoset.classification import LINEAR_HEAD_METHOD
from phytoset.classification import run as classification_run
from phytoset.classification.registry import get_classifier_spec
from phytoset.counting import run as counting_run
from phytoset.counting.registry import get_counter_spec
from phytoset.release import Release
from phytoset.schema import Tables
from phytoset.training.config import Budget, ModelConfig, ModelPaths, TaskType
from phytoset.training.model_spec import ModelSpec
from phytoset.training.weights import TrainingResults


class TrainFunction(Protocol):
    def __call__(
        self, release: Release, config: ModelConfig, backbone_id: str, *, paths: ModelPaths
    ) -> TrainingResults: ...


class PredictFunction(Protocol):
    def __call__(self, release: Release, weights_path: Path, *, paths: ModelPaths) -> Tables: ...


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """The parts of a build that depend on the task. Its metrics are in `evaluation.benchmark`.

    Attributes:
        default_models: The models of a project that lists none.
        get_model_spec: Looks a method up in the registry. Raises `ValueError` if it is unknown.
        train_model: Trains on a release's train split, and selects on its val split.
        predict: Returns the task's table of predictions for a release's val and test splits.
    """

    default_models: tuple[str, ...]
    get_model_spec: Callable[[str], ModelSpec[Any]]
    train_model: TrainFunction
    predict: PredictFunction


TASK_SPECS = {
    TaskType.COUNTING: TaskSpec(
        default_models=("constant", "phytocount"),
        get_model_spec=get_counter_spec,
        train_model=counting_run.train_model,
        predict=counting_run.predict_counts,
    ),
    TaskType.CLASSIFICATION: TaskSpec(
        default_models=(LINEAR_HEAD_METHOD,),
        get_model_spec=get_classifier_spec,
        train_model=classification_run.train_model,
        predict=classification_run.predict_species,
    ),
}


def get_task_spec(task: str) -> TaskSpec:
    """Return the specification of `task`, the value of a `TaskType`."""
    return TASK_SPECS[TaskType(task)]


def get_default_budget() -> Budget:
    """Return `paper` on a CUDA device and `cpu` otherwise. This imports PyTorch."""
    from phytoset.training.hardware import get_device

    return Budget.PAPER if get_device().type == "cuda" else Budget.CPU
