"""The metadata that leads the assets that curators audit: the release and the benchmark."""

import json
from collections.abc import Mapping

import dagster as dg

from phytoset.project import Project
from phytoset.store import Store
from phytoset.store.catalogue import load_sql, query_catalogue
from phytoset.store.stages import Outputs

from .metadata import Metadata, build_table_value

PAGE_ROUTE = "/phytoset"  # `phytoset ui` serves the store's pages below it.


def describe_release(store: Store, outputs: Outputs) -> Metadata:
    """Return the rejections, splits and sources of a release, and counts that plot over time."""
    queries = {
        "rejections": "statistics/rejections_by_source",
        "splits": "statistics/splits",
        "sources": "statistics/source_versions",
    }
    _, counts = query_catalogue(store, load_sql("statistics/release_counts"), outputs.release_id)
    tables = _query_tables(store, outputs, queries)
    return {
        "release": outputs.release_id,
        **tables,
        **dict(counts),
        "dagster/row_count": outputs["samples"].row_count,
    }


def describe_benchmark(project: Project, store: Store, outputs: Outputs) -> Metadata:
    """Return every model's test score, and the settings, seed and sources behind the scores."""
    scores_query = load_sql(f"statistics/test_scores_{project.settings.task}")
    columns, scores = query_catalogue(store, scores_query, outputs.release_id)
    return {
        "test scores": build_table_value(columns, scores),
        **{f"test {columns[1]} of {model}": float(score) for model, score, *_ in scores},
        **_query_tables(store, outputs, {"sources": "statistics/source_versions"}),
        "seed": dg.MetadataValue.text(str(project.settings.seed)),
        "settings": dg.MetadataValue.json(json.loads(project.settings_json)),
    }


def describe_pages(outputs: Outputs) -> Metadata:
    """Return a link to each HTML page in `outputs`. It is relative, to work through a tunnel."""
    return {
        f"open {name}": dg.MetadataValue.url(f"{PAGE_ROUTE}/{stored.file}")
        for name, stored in outputs.objects.items()
        if name.endswith(".html")
    }


def _query_tables(store: Store, outputs: Outputs, queries: Mapping[str, str]) -> Metadata:
    return {
        label: build_table_value(*query_catalogue(store, load_sql(name), outputs.release_id))
        for label, name in queries.items()
    }
