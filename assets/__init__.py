"""Dagster's assets and resources. They wire, version and describe; the library does the work."""

from pathlib import Path

import dagster as dg

from phytoset.project import Project

from . import dataset, inputs, labels, models, quality, records, results, sources, taxonomy
from .io_manager import StoreIOManager
from .observations import (
    build_observable_assets,
    build_observation_sensor,
)
from .resources import ExecutorResource, ProjectResource, StoreResource
from .runner import StageRunner


def build_asset_definitions(
    project: Project, store_directory: Path, reload: bool
) -> dg.Definitions:
    """Return the graph of `project`, with an asset for each source and model, and its resources.

    Args:
        reload: Whether each run reads the project file again, instead of using `project` as it is.
    """
    settings = project.settings
    fixed_assets = dg.load_assets_from_modules([inputs, taxonomy, quality, labels, dataset])
    assets = [
        *(asset for asset in fixed_assets if isinstance(asset, dg.AssetsDefinition)),
        *(sources.build_source_asset(name, source) for name, source in settings.sources.items()),
        records.build_records_asset(settings),
        *(asset for name in settings.models for asset in models.build_model_assets(project, name)),
        *results.build_result_assets(settings),
    ]
    project_resource = ProjectResource(project_file=str(project.file)) if reload else project
    store = StoreResource(directory=str(store_directory))
    executor = ExecutorResource(project=project_resource, store=store)
    return dg.Definitions(
        assets=[build_observable_assets(project), *assets],
        sensors=[build_observation_sensor(project, store_directory)],
        resources={
            "project": project_resource,
            "store": store,
            "runner": StageRunner(project=project_resource, store=store, executor=executor),
            "io_manager": StoreIOManager(store=store),
        },
    )
