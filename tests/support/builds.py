"""Building small projects in this process, through Dagster."""

import json

import dagster as dg
from phytoset.pipelines.definitions import JOB_NAMES, build_definitions
from phytoset.pipelines.jobs import execute_job

from phytoset.project import load_project
from phytoset.release import Release
from phytoset.store import Store
from phytoset.store.catalogue import query_catalogue
from support.factories import write_file


def build_project(project, until="release"):
    """As `phytoset build`, but with Dagster's history in memory, which is quicker."""
    definitions = build_definitions(load_project(project), project.parent / ".phytoset")
    execute_job(definitions.resolve_job_def(JOB_NAMES[until]))
    store = Store.open(project.parent / ".phytoset")
    return store, Release(store.release(store.get_current_release_id()))


def run_assets(project, *names):
    definitions = build_definitions(load_project(project), project.parent / ".phytoset")
    job = definitions.resolve_implicit_global_asset_job_def()
    keys = [dg.AssetKey(name.split("/")) for name in names]
    return execute_job(job, asset_keys=keys or None)


def update_source(project, source, **keys):
    settings = json.loads(project.read_text())
    settings["sources"][source] = settings["sources"].get(source, {}) | keys
    write_file(project, settings)


def query_rows(store, sql):
    return query_catalogue(store, sql)[1]
