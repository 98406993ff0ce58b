"""The Dagster definitions of a project."""

import os
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import dagster as dg

from phytoset.errors import InputError
from phytoset.execution.build_run import TERMINAL_ASSETS
from phytoset.files import write_atomically
from phytoset.project import Project, ProjectSettings, load_project, read_project_yaml
from phytoset.store import Store

from .automation import build_schedules, build_sensors
from .paths import (
    DEFAULT_PROJECT_FILE,
    PROJECT_VARIABLE,
    STORE_VARIABLE,
    resolve_project_file,
    resolve_store_directory,
)

JOB_NAMES = {"release": "build_release", "report": "build_all"}
LAST_VALID_PROJECT_FILE = "last-valid-project.yaml"


AssetBuilder = Callable[[Project, Path, bool], dg.Definitions]


def build_definitions(
    project: Project, store_directory: Path, reload: bool = False
) -> dg.Definitions:
    """Return the project's assets, resources, jobs, schedule and sensors.

    Args:
        reload: Whether each run reads the project file again, instead of using `project` as it is.
    """
    # In a checkout `assets/` has a second module name, so a static import would load it twice.
    build_assets: AssetBuilder = import_module("phytoset.assets").build_asset_definitions
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        assets = build_assets(project, store_directory, reload)
    jobs = [
        dg.define_asset_job(
            name,
            dg.AssetSelection.assets(*TERMINAL_ASSETS[until]).upstream(),
            description=f"Build up to the {until}.",
        )
        for until, name in JOB_NAMES.items()
    ]
    automation = dg.Definitions(
        jobs=jobs,
        schedules=build_schedules(project, store_directory, JOB_NAMES["report"]),
        sensors=build_sensors(project, store_directory, JOB_NAMES["report"]),
        # A process for each step would import the libraries every time.
        executor=dg.in_process_executor,
    )
    return dg.Definitions.merge(assets, automation)


@dg.definitions
def defs() -> dg.Definitions:
    """The entry point of `dagster dev`, for the project that the environment names."""
    file = resolve_project_file(Path(os.environ.get(PROJECT_VARIABLE) or DEFAULT_PROJECT_FILE))
    raw_store = os.environ.get(STORE_VARIABLE)
    store = Store.open(
        resolve_store_directory(file, Path(raw_store) if raw_store else None), create=True
    )
    return build_definitions(_load_last_valid_project(file, store), store.root, reload=True)


def _load_last_valid_project(file: Path, store: Store) -> Project:
    """Keep the graph and the sensors loaded while `file` is invalid, so that they can report it."""
    copy_path = store.dagster_directory / LAST_VALID_PROJECT_FILE
    try:
        project = load_project(file)
    except InputError:
        if not copy_path.exists():
            raise
        return Project(
            file.absolute(), ProjectSettings.model_validate(read_project_yaml(copy_path))
        )
    with write_atomically(copy_path) as temporary_path:
        temporary_path.touch(mode=0o600)  # The URL of a webhook is a secret.
        temporary_path.write_bytes(file.read_bytes())
    return project
