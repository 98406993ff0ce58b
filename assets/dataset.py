"""From the filtered records to a release."""

from functools import partial

import dagster as dg
import duckdb

from phytoset.execution.descriptors import match_absent_images
from phytoset.execution.frozen_split import check_frozen_split, load_frozen_split
from phytoset.execution.inventory import compute_inventory
from phytoset.execution.lock_export import check_locked_release, update_lock_file
from phytoset.execution.shrinkage import check_source_shrinkage
from phytoset.files import hash_values
from phytoset.images import DECODE_ERRORS
from phytoset.operations.results import publish_report
from phytoset.progress import logger
from phytoset.project import Project
from phytoset.report import charts
from phytoset.samples.assemble import assemble_samples, gather_candidates
from phytoset.samples.exemplars import choose_exemplars
from phytoset.splits.assign import assign_splits
from phytoset.splits.leaks import report_leaks
from phytoset.store import Store
from phytoset.store.code_versions import get_code_version
from phytoset.store.releases import INVARIANTS, publish_release
from phytoset.store.stages import Outputs, publish_results, run_stage

from .checks import (
    PUBLISHED_LEAKS_CHECK,
    build_check_specs,
    build_suite_specs,
    build_warning_spec,
    check_published_leaks,
)
from .metadata import Metadata, build_asset_ins, describe_table, sort_inputs
from .observations import ALL_INPUTS_KEY
from .resources import ProjectParam, StoreParam
from .runner import Materialisation, StageRunner
from .summaries import describe_pages, describe_release

FILTER_ASSETS = ["quality", "duplicates", "labels", "review"]
# The assets whose tables enter a release's catalogue. A later table replaces one of the same name.
CATALOGUE_ASSETS = [
    *("corrections", "backbones", "inventory", "records", "images", "identifications", "taxa"),
    *FILTER_ASSETS,
    *("candidates", "splits", "exemplars", "leaks", "samples"),
]


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(compute_inventory, check_source_shrinkage),
    metadata=describe_table("sources"),
    check_specs=build_suite_specs("inventory", ["sources"]),
)
def inventory(
    runner: StageRunner,
    project: ProjectParam,
    store: StoreParam,
    records: Outputs,
    images: Outputs,
    earlier_release: Outputs,
) -> Materialisation:
    """The size and hash of each source. It fails if a source has lost more than `max_loss`."""
    yield from runner.materialise(
        partial(_publish_inventory, project, store, records, images, earlier_release)
    )


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(gather_candidates),
    metadata=describe_table("candidates"),
    check_specs=build_suite_specs("candidates", ["candidates", "rejections"]),
)
def candidates(
    runner: StageRunner,
    project: ProjectParam,
    inventory: Outputs,
    records: Outputs,
    quality: Outputs,
    duplicates: Outputs,
    labels: Outputs,
    review: Outputs,
) -> Materialisation:
    """The labelled records that no stage has rejected."""
    yield from runner.materialise_stage(
        gather_candidates,
        inputs={
            "records": records["records"],
            "labels": labels["labels"],
            "copies": duplicates["copies"],
            "corrections": records["corrections"],
            "given_taxa": records["given_taxa"],
            "rejections": [asset["rejections"] for asset in (quality, duplicates, labels, review)],
            "task": project.settings.task,
        },
        plot=charts.plot_count_histogram,
    )


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(assign_splits, match_absent_images),
    metadata=describe_table("splits"),
    check_specs=build_suite_specs("splits", ["splits", "assignments", "partition", "rejections"]),
)
def splits(
    runner: StageRunner,
    project: ProjectParam,
    store: StoreParam,
    records: Outputs,
    candidates: Outputs,
    duplicates: Outputs,
    earlier_release: Outputs,
) -> Materialisation:
    """Whole units assigned to train, val and test by a MILP, with every scale in every split."""
    compute = partial(
        _publish_splits, project, store, records, candidates, duplicates, earlier_release
    )
    yield from runner.materialise(compute, charts.plot_units_by_split)


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(choose_exemplars),
    metadata=describe_table("exemplars"),
    check_specs=build_suite_specs("exemplars", ["exemplars", "rejections"]),
)
def exemplars(
    runner: StageRunner,
    project: ProjectParam,
    records: Outputs,
    candidates: Outputs,
    splits: Outputs,
) -> Materialisation:
    """Three boxes for each sample: a typical, a small and a large object."""
    yield from runner.materialise_stage(
        choose_exemplars,
        inputs={
            "candidates": candidates["candidates"],
            "splits": splits["splits"],
            "instances": records["instances"],
            "source_exemplars": records["given_exemplars"],
            "task": project.settings.task,
        },
    )


