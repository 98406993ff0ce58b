"""Applying corrections with the bindings and baselines that the store keeps between builds."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from phytoset.errors import InputError
from phytoset.files import read_json
from phytoset.labels.bindings import (
    Review,
    ReviewBinding,
    SourceIndex,
    bind_reviews,
    restore_bindings,
)
from phytoset.labels.corrections import BASELINES_FILE, apply_corrections, join_records
from phytoset.labels.points import PointBaselines, infer_baselines
from phytoset.labels.targets import TargetIdentity, list_targets
from phytoset.store import Store
from phytoset.store.documents import Document
from phytoset.store.objects import StoredObject, conform_to_schema
from phytoset.store.stages import Outputs, run_stage

BINDINGS_DOCUMENT = Document[dict[str, Any]]("correction-bindings")
INDEXED_TABLES = ("records", "files", "rejections")


def correct_records(
    store: Store,
    reviews: StoredObject,
    source_tables: Mapping[str, list[StoredObject]],
    settings_json: str,
) -> Outputs:
    """Join the sources' tables, apply `reviews` to them, and update the store's bindings.

    `source_tables` holds each source's part of each table, and `settings_json` is the project's
    settings. A repeated call gives the same outputs, and a failed call records nothing.
    """
    settings = json.loads(settings_json)
    path = settings["labels"]["corrections"]
    inputs: dict[str, Any] = {"reviews": [], "baselines": {}, "path": path, "tables": source_tables}
    if path is None:
        return _select_tables(run_stage(store, apply_corrections, inputs=inputs))
    bindings, baselines = load_correction_history(store)
    tables = {name: pd.concat(p.read() for p in source_tables[name]) for name in INDEXED_TABLES}
    index = SourceIndex(tables, list_targets(settings["sources"]))
    rows = _list_reviews(reviews.read())
    bound_rows, bindings = bind_reviews(rows, index, bindings, _list_released_files(store), path)
    inputs |= {"reviews": bound_rows, "baselines": baselines}
    outputs = run_stage(store, apply_corrections, inputs=inputs)
    save_correction_history(store, bindings, read_json(outputs[BASELINES_FILE].path))
    return _select_tables(outputs)


def save_correction_history(
    store: Store, bindings: Mapping[str, ReviewBinding], baselines: PointBaselines
) -> None:
    """Replace the store's `bindings` of rows and `baselines` of points."""
    rows = {key: binding._asdict() for key, binding in bindings.items()}
    BINDINGS_DOCUMENT.write(store, {"bindings": rows, "baselines": baselines})


def _select_tables(outputs: Outputs) -> Outputs:
    return replace(outputs, objects={n: o for n, o in outputs.objects.items() if o.is_table})


def load_correction_history(store: Store) -> tuple[dict[str, ReviewBinding], PointBaselines]:
    """Return the store's bindings of rows and baselines of points, by key."""
    try:
        if (document := BINDINGS_DOCUMENT.read(store)) is not None:
            bindings = {key: _parse_binding(row) for key, row in document["bindings"].items()}
            return bindings, document["baselines"]
    except ValueError, KeyError, TypeError:
        path = store.get_document_path(BINDINGS_DOCUMENT.name)
        raise InputError(
            f"{path} is damaged. Restore it, or delete it to bind "
            "the corrections as in the current release."
        ) from None
    return _infer_history(store)


def _infer_history(store: Store) -> tuple[dict[str, ReviewBinding], PointBaselines]:
    """Return what the current release's corrections matched, in place of `BINDINGS_DOCUMENT`."""
    if (release_id := store.get_current_release_id()) is None:
        return {}, {}
    files = store.get_catalogue_files(release_id)
    if not (reviews := _list_reviews(StoredObject(store, files["reviews"]).read())):
        return {}, {}
    names = (*INDEXED_TABLES, "corrections", "instances")
    tables = {name: StoredObject(store, files[name]).read() for name in names}
    settings = read_json(store.release(release_id) / "manifest.json")["settings"]
    index = SourceIndex(tables, list_targets(settings["sources"]))
    matches = tables["corrections"][["row", "record_id"]].merge(tables["records"])
    bindings = restore_bindings(reviews, matches, index)
    bound_reviews, bindings = bind_reviews(reviews, index, bindings, (), f"Release {release_id}")
    corrections = join_records(bound_reviews, tables["records"])
    return bindings, infer_baselines(corrections, tables["instances"])


def _list_released_files(store: Store) -> set[tuple[str, str, str]]:
    if (release_id := store.get_current_release_id()) is None:
        return set()
    path = StoredObject(store, store.get_catalogue_files(release_id)["records"]).path
    records = pd.read_parquet(path, columns=["source", "file", "image_id"])
    return set(records.itertuples(index=False, name=None))


def _list_reviews(table: pd.DataFrame) -> list[Review]:
    reviews: list[Review] = conform_to_schema("reviews", table).to_pylist()
    return reviews


def _parse_binding(row: dict[str, Any]) -> ReviewBinding:
    return ReviewBinding(**row)._replace(target=row["target"] and TargetIdentity(*row["target"]))
