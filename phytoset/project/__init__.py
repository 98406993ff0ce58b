"""The project file: its schema, and loading and validating it before any work starts."""

from phytoset.project.loader import load_project, read_project_yaml, validate_project
from phytoset.project.paths import Project
from phytoset.project.settings import ProjectSettings
from phytoset.project.validation import format_validation_error

__all__ = [
    "Project",
    "ProjectSettings",
    "format_validation_error",
    "load_project",
    "read_project_yaml",
    "validate_project",
]
