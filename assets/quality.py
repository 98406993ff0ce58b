"""Image measures, the quality rules and duplicate detection."""

import dagster as dg

from phytoset.execution.frozen_split import list_frozen_ids, load_frozen_split
from phytoset.project import Project
from phytoset.quality.content import select_screened_sources
from phytoset.quality.duplicates import find_duplicates
from phytoset.quality.measure import measure_images
from phytoset.quality.rules import apply_rules
from phytoset.store import Store
from phytoset.store.code_versions import get_code_version
from phytoset.store.stages import Outputs, run_stage

from .checks import build_suite_specs
from .metadata import describe_table
from .observations import ALL_INPUTS_KEY
from .resources import ProjectParam, StoreParam
from .runner import Materialisation, StageRunner


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(measure_images),
    metadata=describe_table("images"),
    check_specs=build_suite_specs("images", ["images"]),
)
def images(
    runner: StageRunner, project: ProjectParam, store: StoreParam, records: Outputs
) -> Materialisation:
    """Each distinct image, identified by its SHA-256 and measured in one decode."""
    yield from runner.materialise_stage(
        measure_images,
        inputs={"records": records["records"]},
        unhashed=_get_directories(project, store),
    )


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(apply_rules),
    metadata=describe_table("rejections"),
    check_specs=build_suite_specs("quality", ["rejections", "flags"]),
)
def quality(
    runner: StageRunner, project: ProjectParam, store: StoreParam, records: Outputs, images: Outputs
) -> Materialisation:
    """Records that are rejected as unusable, and quality flags on those that are kept."""
    rules, task = project.settings.quality, project.settings.task
    weights_path = project.resolve_path(rules.content_weights) if rules.content_weights else None
    yield from runner.materialise_stage(
        apply_rules,
        inputs={
            "records": records["records"],
            "images": images["images"],
            "instances": records["instances"],
            "exemplars": records["given_exemplars"],
            "settings": rules,
            "screened": select_screened_sources(rules, task, list(project.settings.sources)),
        },
        unhashed={**_get_directories(project, store), "weights_path": weights_path},
    )


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(find_duplicates),
    metadata=describe_table("duplicates"),
    check_specs=build_suite_specs("duplicates", ["duplicates", "copies", "ties", "rejections"]),
)
def duplicates(
    runner: StageRunner,
    project: ProjectParam,
    store: StoreParam,
    records: Outputs,
    images: Outputs,
    taxa: Outputs,
    quality: Outputs,
) -> Materialisation:
    """Exact and edited copies, of which the best is kept, and images that overlap."""

    def publish() -> Outputs:
        inputs = {
            "records": records["records"],
            "taxa": taxa["taxa"],
            "rejected": quality["rejections"],
            "images": images["images"],
            "frozen_ids": list_frozen_ids(load_frozen_split(project, store)),
        }
        directories = _get_directories(project, store)
        return run_stage(store, find_duplicates, inputs=inputs, unhashed=directories)

    yield from runner.materialise(publish)


def _get_directories(project: Project, store: Store) -> dict[str, object]:
    return {
        "source_directories": project.source_directories,
        "cache_directory": store.cache_directory,
    }
