"""The `citation` section of a project file. Exports read it, and it never causes a rebuild."""

import datetime
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from phytoset.project.automation_settings import Url
from phytoset.settings import OneOrMore, Settings


def _parse_doi(text: str) -> str:
    if not (match := re.fullmatch(r"(?:.*doi\.org/|doi: ?)?(10\.\d{4,9}/\S+)", text, re.I)):
        raise ValueError(f"'{text}' is not a DOI. Write it as in 10.5281/zenodo.1234567.")
    return match[1]


def _parse_orcid(text: str) -> str:
    if not (match := re.fullmatch(r"(?:.*orcid\.org/)?((?:\d{4}-){3}\d{3}[\dX])", text)):
        raise ValueError(f"'{text}' is not an ORCID iD. Write it as four groups of four digits.")
    return f"https://orcid.org/{match[1]}"


def _reject_float(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("put it in quotation marks, because YAML reads 1.10 as the number 1.1.")
    return value


class AuthorSettings(Settings):
    """A `name` with a comma is a person's, as `Family, Given`. Any other is kept whole."""

    name: str = Field(min_length=1)
    orcid: Annotated[str, AfterValidator(_parse_orcid)] | None = None
    affiliation: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, raw_value: Any) -> Any:
        return {"name": raw_value} if isinstance(raw_value, str) else raw_value


class CitationSettings(Settings):
    """`version`, `doi` and `date` describe `release`, a tag or id; by default the current one."""

    title: str | None = None
    authors: OneOrMore[AuthorSettings] = []
    url: Url | None = None
    release: str | None = None
    version: Annotated[str, BeforeValidator(_reject_float)] | None = None
    doi: Annotated[str, AfterValidator(_parse_doi)] | None = None
    date: datetime.date | None = None
