"""A loaded project: its settings, with their paths resolved against the project file."""

import re
from dataclasses import dataclass
from pathlib import Path

from phytoset.errors import InputError, suggest_choice
from phytoset.project.automation_settings import AutomationSettings
from phytoset.project.settings import ProjectSettings
from phytoset.sources.paths import get_source_directory
from phytoset.training.config import (
    Budget,
    ModelConfig,
    TaskType,
    get_backbone_path_from_environment,
)

# A value of the option `weights` that cannot be a name on the Hugging Face Hub.
LOCAL_WEIGHTS_PATTERN = r"[./~]|.*\\|.*\.(safetensors|pth?|bin|ckpt|tar)$"


@dataclass(frozen=True)
class Project:
    """The validated `settings` of the project file at the absolute path `file`."""

    file: Path
    settings: ProjectSettings
    is_locked: bool = False  # A build must make the release that the lock file records.

    def resolve_path(self, raw_path: str) -> Path:
        """Return the absolute form of a path in the project file."""
        return self.file.parent / Path(raw_path).expanduser()

    @property
    def settings_json(self) -> str:
        """The settings that can affect what is built. It omits secrets, such as a webhook."""
        settings = self.settings
        settings = settings.model_copy(update={"splits": settings.splits.for_task(settings.task)})
        excluded = {*AutomationSettings.model_fields, "citation"}
        return settings.model_dump_json(indent=1, exclude=excluded)

    @property
    def plugin_versions(self) -> list[str]:
        """A hash of each model's code outside phytoset. It is empty for a built-in model."""
        specs = map(self.settings.get_model_spec, self.settings.models)
        return [spec.hash_external_code() for spec in specs]

    @property
    def source_directories(self) -> dict[str, Path]:
        """The directory of each source's files, once they are downloaded and unpacked."""
        sources = self.settings.sources
        return {name: get_source_directory(sources[name], self.file.parent) for name in sources}

    @property
    def backbone_path(self) -> Path | None:
        """A local copy of DINOv2, if the project or the environment names one."""
        if self.settings.weights:
            return self.resolve_path(self.settings.weights)
        return get_backbone_path_from_environment()

    @property
    def custom_weights_paths(self) -> dict[tuple[str, str], Path]:
        """The path in each option `weights` or `checkpoint`, by model and option."""
        paths = {}
        for name, options in self.settings.options.items():
            for option in ("weights", "checkpoint"):
                if raw_path := str((options or {}).get(option) or ""):
                    path = self.resolve_path(raw_path.replace("\\", "/"))
                    allows_hub = option == "weights" and self.settings.task == TaskType.COUNTING
                    if not allows_hub or re.match(LOCAL_WEIGHTS_PATTERN, raw_path) or path.exists():
                        paths[name, option] = path
        return paths

    def require_model(self, name: str) -> None:
        """Raise `InputError` unless `name` is listed in `models`."""
        if name not in (models := self.settings.models):
            raise InputError(f"{self.file} has no model '{name}'. {suggest_choice(name, models)}")

    def get_model_paths(self, name: str) -> dict[str, Path]:
        """Return the options of the model `name` that are paths."""
        paths = self.custom_weights_paths.items()
        return {option: path for (model, option), path in paths if model == name}

    def get_model_config(self, name: str, default_budget: str = Budget.CPU) -> ModelConfig:
        """As `ProjectSettings.get_model_config`, with absolute paths in the options."""
        config = self.settings.get_model_config(name, default_budget)
        config.options.update({key: str(path) for key, path in self.get_model_paths(name).items()})
        return config
