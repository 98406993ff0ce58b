"""What a build reads besides its sources."""

from functools import partial

import dagster as dg

from phytoset.execution.lock_import import load_history
from phytoset.labels.corrections import read_corrections
from phytoset.project import Project, ProjectSettings
from phytoset.store import Store, ledgers
from phytoset.store.code_versions import get_code_version
from phytoset.store.stages import Outputs, publish_results
from phytoset.vocabulary import ORGANS

from .metadata import describe_table
from .observations import ALL_INPUTS_KEY, PROJECT_FILE_KEY, get_observed_keys
from .resources import ProjectParam, StoreParam
from .runner import Materialisation, StageRunner


@dg.asset(
    deps=[PROJECT_FILE_KEY],
    group_name="inputs",
    kinds={"yaml"},
    code_version=get_code_version(ProjectSettings),
)
def settings(runner: StageRunner, project: ProjectParam, store: StoreParam) -> Materialisation:
    """The project file, with every default filled in."""
    results = {"settings.json": project.settings_json.encode()}
    yield from runner.materialise(partial(publish_results, store, results))


@dg.asset(
    deps=get_observed_keys("corrections"),
    group_name="inputs",
    kinds={"parquet"},
    code_version=get_code_version(read_corrections),
    metadata=describe_table("reviews"),
)
def corrections(
    runner: StageRunner, project: ProjectParam, store: StoreParam, settings: Outputs
) -> Materialisation:
    """The reviewers' corrections and approvals, and the images that were withdrawn."""
    yield from runner.materialise(partial(_publish_corrections, project, store))


# Every release outdates this asset. Its parents put it downstream of every other input, so that a
# run of any input and its descendants reads it again.
@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="inputs",
    kinds={"parquet"},
    code_version=get_code_version(load_history),
    metadata=describe_table("assignments"),
)
def earlier_release(
    runner: StageRunner, store: StoreParam, records: Outputs, backbones: Outputs
) -> Materialisation:
    """The splits and taxon ids of the current release or the lock file, which are inherited."""
    yield from runner.materialise(partial(load_history, store))


def _publish_corrections(project: Project, store: Store) -> Outputs:
    raw_path = project.settings.labels.corrections
    path = project.resolve_path(raw_path) if raw_path else None
    tables = {
        "reviews": read_corrections(path, [*ORGANS, *project.settings.organs]),
        "withdrawn": ledgers.read_ledger(store, "withdrawn"),
    }
    return publish_results(store, tables, check=False)
