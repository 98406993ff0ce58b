"""The baseline that ignores the image: the median count of train, which minimises MAE there."""

from collections.abc import Iterator
from statistics import median
from typing import Any

import torch

from phytoset.counting.inputs import CountingInput, CountPrediction
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.weights import LearningCurve, Weights


def preprocessing(config: ModelConfig) -> dict[str, Any]:
    """Return no settings, since no image is read."""
    return {}


def train(
    train: list[CountingInput], val: list[CountingInput], config: ModelConfig, paths: ModelPaths
) -> tuple[Weights, LearningCurve]:
    """Return the median count of `train`, and an empty learning curve."""
    return {"count": torch.tensor(float(median(len(sample.points) for sample in train)))}, []


def predict(
    weights: Weights, inputs: list[CountingInput], config: ModelConfig, paths: ModelPaths
) -> Iterator[list[CountPrediction]]:
    """Yield the stored count for each exemplar subset of each input."""
    prediction = CountPrediction(float(weights["count"]))
    return ([prediction] * len(sample.exemplar_subsets) for sample in inputs)
