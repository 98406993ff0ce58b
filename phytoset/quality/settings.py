"""The `quality` section of a project file."""

from typing import Annotated

from pydantic import AfterValidator, Field

from phytoset.settings import OneOrMore, RelativePath, Settings, parse_choice

# The rules that reject a record by default, most severe first. The other rules flag it.
DEFAULT_REJECTION_RULES = (
    "blank",
    "tiny",
    "very-blurry",
    "not-a-plant",
    "reported",
    "low-rating",
    "too-few-instances",
)
RULES = (
    *DEFAULT_REJECTION_RULES,
    "blurry",
    "dark",
    "bright",
    "low-contrast",
    "small",
    "odd-aspect",
    "points-outside",
    "coincident-points",
    "empty-exemplar",
)

RuleName = Annotated[str, AfterValidator(lambda name: parse_choice("rule", name, RULES))]
UnitInterval = Annotated[float, Field(ge=0, le=1)]


class QualitySettings(Settings):
    """The rules' thresholds, which docs/quality.md defines with their units."""

    reject: OneOrMore[RuleName] = []
    keep: OneOrMore[RuleName] = []
    blank: UnitInterval = 0.02
    low_contrast: UnitInterval = 0.12
    dark: UnitInterval = 0.08
    bright: UnitInterval = 0.95
    very_blurry: UnitInterval = 0.2
    blurry: UnitInterval = 0.5
    tiny: int = Field(8, ge=0)
    small: int = Field(64, ge=0)
    max_aspect: float = Field(5, ge=1)
    min_instances: int = Field(0, ge=0)
    min_spacing: UnitInterval = 0.1
    min_rating: UnitInterval = 0.25
    max_reports: int = Field(1, ge=0)
    min_plant_score: UnitInterval = 0.1
    content_filter: bool | OneOrMore[str] | None = None
    content_weights: RelativePath | None = None

    @property
    def rejection_rules(self) -> list[str]:
        """The rules that reject a record, most severe first."""
        rejecting = {*DEFAULT_REJECTION_RULES, *self.reject} - {*self.keep}
        return [rule for rule in RULES if rule in rejecting]
