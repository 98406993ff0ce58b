"""The options of the built-in counters."""

from dataclasses import dataclass, make_dataclass
from typing import Literal

from phytoset.counting import BASELINE_SWITCHES, DEFAULT_PROMPT_FORMS
from phytoset.training.model_spec import ModelOptions, constrain_option


@dataclass(frozen=True, kw_only=True)
class StepOptions(ModelOptions):
    """`steps` is the number of optimiser steps."""

    steps: int | None = constrain_option(gt=0)


@dataclass(frozen=True, kw_only=True)
class BaselineOptions(StepOptions):
    """`weights` is the pretrained backbone: a name on the Hugging Face Hub, or a path."""

    weights: str | None = constrain_option(min_length=1)


@dataclass(frozen=True, kw_only=True)
class PromptOptions(BaselineOptions):
    """`prompt` is the form of the text prompt."""

    prompt: Literal["none", "species", "ranks"] | None = None


@dataclass(frozen=True, kw_only=True)
class CheckpointOptions(BaselineOptions):
    """`checkpoint` is the path of the authors' trained weights, which replace training."""

    checkpoint: str | None = constrain_option(min_length=1)

    def __post_init__(self) -> None:
        if self.checkpoint and self.steps:
            raise ValueError("a model with a `checkpoint` is not trained. Remove `steps`.")


def create_baseline_options_type(method: str) -> type[ModelOptions]:
    """Return the options of the baseline `method`, with a boolean for each test-time switch."""
    base: type[BaselineOptions] = CheckpointOptions
    if method in DEFAULT_PROMPT_FORMS:
        base = PromptOptions
    elif method == "counting-detr":  # Its published checkpoint has no converter.
        base = BaselineOptions
    switches = [(name, bool | None, None) for name in BASELINE_SWITCHES[method]]
    return make_dataclass(base.__name__, switches, bases=(base,), frozen=True, kw_only=True)