@dg.asset(
    ins=build_asset_ins([*FILTER_ASSETS, "exemplars"]),
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(assemble_samples),
    metadata=describe_table("samples"),
    check_specs=build_suite_specs("samples", ["samples", "taxon_ids", "rejections"]),
)
def samples(
    runner: StageRunner,
    records: Outputs,
    candidates: Outputs,
    splits: Outputs,
    earlier_release: Outputs,
    **filters: Outputs,
) -> Materialisation:
    """An image and target with its taxon vector and split, and the rejections of all stages."""
    rejecting_assets = records, *sort_inputs(filters), candidates, splits
    yield from runner.materialise_stage(
        assemble_samples,
        inputs={
            "candidates": candidates["candidates"],
            "splits": splits["splits"],
            "rejections": [asset["rejections"] for asset in rejecting_assets],
            "given_taxa": records["given_taxa"],
            "previous_taxon_ids": earlier_release["taxon_ids"],
        },
        plot=charts.plot_scales_by_split,
    )


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(report_leaks),
    metadata=describe_table("leaks"),
    check_specs=[
        *build_suite_specs("leaks", ["leaks"]),
        build_warning_spec("leaks", PUBLISHED_LEAKS_CHECK),
    ],
)
def leaks(
    runner: StageRunner, store: StoreParam, samples: Outputs, duplicates: Outputs
) -> Materialisation:
    """What a published split shares between train and the rest. It is reported, not repaired."""
    inputs = {"samples": samples["samples"], "ties": duplicates["ties"]}
    compute = partial(run_stage, store, report_leaks, inputs=inputs)
    yield from runner.materialise(compute, warning_checks=[check_published_leaks])


@dg.asset(
    ins=build_asset_ins(CATALOGUE_ASSETS),
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"duckdb"},
    code_version=get_code_version(publish_release),
    check_specs=build_check_specs("release", INVARIANTS),
)
def release(
    runner: StageRunner,
    project: ProjectParam,
    store: StoreParam,
    settings: Outputs,
    earlier_release: Outputs,
    **assets: Outputs,
) -> Materialisation:
    """The immutable dataset, named by its content, with its images and a DuckDB catalogue."""
    tables = {
        name: stored
        for outputs in sort_inputs(assets)
        for name, stored in outputs.objects.items()
        if stored.is_table and name != "withdrawn"
    }

    # The report is no output: it gains the scores later, which must not make the models stale.
    page_links: Metadata = {}

    def publish() -> Outputs:
        runner.run.check_release_inputs(earlier_release)
        if frozen := load_frozen_split(project, store):
            check_frozen_split(store, frozen, tables)
        outputs = publish_release(
            store,
            tables,
            settings["settings.json"],
            earlier_release.release_id,
            project.source_directories,
            guard=partial(check_locked_release, project, store, tables),
        )
        update_lock_file(project, store, tables, str(outputs.release_id))
        page_links.update(_publish_release_report(project, store))
        return outputs

    yield from runner.materialise(
        publish, describe=lambda outputs: describe_release(store, outputs) | page_links
    )


def _publish_release_report(project: Project, store: Store) -> Metadata:
    """A damaged table of an earlier build must not stop the assets that will replace it."""
    try:
        return describe_pages(publish_report(project, store, store.get_release()))
    except (duckdb.Error, *DECODE_ERRORS) as error:
        logger.warning("%s was not updated: %s", store.report_path, error)
        return {}


def _publish_inventory(
    project: Project, store: Store, records: Outputs, images: Outputs, earlier_release: Outputs
) -> Outputs:
    sources = project.settings.sources
    # A withdrawn image is no loss, because the source still has it.
    record_tables = [name for name in ("records", "withdrawn_records") if name in records.objects]
    outputs = run_stage(
        store,
        compute_inventory,
        inputs={
            "entries": {name: hash_values(sources[name].model_dump_json()) for name in sources},
            "records": [records[name] for name in record_tables],
            "files": records["files"],
            "images": images["images"],
        },
    )
    tables = outputs.objects | {name: records[name] for name in ("records", "files", "rejections")}
    check_source_shrinkage(store, project.settings, tables, earlier_release.release_id)
    return outputs


def _publish_splits(
    project: Project,
    store: Store,
    records: Outputs,
    candidates: Outputs,
    duplicates: Outputs,
    earlier_release: Outputs,
) -> Outputs:
    assignments, task = earlier_release["assignments"], project.settings.task
    matches = match_absent_images(
        store, assignments, records["records"], candidates["candidates"], project.source_directories
    )
    return run_stage(
        store,
        assign_splits,
        inputs={
            "candidates": candidates["candidates"],
            "ties": duplicates["ties"],
            "previous_assignments": assignments,
            "settings": project.settings.splits.for_task(task),
            "task": task,
            "matches": publish_results(store, {"ties": matches}, check=False)["ties"],
            "frozen": load_frozen_split(project, store),
        },
    )
