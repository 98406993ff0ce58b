"""Base types for the sections of a project file."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from phytoset.errors import suggest_choice

# Paths stay relative to the project file, so that moving the project changes no cache key.
RelativePath = Annotated[str, AfterValidator(lambda path: path.replace("\\", "/"))]
type OneOrMore[T] = Annotated[
    list[T], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]


class Settings(BaseModel):
    """A section of a project file. An unknown key is an error that suggests the closest key."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, section: Any) -> Any:
        if not isinstance(section, dict):
            return section
        for key in section:
            if key not in cls.model_fields:
                raise ValueError(
                    f"unknown key '{key}'. {suggest_choice(str(key), cls.model_fields)}"
                )
        return {key: value for key, value in section.items() if value is not None}


def parse_choice(kind: str, raw_value: str, choices: Any) -> str:
    """Return the member of `choices` that `raw_value` names, ignoring case and word separators.

    Args:
        kind: What is being chosen, for the error message.
        raw_value: The user's text.
        choices: Lower-case, hyphenated names.
    """
    word = raw_value.strip().lower().replace("_", "-").replace(" ", "-")
    if word not in choices:
        raise ValueError(f"unknown {kind} '{raw_value}'. {suggest_choice(word, choices)}")
    return word
