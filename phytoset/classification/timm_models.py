"""Creates timm models from local weight files."""

from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch

from phytoset.errors import InputError, suggest_choice
from phytoset.pretrained import PretrainedModel
from phytoset.training.config import ModelConfig
from phytoset.training.state_dicts import read_state_dict

TORCHVISION_TAG = "tv_in1k"  # the weights that Pl@ntNet-300K's paper starts from


def resolve_model_name(name: str) -> str:
    """Return `name` with a weights tag: its own, torchvision's, or else timm's default."""
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        hint = suggest_choice(architecture, timm.list_models())
        raise InputError(f"timm has no architecture '{architecture}'. {hint}")
    tagged_names = timm.list_pretrained(f"{architecture}.*")
    if tag and name not in tagged_names:
        raise InputError(f"timm has no weights '{name}'. {suggest_choice(name, tagged_names)}")
    if not tag and f"{name}.{TORCHVISION_TAG}" in tagged_names:
        return f"{name}.{TORCHVISION_TAG}"
    default_config: Any = timm.get_pretrained_cfg(name)
    return f"{architecture}.{default_config.tag}" if default_config.tag else name


def get_pretrained_config(name: str) -> Any:
    """Return timm's input size and normalisation for the model `name`."""
    return timm.get_pretrained_cfg(resolve_model_name(name))


def find_weights_file(name: str, config: ModelConfig) -> Path:
    """Return the file of the `weights` option of `config`, or download those of model `name`."""
    custom_path, option = config.options.get("weights"), f"`options.{config.name}.weights`"
    if not custom_path and not get_pretrained_config(name).has_weights:
        raise InputError(f"timm has no pretrained weights for {name}. Set {option} to a file.")
    model = PretrainedModel(resolve_model_name(name), f"as {option}")
    return model.resolve_weights_file(Path(custom_path) if custom_path else None)


def create_timm_model(name: str, class_count: int, weights_path: Path | None) -> Any:
    """Create the model `name`, in channels-last layout.

    Args:
        name: A timm architecture, with or without a tag.
        class_count: Number of outputs, or 0 for pooled features.
        weights_path: A file of timm, torchvision or open_clip, or None for random weights.
    """
    create_model = partial(timm.create_model, resolve_model_name(name), num_classes=class_count)
    with torch.random.fork_rng(devices=[]):  # so that the second model starts from equal weights
        model = create_model()
    if weights_path:
        state = read_state_dict(weights_path, option="weights")
        # A class count that never matches makes timm discard the file's classifier.
        overlay = {"state_dict": state, "custom_load": False, "num_classes": -1}
        message = f"{weights_path} does not hold timm's {name}. Correct the option `weights`."
        try:
            random_model, model = model, create_model(True, pretrained_cfg_overlay=overlay)
        except (RuntimeError, KeyError):
            raise InputError(message) from None
        if _has_unloaded_layers(model, random_model):
            raise InputError(message)
    return model.to(memory_format=torch.channels_last)


def _has_unloaded_layers(model: Any, random_model: Any) -> bool:
    """timm ignores missing tensors once it discards a classifier, which leaves them random."""
    classifiers = model.pretrained_cfg.get("classifier") or ()
    return any(
        initial.ndim > 1 and initial.std() > 0 and torch.equal(initial, model.get_parameter(name))
        for name, initial in random_model.named_parameters()
        if not name.startswith(classifiers)
    )
