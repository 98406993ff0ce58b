"""Reading the project file."""

import re
import sys
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from phytoset.errors import InputError
from phytoset.project.paths import Project
from phytoset.project.settings import ProjectSettings
from phytoset.project.validation import check_project_paths, format_validation_error
from phytoset.tabular import read_text
from phytoset.training.plugins import CLASS_REFERENCE_PATTERN


def load_project(file: Path | str) -> Project:
    """Read and validate a project file. Raise `InputError` unless it can be built."""
    file = Path(file)
    project = validate_project(file, read_project_yaml(file))
    if all(source.unlabelled for source in project.settings.sources.values()):
        missing = "labelled sources" if project.settings.sources else "sources"
        raise InputError(f"{file} has no {missing} yet. Add one with `phytoset add PATH`.")
    return project


def read_project_yaml(file: Path, yaml: YAML | None = None) -> Any:
    """Return the unvalidated content of `file`, parsed by `yaml` or else by the safe loader."""
    if not file.is_file():
        raise InputError(
            f"There is no project file at {file}. Name one with -p or PHYTOSET_PROJECT, "
            "create one with `phytoset init`, or run `phytoset demo` for an example."
        )
    try:
        return (yaml or YAML(typ="safe")).load(read_text(file)) or {}
    except YAMLError as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        problem = getattr(error, "problem", None) or error
        raise InputError(f"{file}, line {line}: {problem}. Correct the YAML syntax.") from None
    except RecursionError:
        raise InputError(f"{file} is nested too deeply. Correct the YAML syntax.") from None


def validate_project(file: Path, content: Any) -> Project:
    """Return the project that `content`, the parsed YAML of `file`, describes."""
    if _names_model_class(content):
        _extend_module_path(str(file.absolute().parent))
    try:
        settings = ProjectSettings.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{file}: {format_validation_error(error)}") from None
    project = Project(file.absolute(), settings)
    check_project_paths(project)
    return project


def _names_model_class(content: Any) -> bool:
    """Return whether the unvalidated `content` has a `method` of the form `module:Class`."""
    match content:
        case {"options": dict(options)}:
            methods = (model.get("method") for model in options.values() if isinstance(model, dict))
            return any(re.fullmatch(CLASS_REFERENCE_PATTERN, str(method)) for method in methods)
    return False


def _extend_module_path(directory: str) -> None:
    """Appended, so that a project's file cannot shadow an installed package."""
    if directory not in sys.path:
        sys.path.append(directory)
    invalidate_caches()
