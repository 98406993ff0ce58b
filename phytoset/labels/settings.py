"""The `labels` section of a project file."""

from typing import Literal

from pydantic import Field

from phytoset.settings import RelativePath, Settings

AggregationMethod = Literal["auto", "plantnet", "majority", "two-thirds", "wawa", "reliability"]
ModelVoteMode = Literal["confident", "fixed", "invalidating", "user", "ignored"]


class LabelSettings(Settings):
    """How labels are validated and reviewed. docs/labels.md defines each field."""

    method: AggregationMethod = "auto"
    model_votes: ModelVoteMode = "confident"
    corrections: RelativePath | None = None
    review_rounds: int = Field(0, ge=0)
