"""A model's entry in a registry. It can be read without importing the model or PyTorch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from phytoset.errors import suggest_choice
from phytoset.training.config import ModelConfig, ModelPaths


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The base class of a model's options. An option that is None takes the budget's default.

    Options are standard dataclasses, because a training node has no pydantic. Where the project
    file is loaded, pydantic enforces their types and the constraints in their fields' metadata.
    """


def constrain_option(**constraints: float) -> Any:
    """Return an optional field with pydantic's `constraints`, such as `gt=0`."""
    return field(default=None, metadata=constraints)


def _list_options(config: ModelConfig) -> list[str]:
    return [f"{value} {name}" for name, value in config.options.items()]


@dataclass(frozen=True, kw_only=True)
class ModelSpec[Backend]:
    """How to configure, load and describe one method.

    Attributes:
        load_backend: Imports and returns the implementation.
        other_loaders: The registry's other functions whose imports the code version covers.
        options_type: The options that the method accepts. None accepts any.
        hash_pretrained_weights: Hashes the weights that it starts from, downloading them if
            necessary. The hash is saved in the model card as `backbone`.
        describe_deviations: Returns a phrase for each difference from the default recipe.
        check_method: Raises `InputError` if the method does not exist. It may import PyTorch.
        hash_external_code: Hashes the source of a plug-in, without importing it.
    """

    load_backend: Callable[[], Backend]
    other_loaders: tuple[Callable[..., object], ...] = ()
    options_type: type[ModelOptions] | None = ModelOptions
    hash_pretrained_weights: Callable[[ModelConfig, ModelPaths], str] = lambda config, paths: ""
    describe_deviations: Callable[[ModelConfig], list[str]] = _list_options
    check_method: Callable[[str], object] = lambda method: None
    hash_external_code: Callable[[], str] = lambda: ""

    def describe_variant(self, config: ModelConfig) -> str:
        """Return the `variant` column: the budget, and the deviations from the default recipe."""
        deviations = "; ".join(self.describe_deviations(config))
        return f"{config.budget}: {deviations}" if deviations else config.budget

    def check_option_names(self, method: str, options: Mapping[str, Any]) -> None:
        """Raise `ValueError` if `options` has a key that `options_type` lacks."""
        if self.options_type is None:
            return
        names = [option.name for option in fields(self.options_type)]
        for name in options:
            if name not in names:
                hint = suggest_choice(str(name), names) if names else "It takes none."
                raise ValueError(f"{method} has no option '{name}'. {hint}")
