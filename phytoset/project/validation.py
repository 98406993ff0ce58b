"""Checking the paths in a project file, and reporting pydantic's errors."""

from pathlib import Path

from pydantic import ValidationError

from phytoset.errors import InputError
from phytoset.project.paths import Project
from phytoset.sources.paths import get_literal_prefix, is_archive
from phytoset.training.config import BACKBONE_VARIABLE


def format_validation_error(validation_error: ValidationError) -> str:
    """Return one line that names the key and the cause of the first error."""
    error = validation_error.errors()[0]
    key = ".".join(map(str, error["loc"]))
    match error["type"]:
        case "missing":
            return f"`{key}` is missing. Add it."
        case "value_error":
            message = error["msg"].removeprefix("Value error, ")
        case "model_type" | "dict_type":
            message = "expected lines of `key: value` here."
        case _:
            message = f"{error['msg']}, not {error['input']!r}."
    return f"{key}: {message}" if key else message


def check_project_paths(project: Project) -> None:
    """Raise `InputError` at the first path that is missing or lies outside its source."""
    settings = project.settings
    required_paths = [
        ("taxonomy.backbones", project.resolve_path(raw_path))
        for raw_path in settings.taxonomy.backbone_paths
    ]
    if raw_path := settings.labels.corrections:
        required_paths.append(("labels.corrections", project.resolve_path(raw_path)))
    if path := project.backbone_path:
        required_paths.append(("weights" if settings.weights else BACKBONE_VARIABLE, path))
    for (name, option), path in project.custom_weights_paths.items():
        required_paths.append((f"options.{name}.{option}", path))
    for name in settings.sources:
        required_paths += _check_source_paths(project, name)
    for key, path in required_paths:
        if not path.exists():
            raise InputError(f"{project.file}: {key}: {path} does not exist. Correct the path.")


def _check_source_paths(project: Project, name: str) -> list[tuple[str, Path]]:
    """Return the keys and paths that must already exist for the source `name`."""
    source = project.settings.sources[name]
    source_path = project.resolve_path(source.path)
    if not (source.url or source_path.is_dir() or is_archive(source_path)):
        raise InputError(
            f"{project.file}: sources.{name}.path: there is no directory or archive "
            f"{source_path}. Give it relative to the project file."
        )
    is_local_directory = not source.url and source_path.is_dir()
    required_paths = []
    for key in ["images", "labels", "metadata", "votes", *(["path"] if source.url else [])]:
        if not (pattern := getattr(source, key)):
            continue
        allows_parent = key in ("labels", "metadata") and is_local_directory and not source.fetch
        if Path(pattern).is_absolute() or (".." in pattern.split("/") and not allows_parent):
            raise InputError(
                f"{project.file}: sources.{name}.{key}: {pattern} must lie inside `path` "
                "and be relative to it. Set `path` to a directory that contains it."
            )
        if is_local_directory:
            path = source_path / get_literal_prefix(pattern)
            required_paths.append((f"sources.{name}.{key}", path))
    return required_paths
