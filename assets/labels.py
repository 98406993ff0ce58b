"""The vote on each record's taxon, and the review queue."""

from dataclasses import replace
from functools import partial

import dagster as dg

from phytoset.labels.review import encode_review_csv, queue_reviews
from phytoset.labels.targets import list_targets
from phytoset.labels.validate import validate_labels
from phytoset.project import Project
from phytoset.report.review import render_review
from phytoset.store import Store
from phytoset.store.code_versions import get_code_version
from phytoset.store.ownership import replace_generated_file
from phytoset.store.review_sheets import write_review_csv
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
    code_version=get_code_version(validate_labels),
    metadata=describe_table("labels"),
    check_specs=build_suite_specs("labels", ["labels", "ballots", "election", "rejections"]),
)
def labels(
    runner: StageRunner,
    project: ProjectParam,
    records: Outputs,
    identifications: Outputs,
    taxa: Outputs,
    duplicates: Outputs,
) -> Materialisation:
    """Each record's taxon by a weighted vote, in which a curated source is a trusted voter."""
    yield from runner.materialise_stage(
        validate_labels,
        inputs={
            "records": records["records"],
            "votes": records["votes"],
            "model_votes": identifications["model_votes"],
            "taxa": taxa["taxa"],
            "copies": duplicates["copies"],
            "settings": project.settings.labels,
        },
    )


@dg.asset(
    deps=[ALL_INPUTS_KEY],
    group_name="dataset",
    kinds={"parquet"},
    code_version=get_code_version(queue_reviews, render_review),
    metadata=describe_table("review_queue"),
    check_specs=build_suite_specs("review", ["review_queue", "rejections"]),
)
def review(
    runner: StageRunner,
    project: ProjectParam,
    store: StoreParam,
    records: Outputs,
    duplicates: Outputs,
    labels: Outputs,
) -> Materialisation:
    """Uncertain labels and records that need more review rounds, also as review.csv and a page."""
    yield from runner.materialise(
        partial(_publish_review, project, store, records, duplicates, labels)
    )


def _publish_review(
    project: Project, store: Store, records: Outputs, duplicates: Outputs, labels: Outputs
) -> Outputs:
    queue = run_stage(
        store,
        queue_reviews,
        inputs={
            "records": records["records"],
            "labels": labels["labels"],
            "copies": duplicates["copies"],
            "duplicates": duplicates["duplicates"],
            "label_rejections": labels["rejections"],
            "corrections": records["corrections"],
            "required_rounds": project.settings.labels.review_rounds,
            "path": project.settings.labels.corrections,
        },
    )
    page = run_stage(
        store,
        render_review,
        inputs={"queue": queue["review_queue"], "instances": records["instances"]},
        unhashed={"source_directories": project.source_directories},
    )
    replace_generated_file(store.root / "review.html", page["review.html"].path.read_bytes())
    targets = list_targets(project.settings.model_dump()["sources"])
    write_review_csv(store, encode_review_csv(queue["review_queue"].read(), targets))
    return replace(queue, is_cached=queue.is_cached and page.is_cached)
