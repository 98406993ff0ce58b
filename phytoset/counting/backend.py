"""The interface of a counter."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Protocol

from phytoset.counting.inputs import CountingInput, CountPrediction
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.weights import LearningCurve, Weights


class CounterBackend(Protocol):
    """The functions of a counter's module, or the methods of a subclass."""

    @abstractmethod
    def train(
        self,
        training_inputs: list[CountingInput],
        validation_inputs: list[CountingInput],
        config: ModelConfig,
        paths: ModelPaths,
        /,
    ) -> tuple[Weights, LearningCurve]:
        """Return the trained tensors and the learning curve. `validation_inputs` may be empty."""

    @abstractmethod
    def predict(
        self,
        weights: Weights,
        inputs: list[CountingInput],
        config: ModelConfig,
        paths: ModelPaths,
        /,
    ) -> Iterator[list[CountPrediction]]:
        """Yield, for each of `inputs`, one prediction for each of its `exemplar_subsets`."""

    def preprocessing(self, config: ModelConfig, /) -> dict[str, Any]:
        """Return a JSON description of the input transform, for the model card."""
        return {}
