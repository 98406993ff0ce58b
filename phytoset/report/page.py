"""The report: one self-contained HTML page about a release and its benchmark, if it has one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from phytoset.lineage.diff import diff
from phytoset.release import Release
from phytoset.report import charts
from phytoset.report.analyses import load_result_tables
from phytoset.report.overlays import render_overlay, render_thumbnail
from phytoset.report.templates import render_template
from phytoset.report.tree import build_taxonomy_tree
from phytoset.store import Store
from phytoset.store.catalogue import Connection, connect, load_sql

DATASET_QUERIES = (
    *("funnel", "rejections", "sources", "licences", "splits", "leaks", "categories"),
    *("label_statuses", "flags", "repairs", "doubtful_names"),
)


def render_report(
    release: Release,
    catalogue_hash: str,
    name: str,
    description: str,
    *,
    store: Store,
    source_directories: Mapping[str, Path],
) -> dict[str, bytes]:
    """Return the page as `report.html`.

    Args:
        catalogue_hash: A hash of the catalogue's tables. It serves only as part of the cache key.
        name: The project's name.
        description: The project's description.
        source_directories: The root of each source, from which rejected images are read.
    """
    with connect(store, release.id) as catalogue:
        page = render_template(
            "page.html",
            name=name,
            description=description,
            release=release,
            changes=_summarise_changes(store, release),
            **_describe_dataset(catalogue, release, source_directories),
            **_describe_models(catalogue, release),
        )
    return {"report.html": page}


def _describe_dataset(
    catalogue: Connection, release: Release, source_directories: Mapping[str, Path]
) -> dict[str, Any]:
    tables = {name: _run_query(catalogue, name) for name in DATASET_QUERIES}
    # The catalogue of a format-1 store lacks this view until its next build.
    has_view = ("ignored_inputs",) in catalogue.execute("SHOW TABLES").fetchall()
    tables["ignored"] = _run_query(catalogue, "ignored_inputs") if has_view else pd.DataFrame()
    rejected = _run_query(catalogue, "rejection_examples").to_dict("records")
    for example in rejected:
        example["image"] = render_thumbnail(source_directories[example["source"]] / example["file"])
    plots = [
        charts.plot_organs_by_split,
        charts.plot_scales_by_split,
        charts.plot_taxon_frequencies,
    ]
    plots.append(
        charts.plot_count_histogram if len(release.instances) else charts.plot_lorenz_curve
    )
    return tables | {
        "partition": catalogue.table("partition").df().iloc[0],
        "rejected": rejected,
        "funnel_chart": charts.plot_stage_funnel(tables["funnel"]),
        "dataset_charts": [plot(release.samples) for plot in plots],
        "tree": build_taxonomy_tree(release.samples),
    }


def _describe_models(catalogue: Connection, release: Release) -> dict[str, Any]:
    plots = [
        (charts.plot_scores_by_model, catalogue.table("benchmark").df()),
        (charts.plot_predicted_against_true, _run_query(catalogue, "predicted_counts")),
        (charts.plot_learning_curves, catalogue.table("training").df()),
    ]
    exemplar_map = catalogue.table("exemplar_map").df()
    map_plots = charts.plot_embedding_by_order, charts.plot_embedding_by_organ
    confusions = _run_query(catalogue, "confusions").to_dict("records")
    for pair in confusions:
        pair["image"] = render_thumbnail(release.get_image_path(pair["image_id"]))
        pair["reference"] = render_thumbnail(release.get_image_path(pair["reference_id"]))
    examples = _run_query(catalogue, "prediction_examples").to_dict("records")
    return {
        "analyses": load_result_tables(catalogue, release),
        "model_charts": [plot(rows) for plot, rows in plots if len(rows)],
        "exemplar_charts": [plot(exemplar_map) for plot in map_plots if len(exemplar_map)],
        "confusions": confusions,
        "examples": [_add_overlay(release, example) for example in examples],
    }


def _run_query(catalogue: Connection, name: str) -> pd.DataFrame:
    return catalogue.execute(load_sql(f"statistics/{name}")).df()


def _summarise_changes(store: Store, release: Release) -> pd.DataFrame | None:
    if (previous_id := release.manifest["earlier_release"]) is None:
        return None
    columns, rows = diff(store, previous_id, release.id)
    changes = pd.DataFrame(rows, columns=columns, dtype="str")
    causes = changes["cause"].str.replace(r":.*", "", regex=True)
    files = changes.groupby(["change", "source", causes])["file"]
    return files.agg(samples="size", example="first").reset_index()


def _add_overlay(release: Release, example: dict[Any, Any]) -> dict[Any, Any]:
    exemplars = release.exemplars[release.exemplars["record_id"] == example["record_id"]]
    instances = release.instances[release.instances["record_id"] == example["record_id"]]
    boxes = exemplars.loc[~exemplars["borrowed"], ["x0", "y0", "x1", "y1"]].to_numpy()
    image_path = release.get_image_path(example["image_id"])
    image = render_overlay(image_path, boxes, instances[["x", "y"]].to_numpy(), example["points"])
    return example | {"image": image, "borrowed": exemplars["borrowed"].any()}
