"""The `splits` section of a project file."""

from typing import Literal, Self

from pydantic import Field, model_validator

from phytoset.settings import Settings

RATIO_TOLERANCE = 0.011  # so that 0.33, 0.33 and 0.33 are accepted
SplitUnit = Literal["genus-organ", "species-organ", "species", "genus", "family"]


class SplitRatios(Settings):
    """The relative sizes of the splits, which add up to 1 or 100."""

    train: float = Field(gt=0)
    val: float = Field(ge=0)
    test: float = Field(ge=0)

    @property
    def fractions(self) -> dict[str, float]:
        total = self.train + self.val + self.test
        return {split: ratio / total for split, ratio in self}

    @property
    def active_split_count(self) -> int:
        """The number of splits whose ratio is not zero."""
        return sum(ratio > 0 for _, ratio in self)

    @model_validator(mode="after")
    def _check_total(self) -> Self:
        total = self.train + self.val + self.test
        if min(abs(total - 1), abs(total - 100) / 100) > RATIO_TOLERANCE:
            raise ValueError(f"they add up to {total:g}. Make that 1 or 100.")
        return self


class ObjectiveWeights(Settings):
    """The cost of missing a split's target by one image, and by one point."""

    images: float = Field(100, gt=0)
    points: float = Field(1, ge=0)


class SplitSettings(Settings):
    """How records are assigned to splits. docs/splits.md defines each field."""

    unit: SplitUnit = "genus-organ"
    ratios: SplitRatios = SplitRatios(train=0.7, val=0.1, test=0.2)
    weights: ObjectiveWeights = ObjectiveWeights()
    pin: dict[str, Literal["train", "val", "test"]] = {}
    folds: int | None = Field(None, ge=2, le=100)
    keep_earlier: bool = True
    freeze: str | None = Field(None, min_length=1, coerce_numbers_to_str=True)
    genus_share: float = Field(1, gt=0, le=1)
    seed: int = Field(0, ge=0)

    def for_task(self, task: str) -> Self:
        """Return the settings for `task`. Classification defaults to Pl@ntNet-300K's ratios."""
        if task == "classification" and "ratios" not in self.model_fields_set:
            return self.model_copy(update={"ratios": SplitRatios(train=0.8, val=0.1, test=0.1)})
        return self

    @model_validator(mode="after")
    def _check_pin_ratios(self) -> Self:
        for name, split in self.pin.items():
            if not self.ratios.fractions[split]:
                raise ValueError(f"`pin` puts '{name}' in {split}, whose ratio is 0. Change one.")
        return self
