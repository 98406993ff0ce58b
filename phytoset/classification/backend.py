"""The interface of a classifier."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from phytoset.classification.photos import Logits, Photos
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.weights import LearningCurve, Weights


class ClassifierBackend(Protocol):
    """The functions of a classifier's module, or the methods of a subclass."""

    @abstractmethod
    def train(
        self, train: Photos, val: Photos, config: ModelConfig, paths: ModelPaths, /
    ) -> tuple[Weights, LearningCurve]:
        """Return the trained tensors and the learning curve. `val` may be empty."""

    @abstractmethod
    def predict(
        self,
        weights: Weights,
        files: Sequence[Path],
        class_count: int,
        config: ModelConfig,
        paths: ModelPaths,
        /,
    ) -> Iterator[Logits]:
        """Yield the logits of `files`, in order, as batches of shape (images, `class_count`)."""

    def preprocessing(self, config: ModelConfig, /) -> dict[str, Any]:
        """Return a JSON description of the input transform, for the model card."""
        return {}
