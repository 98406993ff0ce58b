"""The schema of the project file."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from phytoset.classification import LINEAR_HEAD_METHOD
from phytoset.counting.registry import COUNTER_SPECS
from phytoset.errors import suggest_choice
from phytoset.labels.settings import LabelSettings
from phytoset.project.automation_settings import AutomationSettings
from phytoset.project.citation_settings import CitationSettings
from phytoset.project.model_options import validate_options
from phytoset.quality.settings import QualitySettings
from phytoset.settings import OneOrMore, RelativePath, parse_choice
from phytoset.sources.formats import GENERIC_ORGAN
from phytoset.sources.settings import Organ, SourceSettings
from phytoset.splits.settings import SplitSettings
from phytoset.tasks import TASK_SPECS
from phytoset.taxonomy.settings import Taxonomy
from phytoset.training.config import Budget, ModelConfig, TaskType
from phytoset.training.model_spec import ModelSpec
from phytoset.training.plugins import CLASS_REFERENCE_PATTERN
from phytoset.vocabulary import ORGANS

MODEL_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}"
SOURCE_NAME_PATTERN = r"\w[\w .-]{0,99}"


def _normalise_model_name(raw_name: str) -> str:
    """Return a built-in model's canonical name, whatever the case and separator, or `raw_name`."""
    name = re.sub("[_ ]", "-", raw_name.strip().lower())
    if name in (*COUNTER_SPECS, LINEAR_HEAD_METHOD):
        return name
    if re.fullmatch(CLASS_REFERENCE_PATTERN, raw_name):
        raise ValueError(f"give the model a name, and set its option `method` to '{raw_name}'.")
    if not re.fullmatch(MODEL_NAME_PATTERN, raw_name):
        raise ValueError(f"name the model '{raw_name}' with letters, digits, '-' and '_' only.")
    return raw_name


def _get_default_models(settings: dict[str, Any]) -> list[str]:
    return list(TASK_SPECS[settings.get("task", TaskType.COUNTING)].default_models)


ModelName = Annotated[str, AfterValidator(_normalise_model_name)]


class ProjectSettings(AutomationSettings):
    """The keys of a project file, as docs/project.md describes them."""

    name: str = "phytoset"
    description: str = ""
    task: TaskType = TaskType.COUNTING
    sources: dict[str, SourceSettings] = {}
    organs: OneOrMore[Organ] = []
    taxonomy: Taxonomy = Taxonomy()
    quality: QualitySettings = QualitySettings()
    labels: LabelSettings = LabelSettings()
    splits: SplitSettings = SplitSettings()
    models: OneOrMore[ModelName] = Field(default_factory=_get_default_models, min_length=1)
    options: dict[ModelName, dict[str, Any] | None] = {}
    budget: Budget | None = None
    seed: int = Field(0, ge=0)
    weights: RelativePath | None = None
    citation: CitationSettings = CitationSettings()

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        organs = {*ORGANS, *self.organs, GENERIC_ORGAN}
        for name, source in self.sources.items():
            if not re.fullmatch(SOURCE_NAME_PATTERN, name):
                raise ValueError(f"sources: name '{name}' with letters, digits, '-' and '_' only.")
            if message := source.describe_missing_setting():
                raise ValueError(f"sources.{name}: {message}")
            if source.unlabelled and self.task != TaskType.COUNTING:
                raise ValueError(f"sources.{name}: `unlabelled` needs `task: counting`.")
            if source.identify and "plantnet" not in self.taxonomy.services:
                raise ValueError(f"sources.{name}: `identify` needs plantnet in taxonomy.services.")
            for target in source.resolved_targets:
                if target.organ and target.organ not in organs:
                    raise ValueError(
                        f"sources.{name}: unknown organ '{target.organ}'. "
                        f"{suggest_choice(target.organ, organs)} List a new one under `organs`."
                    )
        if self.task == TaskType.COUNTING and self.splits.genus_share < 1:
            raise ValueError("splits.genus_share is for `task: classification`. Remove it.")
        if len({name.casefold().replace("-", "_") for name in self.sources}) < len(self.sources):
            raise ValueError("sources: two names differ only in case or '-' and '_'. Rename one.")
        return self

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        if len({re.sub("[.-]", "_", name.lower()) for name in self.models}) < len(self.models):
            raise ValueError("models: one is listed twice. Remove it.")
        for name in self.options:
            if name not in self.models:
                hint = suggest_choice(name, self.models)
                raise ValueError(f"options: '{name}' is not listed in `models`. {hint}")
        for name in self.models:
            try:
                _, method, _, _, options = self.get_model_config(name)
                validate_options(self.get_model_spec(name), method, options)
            except ValueError as error:
                raise ValueError(f"{self.get_model_key(name)}: {error}") from None
        return self

    @property
    def default_counting_model(self) -> str:
        """The counter for new images: the first in `models` that is not the constant baseline."""
        return min(self.models, key=lambda name: self.get_model_config(name).method == "constant")

    def get_model_spec(self, name: str) -> ModelSpec[Any]:
        """Return the registry's entry for the method of the model `name`."""
        return TASK_SPECS[self.task].get_model_spec(self.get_model_config(name).method)

    def get_model_key(self, name: str) -> str:
        """Return the key of the project file that configures the model `name`, for a message."""
        return f"options.{name}" if name in self.options else "models"

    def get_model_config(self, name: str, default_budget: str = Budget.CPU) -> ModelConfig:
        """Return the configuration of the model `name`, with its paths unresolved.

        Args:
            default_budget: Applies if neither the project nor the model sets `budget`.
        """
        raw_options = self.options.get(name) or {}
        options = {key: value for key, value in raw_options.items() if value is not None}
        method = str(options.pop("method", name))
        if not re.fullmatch(CLASS_REFERENCE_PATTERN, method):
            method = _normalise_model_name(method.lower())
        raw_budget = str(options.pop("budget", self.budget or default_budget))
        budget = parse_choice("budget", raw_budget, list(Budget))
        return ModelConfig(name, method, budget, self.seed, options)
