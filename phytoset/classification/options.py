"""The options of the built-in classifiers."""

from dataclasses import dataclass
from typing import Literal

from phytoset.training.model_spec import ModelOptions, constrain_option

MAX_TOKEN_COUNT = 4096


@dataclass(frozen=True, kw_only=True)
class ClassifierOptions(ModelOptions):
    """`batch` is the batch size, `rate` the learning rate, and `weights` a path."""

    loss: Literal["cross-entropy", "smooth-top-k", "logit-adjusted"] | None = None
    k: int | None = constrain_option(gt=0)
    epochs: int | None = constrain_option(gt=0)
    batch: int | None = constrain_option(gt=0)
    rate: float | None = constrain_option(gt=0, lt=100)
    weights: str | None = constrain_option(min_length=1)

    def __post_init__(self) -> None:
        if self.k and self.loss != "smooth-top-k":
            raise ValueError("the option 'k' needs `loss: smooth-top-k`. Set that, or remove 'k'.")


@dataclass(frozen=True, kw_only=True)
class FinetuningOptions(ClassifierOptions):
    """`checkpoint` is the path of a published Pl@ntNet-300K model, which replaces training."""

    checkpoint: str | None = constrain_option(min_length=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.checkpoint and any([self.loss, self.epochs, self.batch, self.rate, self.weights]):
            raise ValueError(
                "a model with a `checkpoint` is not trained. Remove its other options."
            )


@dataclass(frozen=True, kw_only=True)
class LinearHeadOptions(ClassifierOptions):
    """`backbone` is a size of DINOv2 or a timm name, and `tokens` the patches for each image."""

    backbone: str | None = constrain_option(min_length=1)
    tokens: int | None = constrain_option(ge=4, le=MAX_TOKEN_COUNT)
