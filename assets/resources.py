"""The project, its store, and the executor of per-file work."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg

from phytoset.execution.dask_executor import open_executor
from phytoset.project import Project, load_project
from phytoset.store import Store

from .failures import convert_errors

ProjectParam = dg.ResourceParam[Project]
StoreParam = dg.ResourceParam[Store]


class ProjectResource(dg.ConfigurableResource[Project]):
    """The project file, validated when a run starts."""

    project_file: str

    def create_resource(self, context: dg.InitResourceContext) -> Project:
        with convert_errors():
            return load_project(Path(self.project_file))


class StoreResource(dg.ConfigurableResource[Store]):
    """The directory of the project's tables, images, releases and weights."""

    directory: str

    def create_resource(self, context: dg.InitResourceContext) -> Store:
        return Store.open(Path(self.directory), create=True)


class ExecutorResource(dg.ConfigurableResource[Any]):
    """Where per-file work runs: on local threads, or on the project's Dask cluster."""

    project: dg.ResourceDependency[Project]
    store: dg.ResourceDependency[Store]

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Any]:
        with open_executor(self.project, self.store):
            yield self
