"""The default locations of the project file and the store."""

from pathlib import Path

from phytoset.store import Store

PROJECT_VARIABLE, STORE_VARIABLE = "PHYTOSET_PROJECT", "PHYTOSET_STORE"
DEFAULT_PROJECT_FILE = Path("phytoset.yaml")


def resolve_project_file(path: Path) -> Path:
    """Return `path`, or the default project file in it if it is a directory."""
    return path / DEFAULT_PROJECT_FILE if path.is_dir() else path


def resolve_store_directory(project: Path, store_directory: Path | None) -> Path:
    """Return `store_directory`, by default `.phytoset` beside the project file."""
    return store_directory or resolve_project_file(project).parent / ".phytoset"


def open_store(project: Path, store_directory: Path | None) -> Store:
    """Open the existing store that the options `--project` and `--store` select."""
    return Store.open(resolve_store_directory(project, store_directory))
