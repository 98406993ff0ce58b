"""Validating a model's options against the dataclass in its registry entry."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from phytoset.errors import suggest_choice
from phytoset.training.model_spec import ModelSpec


def validate_options(spec: ModelSpec[Any], method: str, options: Mapping[str, Any]) -> None:
    """Raise `ValueError` at the first of `options` that is unknown or has an invalid value."""
    spec.check_option_names(method, options)
    if not options or spec.options_type is None:
        return
    try:
        # Strict, because the values reach the model as written: "10" must not pass for 10.
        TypeAdapter(spec.options_type).validate_json(json.dumps(options, default=str), strict=True)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
        if not error["loc"]:  # From the dataclass's `__post_init__`.
            raise ValueError(str(error["ctx"]["error"])) from None
        hint = f"{error['msg']}."
        if error["type"] == "literal_error":
            hint = suggest_choice(str(error["input"]), re.findall("'(.+?)'", error["msg"]))
        raise ValueError(
            f"the option '{error['loc'][0]}' of {method} cannot be {error['input']!r}. {hint}"
        ) from None
