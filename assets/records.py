"""The records of all labelled sources, joined and corrected."""

from collections.abc import Collection
from functools import partial

import dagster as dg

from phytoset.errors import InputError
from phytoset.execution.corrections import correct_records
from phytoset.execution.screening import exclude_withdrawn
from phytoset.project import Project, ProjectSettings
from phytoset.report import charts
from phytoset.store import Store
from phytoset.store.code_versions import get_code_version
from phytoset.store.heads import get_source_asset_name
from phytoset.store.stages import Outputs

from .checks import build_suite_specs
from .metadata import build_asset_ins, describe_table, sort_inputs
from .observations import ALL_INPUTS_KEY
from .resources import ProjectParam, StoreParam
from .runner import Materialisation, StageRunner

SOURCE_TABLES = [
    *("records", "instances", "votes", "given_exemplars", "given_taxa"),
    *("files", "repairs", "ignored_inputs", "rejections"),
]


def build_records_asset(settings: ProjectSettings) -> dg.AssetsDefinition:
    """Return the asset `records`, whose parents are the project's labelled sources."""
    names = sorted(name for name, source in settings.sources.items() if not source.unlabelled)

    @dg.asset(
        ins=build_asset_ins(map(get_source_asset_name, names)),
        deps=[ALL_INPUTS_KEY],
        group_name="dataset",
        kinds={"parquet"},
        code_version=get_code_version(correct_records, exclude_withdrawn),
        metadata=describe_table("records"),
        check_specs=build_suite_specs("records", [*SOURCE_TABLES, "corrections"]),
    )
    def records(
        runner: StageRunner,
        project: ProjectParam,
        store: StoreParam,
        corrections: Outputs,
        **sources: Outputs,
    ) -> Materialisation:
        """An image and target from any source, with its corrected annotations."""
        compute = partial(_publish_records, project, store, sort_inputs(sources), corrections)
        yield from runner.materialise(compute, charts.plot_records_by_source)

    return records


def _publish_records(
    project: Project, store: Store, sources: Collection[Outputs], corrections: Outputs
) -> Outputs:
    parts = {table: [source[table] for source in sources] for table in SOURCE_TABLES}
    records = correct_records(store, corrections["reviews"], parts, project.settings_json)
    records = exclude_withdrawn(store, records, project.source_directories, cache_name="records")
    if not records["records"].row_count:
        raise InputError("Every image of the sources has been withdrawn. Add other images.")
    return records
