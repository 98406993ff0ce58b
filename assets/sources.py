"""An asset for each source."""

from functools import partial

import dagster as dg

from phytoset.execution.build_run import BuildRun
from phytoset.execution.erasure import erase_fetched_copies, read_withdrawn_ids
from phytoset.report import charts
from phytoset.sources.fetch import fetch_source
from phytoset.sources.formats import get_reader_version
from phytoset.sources.read import read_source
from phytoset.sources.scan import require_unchanged_files, scan_source
from phytoset.sources.settings import SourceSettings
from phytoset.store.code_versions import get_code_version
from phytoset.store.heads import get_source_asset_name
from phytoset.store.stages import Outputs, publish_results, run_stage

from .checks import READABLE_FILES_CHECK, build_warning_spec, check_readable_files
from .metadata import describe_table, to_asset_key
from .observations import get_observed_keys
from .runner import Materialisation, StageRunner


def build_source_asset(name: str, source: SourceSettings) -> dg.AssetsDefinition:
    """Return the asset that reads the source `name`."""
    organs = dict.fromkeys(target.organ or "any organ" for target in source.resolved_targets)
    contents = "to count" if source.unlabelled else f"with {source.format} labels"

    @dg.asset(
        key=to_asset_key(get_source_asset_name(name)),
        description=f"Images {contents}: {', '.join(organs)} at {source.scale} scale.",
        deps=get_observed_keys(get_source_asset_name(name)),
        group_name="sources",
        kinds={source.format},
        code_version=_get_reader_version(source),
        metadata=describe_table("records"),
        check_specs=[build_warning_spec(get_source_asset_name(name), READABLE_FILES_CHECK)],
    )
    def source_asset(runner: StageRunner, settings: Outputs) -> Materialisation:
        compute = partial(_publish_source, runner.run, name)
        yield from runner.materialise(
            compute, charts.plot_count_histogram, warning_checks=[check_readable_files]
        )

    return source_asset


def _get_reader_version(source: SourceSettings) -> str:
    return get_code_version(read_source) + get_reader_version(source.format)


def _publish_source(run: BuildRun, name: str) -> Outputs:
    source, store = run.project.settings.sources[name], run.store
    root = fetch_source(source, run.project.file.parent, read_withdrawn_ids(store))
    scan = partial(scan_source, name, root, store.cache_directory, source)
    files = run.inputs.scans.pop(name, None)
    if files is None or source.fetch:  # Its files were downloaded after the run's scan.
        files = scan()
    erase_fetched_copies(store, root, files)
    return run_stage(
        store,
        read_source,
        inputs={
            "name": name,
            "source": source,
            "files": publish_results(store, {"files": files}, check=False)["files"],
            "plugin_version": _get_reader_version(source),
        },
        unhashed={"root": root},
        check=False,
        guard=lambda: require_unchanged_files(root, files, scan()),
    )
