"""Clean, leak-free, versioned plant-image datasets. docs/python.md describes this API.

Each function imports what it needs when it is called, so `import phytoset` takes milliseconds and
works on a training node.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from phytoset import audit
from phytoset.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    import pandas as pd

    from phytoset.classification.backend import ClassifierBackend
    from phytoset.counting.backend import CounterBackend
    from phytoset.counting.inputs import CountPrediction
    from phytoset.exports.write import ExportResult
    from phytoset.project import Project
    from phytoset.release import Release
    from phytoset.store import Store

__all__ = [
    "ClassifierBackend",
    "CountPrediction",
    "CounterBackend",
    "InputError",
    "Release",
    "audit",
    "build",
    "count",
    "export",
    "identify",
    "load_project",
    "open_store",
]

_PROJECT_FILE_NAME, _STORE_DIRECTORY_NAME = "phytoset.yaml", ".phytoset"


def open_store(path: str | Path = ".") -> Store:
    """Open an existing store. `get_release(name=None)` then returns one of its releases.

    Args:
        path: The store's directory, or a project's file or directory, beside which it lies.
    """
    from phytoset.store import Store

    path = Path(path).expanduser()
    directory = path.parent if path.is_file() else path
    is_project = path.is_file() or (directory / _STORE_DIRECTORY_NAME).is_dir()
    return Store.open(directory / _STORE_DIRECTORY_NAME if is_project else directory)


def load_project(path: str | Path = ".") -> Project:
    """Read and validate a project file, or the `phytoset.yaml` in the directory `path`."""
    from phytoset.project import loader

    path = Path(path).expanduser()
    return loader.load_project(path / _PROJECT_FILE_NAME if path.is_dir() else path)


def build(
    project: Project | str | Path = ".", store: str | Path | None = None, *, until: str = "report"
) -> Release:
    """Build a project through Dagster, as `phytoset build` does, and return its release.

    Args:
        project: A loaded project, or what `load_project` takes.
        store: The store's directory; by default `.phytoset` beside the project file.
        until: `release` builds the dataset; `report` also trains and benchmarks the models.
    """
    # The library's only import of Dagster code. In a checkout, mypy knows it as `pipelines`.
    from phytoset.pipelines.instance import materialise  # type: ignore[import-not-found]

    if until not in ("release", "report"):
        raise InputError(f"`until` must be 'release' or 'report', not {until!r}.")
    release: Release = materialise(*_open_project(project, store, create=True), until)
    return release


def count(
    images: str | Path | Iterable[str | Path] = (),
    boxes: Iterable[Sequence[float] | str] = (),
    *,
    project: Project | str | Path | None = None,
    store: str | Path | None = None,
    model: str | None = None,
    taxon: str | None = None,
    organ: str | None = None,
    scale: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Count the objects in new images, as `phytoset count` does, and return a row for each image.

    Args:
        images: Files, or directories to search recursively.
        boxes: Exemplars, each `x0, y0, x1, y1` in pixels of the first image.
        project: Use this project's trained `model`, from its `store`, and not the pretrained
            phytocount. Without `boxes`, its `taxon`, `organ` and `scale` select the exemplars.
        options: `on`, `exemplars` and the other keywords of `phytoset.operations.count.count`.
    """
    from phytoset.counting.lending import Category
    from phytoset.operations.count import count as count_objects
    from phytoset.operations.counters import project_model

    if project is None and (model or store):
        raise InputError("`model` and `store` belong to a project. Give `project` too.")
    counter = None if project is None else project_model(*_open_project(project, store), model)
    category = Category(taxon, organ, scale)
    return count_objects(images, boxes, model=counter, category=category, **options)


def identify(
    images: str | Path | Iterable[str | Path],
    project: Project | str | Path = ".",
    *,
    store: str | Path | None = None,
    model: str | None = None,
    coverage: int = 95,
    k: int | None = None,
) -> pd.DataFrame:
    """Return `image, species, probability` for new images, as `phytoset identify` does.

    Args:
        model: One of the project's classifiers; by default the first.
        coverage: The sets contained the true species for at least this percentage of val.
        k: Return sets of k species on average instead.
    """
    from phytoset.operations.identify import identify_with_project

    paths = [Path(images)] if isinstance(images, str | Path) else list(map(Path, images))
    return identify_with_project(*_open_project(project, store), paths, model, coverage, k)


def export(
    format: str, output_directory: str | Path, store: str | Path = ".", **options: Any
) -> ExportResult:
    """Write a release in another tool's format, as `phytoset export` does.

    Args:
        store: What `open_store` takes.
        options: `release`, `shareable`, `keep_metadata` and `project`, as in
            `phytoset.exports.write.export`.
    """
    from phytoset.exports import write

    return write.export(format, output_directory, open_store(store), **options)


def _open_project(
    project: Project | str | Path, store: str | Path | None, create: bool = False
) -> tuple[Project, Store]:
    from phytoset.store import Store

    project = load_project(project) if isinstance(project, str | Path) else project
    directory = Path(store).expanduser() if store else project.file.parent / _STORE_DIRECTORY_NAME
    return project, Store.open(directory, create=create)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # A type checker would otherwise accept any attribute of the package.

    def __getattr__(name: str) -> Any:
        """Import the public classes on first use, since they import pandas."""
        if name not in __all__:
            raise AttributeError(f"module 'phytoset' has no attribute '{name}'")
        from phytoset.classification.backend import ClassifierBackend
        from phytoset.counting.backend import CounterBackend
        from phytoset.counting.inputs import CountPrediction
        from phytoset.release import Release

        classes = ClassifierBackend, CounterBackend, CountPrediction, Release
        return {cls.__name__: cls for cls in classes}[name]
