"""The registry of classifiers. A loader's imports count towards its own code version only."""

from pathlib import Path

import pandas as pd

from phytoset.classification import (
    FINETUNING_DEFAULTS,
    LINEAR_HEAD_DEFAULTS,
    LINEAR_HEAD_METHOD,
    resolve_hyperparameters,
)
from phytoset.classification.backend import ClassifierBackend
from phytoset.classification.options import FinetuningOptions, LinearHeadOptions
from phytoset.errors import InputError, suggest_choice
from phytoset.files import hash_file, hash_values
from phytoset.training.config import Budget, ModelConfig, ModelPaths
from phytoset.training.model_spec import ModelSpec
from phytoset.training.plugins import find_plugin_spec, list_plugins
from phytoset.training.weights import Weights

PLUGIN_GROUP = "phytoset.classifiers"


def load_linear_head() -> ClassifierBackend:
    from phytoset.classification import head

    return head


def load_finetuning() -> ClassifierBackend:
    from phytoset.classification import finetune

    return finetune


def load_published_classifier(
    config: ModelConfig, samples: pd.DataFrame
) -> tuple[Weights, list[str]]:
    """Return the weights and the classes of the option `checkpoint`. See `published`."""
    from phytoset.classification.published import load_published_checkpoint

    return load_published_checkpoint(config, samples)


def _hash_linear_head_weights(config: ModelConfig, paths: ModelPaths) -> str:
    from phytoset.classification.head import find_pretrained_file

    return hash_file(find_pretrained_file(config, paths))


def _hash_finetuning_weights(config: ModelConfig, paths: ModelPaths) -> str:
    from phytoset.classification.finetune import find_pretrained_file
    from phytoset.classification.published import find_checkpoint_files

    if "checkpoint" in config.options:
        return hash_values(*map(hash_file, find_checkpoint_files(config)))
    return hash_file(find_pretrained_file(config, paths))


def _describe_deviations(config: ModelConfig) -> list[str]:
    """The head is compared with its budget's defaults, and a timm model with the paper's recipe."""
    if "checkpoint" in config.options:
        return [f"checkpoint {Path(config.options['checkpoint']).name}"]
    is_head = config.method == LINEAR_HEAD_METHOD
    defaults = LINEAR_HEAD_DEFAULTS[config.budget] if is_head else FINETUNING_DEFAULTS[Budget.PAPER]
    phrases = [
        "own weights" if name == "weights" else f"{name} {value}"
        for name, value in resolve_hyperparameters(config).items()
        if value != defaults.get(name)
    ]
    return [", ".join(phrases)] if phrases else []


def _check_timm_name(method: str) -> None:
    import timm

    if not timm.is_model(method):
        methods = [LINEAR_HEAD_METHOD, *list_plugins(PLUGIN_GROUP), *timm.list_models()]
        hint = suggest_choice(method, methods)
        if not hint.endswith("?"):
            hint = f"Name '{LINEAR_HEAD_METHOD}' or a timm architecture."
        raise InputError(f"unknown classifier '{method}'. {hint}")
    try:
        timm.get_pretrained_cfg(method)
    except RuntimeError:  # The architecture has no weights with that tag.
        hint = suggest_choice(method, timm.list_pretrained(f"{method.partition('.')[0]}.*"))
        raise InputError(f"timm has no weights called '{method}'. {hint}") from None


LINEAR_HEAD_SPEC = ModelSpec(
    load_backend=load_linear_head,
    options_type=LinearHeadOptions,
    hash_pretrained_weights=_hash_linear_head_weights,
    describe_deviations=_describe_deviations,
)
FINETUNING_SPEC = ModelSpec(
    load_backend=load_finetuning,
    other_loaders=(load_published_classifier,),
    options_type=FinetuningOptions,
    hash_pretrained_weights=_hash_finetuning_weights,
    describe_deviations=_describe_deviations,
    check_method=_check_timm_name,
)


def get_classifier_spec(method: str) -> ModelSpec[ClassifierBackend]:
    """Return the built-in or plug-in `method`. Any other name is taken for a timm model.

    Importing timm takes seconds, so the name is checked by `check_method`, when a run starts.
    """
    if method == LINEAR_HEAD_METHOD:
        return LINEAR_HEAD_SPEC
    return find_plugin_spec(method, PLUGIN_GROUP, ClassifierBackend) or FINETUNING_SPEC
