"""The Dagster instance inside a store, which `build` and `ui` share."""

import sqlite3
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from phytoset.errors import InputError
from phytoset.execution.dask_executor import open_executor
from phytoset.execution.fingerprint import (
    compute_fingerprint,
    is_build_current,
)
from phytoset.execution.lock_file import is_lock_current
from phytoset.execution.summary import log_build_summary
from phytoset.files import get_user_cache_directory, hash_values, write_bytes
from phytoset.progress import logger
from phytoset.project import Project
from phytoset.release import Release
from phytoset.store import Store

if TYPE_CHECKING:
    from dagster import DagsterInstance

# Dagster puts its path into SQLite URLs unescaped, so a path with one of these needs a symlink.
URL_CHARACTERS = frozenset("?%#")


def materialise(project: Project, store: Store, until: str = "report") -> Release:
    """Run the graph through Dagster and return the release. An unchanged project starts no run.

    Args:
        until: `release` builds the dataset; `report` also trains and benchmarks the models.
    """
    with open_executor(project, store):
        is_current = is_build_current(store, compute_fingerprint(project, store), until)
    if is_current and is_lock_current(project, store):
        logger.info("Nothing has changed.")
        log_build_summary(store, with_models=until == "report")
        return store.get_release()

    from phytoset.execution.model_training import check_models

    from .definitions import JOB_NAMES, build_definitions
    from .jobs import execute_job

    if until == "report":
        check_models(project)
    job = build_definitions(project, store.root).resolve_job_def(JOB_NAMES[until])
    try:
        with open_instance(store) as instance:
            [event] = execute_job(job, instance).asset_materializations_for_node("release")
    except Exception as error:
        if not isinstance(cause := getattr(error, "orig", None), sqlite3.OperationalError):
            raise
        raise OSError(
            f"Dagster's history in {store.dagster_directory} cannot be written: {cause}. "
            "Free disk space, and build again."
        ) from None
    return store.get_release(str(event.metadata["release"].value))


def open_instance(store: Store) -> DagsterInstance:
    """Return the instance that holds the history of the store's runs."""
    from dagster import DagsterInstance
    from filelock import FileLock

    home = prepare_home_directory(store)
    try:
        # Two processes that create its tables at the same time would collide.
        with FileLock(home / "instance.lock"):
            instance = DagsterInstance.from_config(str(home))
            instance.get_runs_count()  # The storage is opened lazily.
            instance.all_asset_keys()
        return instance
    except Exception as error:  # YAML, Dagster and each database driver have their own classes.
        raise InputError(
            f"Dagster cannot start from {home / 'dagster.yaml'}: {str(error).strip().rstrip('.')}. "
            "Correct the file, or delete it to use the default."
        ) from None


def prepare_home_directory(store: Store) -> Path:
    """Return the instance's directory. An existing `dagster.yaml` is never overwritten."""
    home = store.dagster_directory
    for name in ("dagster.yaml", "workspace.yaml"):
        if not (home / name).exists():
            write_bytes(home / name, files("phytoset.pipelines").joinpath(name).read_bytes())
    if URL_CHARACTERS.isdisjoint(str(home)):
        return home
    link = get_user_cache_directory() / "dagster-homes" / hash_values(str(home))
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(home, target_is_directory=True)
    return link
