"""Writing the lock file of a new release, and comparing a release with the lock file."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from phytoset.errors import InputError
from phytoset.execution.corrections import load_correction_history
from phytoset.execution.descriptors import load_descriptors, match_absent_images
from phytoset.execution.erasure import read_withdrawn_ids
from phytoset.execution.frozen_split import load_frozen_split
from phytoset.execution.lock_file import (
    LOCK_FORMAT_VERSION,
    LOCK_STATE,
    LockFile,
    get_lock_path,
    is_import_pending,
    is_lock_writable,
    read_imported_lock,
)
from phytoset.files import hash_file, hash_values, write_bytes
from phytoset.progress import logger
from phytoset.project import Project
from phytoset.quality.persistent_descriptors import remove_features
from phytoset.splits.history import hash_group_ids
from phytoset.store import Store, ledgers
from phytoset.store.objects import StoredObject

ReleaseTables = Mapping[str, StoredObject]

DATASET_SETTINGS = ("task", "organs", "taxonomy", "quality", "labels", "splits")
HASHED_TABLES = {
    "reviews": "the corrections",
    "taxa": "the resolved names",
    "model_votes": "the identification service's responses",
}


def check_locked_release(
    project: Project, store: Store, tables: ReleaseTables, release_id: str
) -> None:
    """Compare the release that `tables` make with a pending lock file, before it is published.

    A difference raises InputError if the build is locked, and is logged otherwise.
    """
    lock = read_imported_lock(store) if is_import_pending(store) else None
    if lock is None or lock.release == release_id:
        return
    inputs = _hash_inputs(project, store, tables)
    names = sorted({name for name, _ in inputs.items() ^ lock.inputs.items()})
    cause = "; ".join(names) or "no input, but the store's history or the code of phytoset"
    message = (
        f"{get_lock_path(project)} records release {lock.release}, but this build makes "
        f"{release_id}. What differs: {cause}."
    )
    if project.is_locked:
        raise InputError(
            f"{message} Restore that, or build without --locked to make a new release."
        )
    logger.warning("%s", message)


def update_lock_file(
    project: Project, store: Store, tables: ReleaseTables, release_id: str
) -> None:
    """Record that the release of `tables` is published, and write its lock file if one is due."""
    path, state = get_lock_path(project), LOCK_STATE.read(store)
    sha256 = state["sha256"] if state else ""
    if path.exists() and hash_file(path) != sha256:
        logger.warning("%s changed during the build, and is kept. Build again.", path)
    elif is_lock_writable(project, store):
        content = _create_lock(project, store, tables, release_id).encode()
        if not path.exists() or path.read_bytes() != content:
            write_bytes(path, content)
        sha256 = hash_file(path)
    LOCK_STATE.write(store, {"sha256": sha256, "is_pending": False})


def _create_lock(
    project: Project, store: Store, tables: ReleaseTables, release_id: str
) -> LockFile:
    assignments = hash_group_ids(tables["assignments"].read()).sort_values("member")
    taxon_ids = tables["taxon_ids"].read().groupby("rank")
    has_corrections = project.settings.labels.corrections is not None
    bindings, baselines = load_correction_history(store) if has_corrections else ({}, {})
    fields: dict[str, Any] = {
        "format": LOCK_FORMAT_VERSION,
        "project": project.file.name,
        "release": release_id,
        "inputs": _hash_inputs(project, store, tables),
        "protocol": assignments["protocol"].iloc[0],
        "assignments": {
            kind: rows.groupby("split")["member"].agg(list).to_dict()
            for kind, rows in assignments.groupby("member_kind")
        },
        "taxon_ids": {rank: dict(ids[["taxon", "taxon_id"]].to_numpy()) for rank, ids in taxon_ids},
        "withdrawn": sorted(read_withdrawn_ids(store)),
        "descriptors": _select_descriptors(project, store, tables),
        "bindings": bindings,
        "baselines": baselines,
        "frozen": load_frozen_split(project, store),
    }
    return LockFile(**fields)


def _select_descriptors(
    project: Project, store: Store, tables: ReleaseTables
) -> dict[str, bytes | None]:
    """Return the descriptors of withdrawn and absent images.

    Local features, which find crops, are nine tenths of a descriptor. They are kept only for
    withdrawn images, and for the absent ones that a rejected candidate matches.
    """
    assignments, records = tables["assignments"], tables["records"]
    matches = match_absent_images(
        store, assignments, records, tables["candidates"], project.source_directories
    )
    withdrawn_ids = read_withdrawn_ids(store)
    assigned_ids = set(assignments.read().query("member_kind == 'image_id'")["member"])
    image_ids = (assigned_ids - set(records.read()["image_id"])) | withdrawn_ids
    if not image_ids:
        return {}
    complete_ids = withdrawn_ids | set(matches["other_id"])
    descriptors = load_descriptors(store, image_ids)
    # A copy of a withdrawn image has a null descriptor, so that nothing is matched against it.
    described_ids = image_ids & set(ledgers.read_ledger(store, "descriptors")["image_id"])
    return dict.fromkeys(described_ids) | {
        image_id: descriptor if image_id in complete_ids else remove_features(descriptor)
        for image_id, descriptor in descriptors.items()
    }


def _hash_inputs(project: Project, store: Store, tables: ReleaseTables) -> dict[str, str]:
    """Return a hash of each input of a release, under the name that messages use for it."""
    settings = json.loads(project.settings_json)
    del settings["splits"]["keep_earlier"]  # `--fresh-split` sets it for one build.
    inputs = {f"the setting `{name}`": hash_values(settings[name]) for name in DATASET_SETTINGS}
    for source in tables["sources"].read().to_dict("records"):
        inputs[f"the settings of source '{source['source']}'"] = source["settings_id"]
        inputs[f"the files of source '{source['source']}'"] = source["files_id"]
    for index, backbone in enumerate(tables["backbones"].read().fillna("").to_dict("records"), 1):
        name = f"backbone {index}, {PurePath(backbone['backbone']).name}"
        inputs[name] = f"{backbone['backbone_version']} {backbone['sha256']}".strip()
    for table, name in HASHED_TABLES.items():
        inputs[name] = hash_values(tables[table].read().to_csv(index=False, lineterminator="\n"))
    inputs["the withdrawals"] = hash_values(sorted(read_withdrawn_ids(store)))
    if frozen := load_frozen_split(project, store):
        inputs["the frozen release"] = frozen.release_id
    return inputs
