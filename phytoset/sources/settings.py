"""The settings of one source in the project file. docs/sources.md describes each key."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from phytoset.settings import OneOrMore, RelativePath, Settings, parse_choice
from phytoset.sources.formats import FETCHING_FORMATS, find_format
from phytoset.sources.headers import COLUMN_HEADERS
from phytoset.vocabulary import SCALES, normalise_organ

HUB_URL_PREFIX = "hf://datasets/"
MISSING_ORGAN_MESSAGE = "`organ` is missing. Set it to the organ that is counted, such as leaf."

FormatName = Annotated[str, AfterValidator(lambda value: find_format(value).name)]
Organ = Annotated[str, AfterValidator(normalise_organ)]
Scale = Annotated[
    str, AfterValidator(lambda value: parse_choice("scale", value, (*SCALES, "unknown")))
]
ColumnRole = Annotated[
    str, AfterValidator(lambda value: parse_choice("column", value, COLUMN_HEADERS))
]


class TargetSettings(Settings):
    """Object classes that are counted together, with their taxon and organ."""

    classes: OneOrMore[str] = []
    taxon: str | None = None
    organ: Organ | None = None


class FilterSettings(Settings):
    """The images to include. An empty list includes all."""

    taxa: OneOrMore[str] = []
    organs: OneOrMore[Organ] = []
    licenses: OneOrMore[str] = []


class SourceSettings(TargetSettings):
    """A source's location, format and metadata. Without `targets`, it is its own target."""

    format: FormatName
    path: RelativePath
    url: str | None = None
    sha256: str | None = None
    images: RelativePath | None = None
    labels: RelativePath | None = None
    metadata: RelativePath | None = None
    columns: dict[ColumnRole, str] = {}
    only: FilterSettings = FilterSettings()
    fetch: bool = False
    targets: list[TargetSettings] = []
    exemplars: OneOrMore[str] = []
    scale: Scale = "unknown"
    license: str = "unknown"
    credit: str | None = None
    group: RelativePath | None = None
    split: Literal["published"] | None = None
    votes: RelativePath | None = None
    identify: bool = False
    unlabelled: bool = False
    unmarked: Literal["empty", "not-annotated"] = "empty"
    background: RelativePath | None = None
    frame: Literal["upright", "stored"] | None = None
    bands: OneOrMore[PositiveInt] = []
    min_area: int = Field(1, ge=1)
    object_size: float | None = Field(None, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _apply_format_defaults(cls, entry: Any) -> Any:
        if isinstance(entry, dict) and entry.get("unlabelled"):
            entry = entry | {"format": entry.get("format") or "images"}
        if not (isinstance(entry, dict) and isinstance(entry.get("format"), str)):
            return entry
        values = {key: value for key, value in entry.items() if value is not None}
        default_path = {"path": "."} if "url" in values else {}
        return {**find_format(entry["format"]).defaults, **default_path, **values}

    @property
    def resolved_targets(self) -> list[TargetSettings]:
        """The targets, with the source's taxon and organ as defaults."""
        return [
            TargetSettings(
                classes=target.classes,
                taxon=target.taxon or self.taxon,
                organ=target.organ or self.organ,
            )
            for target in self.targets or [self]
        ]

    @property
    def group_column(self) -> str | None:
        """`group`, if it is the name of a column and not a path pattern."""
        return None if "{group}" in (self.group or "") else self.group

    @property
    def needs_names(self) -> bool:
        """Whether the source's files must state each image's taxon, because no setting does."""
        if self.unlabelled:
            return False
        return not (self.votes or self.identify or all(t.taxon for t in self.resolved_targets))

    @property
    def declares_empty_images(self) -> bool:
        """Whether `unmarked: empty` is set explicitly, which permits a source without objects."""
        return self.unmarked == "empty" and "unmarked" in self.model_fields_set

    def describe_missing_setting(self) -> str | None:
        """Return a message if a setting is missing that the format's files cannot provide."""
        if self.unlabelled:
            return None
        provided = find_format(self.format).provided_fields
        if "organ" not in provided and not all(target.organ for target in self.resolved_targets):
            return MISSING_ORGAN_MESSAGE
        if "taxon" not in provided and not self.metadata and self.needs_names:
            return "`taxon` is missing. Set it to a scientific name of any rank, or set `votes`."
        return None

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.targets and self.classes:
            raise ValueError("it has both `classes` and `targets`. Move the classes into a target.")
        if not all(target.classes for target in self.targets):
            raise ValueError("a target has no `classes`. List the classes that each one counts.")
        if self.votes and len(self.targets) > 1:
            raise ValueError("`votes` name one taxon for each image. Use a single target.")
        if self.group_column and not (self.metadata or self.format in ("table", "plantclef")):
            raise ValueError(
                "`group` needs a {group} in it, such as `plot{group}_*`, "
                "or a `metadata` table that has such a column."
            )
        if self.unlabelled and (
            find_format(self.format).has_objects or self.targets or self.classes
        ):
            raise ValueError("an `unlabelled` source cannot have a label format or classes.")
        if self.fetch and self.format not in FETCHING_FORMATS:
            raise ValueError(f"`fetch` needs image URLs. Use one of {', '.join(FETCHING_FORMATS)}.")
        if self.background and self.format != "yolo":
            raise ValueError("`background` applies only to the format yolo. Remove it.")
        return self

    @model_validator(mode="after")
    def _check_bands(self) -> Self:
        if not self.bands:
            return self
        if len(self.bands) not in (1, 3):
            raise ValueError("`bands` needs three band numbers for RGB, or one for grey.")
        # `withdraw` could not identify the original of a rendered image in the user cache.
        is_cached = self.url or self.fetch or self.format in ("cvppp", "huggingface")
        patterns = filter(None, (self.labels, self.metadata, self.votes))
        is_outside = any(pattern.startswith("..") for pattern in patterns)
        if is_cached or is_outside:
            raise ValueError(
                "`bands` needs a local directory with the image and label files. Set `path` to one."
            )
        if self.frame == "stored":
            raise ValueError("`bands` writes upright images. Remove `frame: stored`.")
        return self

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if self.url is None or self.url.startswith(HUB_URL_PREFIX):
            if self.sha256:
                raise ValueError("`sha256` applies only to an http or https `url`. Remove it.")
        elif not self.url.lower().startswith(("http://", "https://")):
            raise ValueError(f"`url` must begin with https://, http:// or {HUB_URL_PREFIX}.")
        elif not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256 or ""):
            raise ValueError("`url` needs the file's `sha256`, of 64 hexadecimal digits.")
        return self
