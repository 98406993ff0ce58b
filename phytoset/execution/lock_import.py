"""Merging the history in a lock file into a store that did not write it."""

import struct
from dataclasses import replace

import pandas as pd

from phytoset.errors import InputError
from phytoset.execution.corrections import load_correction_history, save_correction_history
from phytoset.execution.erasure import read_withdrawn_ids
from phytoset.execution.lock_file import (
    IMPORTED_LOCK,
    LOCK_STATE,
    LockFile,
    get_lock_path,
    is_import_pending,
    read_imported_lock,
    read_lock_file,
)
from phytoset.execution.withdrawals import complete_withdrawals
from phytoset.files import hash_file
from phytoset.progress import logger
from phytoset.project import Project
from phytoset.quality.persistent_descriptors import PersistentDescriptor
from phytoset.schema import create_frame
from phytoset.splits.history import SPLIT_ORDER, hash_group_ids
from phytoset.store import Store, ledgers
from phytoset.store.releases import load_previous_tables
from phytoset.store.stages import Outputs, publish_results

WITHDRAWAL_DETAIL = "The project's lock file lists it as withdrawn."


def import_lock_file(project: Project, store: Store) -> None:
    """Apply the lock file if it is new to `store`, or the build is locked.

    Withdrawals, descriptors and bindings take effect at once, and `load_history` supplies the rest
    until the next release. The caller holds the store's lock.
    """
    path, state = get_lock_path(project), LOCK_STATE.read(store)
    is_known = not path.exists() or (state and state["sha256"] == hash_file(path))
    if is_known and not project.is_locked:
        return
    lock = read_lock_file(path)
    for image_id, descriptor in lock.descriptors.items():
        try:
            if descriptor is not None:
                PersistentDescriptor.parse(descriptor)
        except ValueError, struct.error:
            raise InputError(
                f"{path}: the descriptor of {image_id} is damaged. Restore the file."
            ) from None
    if rows := [{"image_id": key, "descriptor": value} for key, value in lock.descriptors.items()]:
        ledgers.append_rows(store, "descriptors", rows)
    if new_ids := sorted(set(lock.withdrawn) - read_withdrawn_ids(store)):
        logger.info("Images that %s withdraws from this store: %d.", path.name, len(new_ids))
        tombstones = ({"image_id": key, "detail": WITHDRAWAL_DETAIL} for key in new_ids)
        ledgers.append_rows(store, "withdrawn", tombstones)
        complete_withdrawals(store)
    if lock.bindings:
        bindings, baselines = load_correction_history(store)
        save_correction_history(store, bindings | lock.bindings, baselines | lock.baselines)
    IMPORTED_LOCK.write(store, lock.model_dump(mode="json"))
    LOCK_STATE.write(store, {"sha256": hash_file(path), "is_pending": True})


def load_history(store: Store) -> Outputs:
    """Return the tables that the next release inherits.

    They are those of the current release, merged with a pending lock file. Where both have a split,
    the one nearer to train is kept. Where both have a taxon id, the lock file's is kept.
    """
    previous = load_previous_tables(store)
    if not (is_import_pending(store) and (lock := read_imported_lock(store))):
        return previous
    tables = {
        "assignments": _merge_assignments(lock, previous["assignments"].read()),
        "taxon_ids": _merge_taxon_ids(lock, previous["taxon_ids"].read()),
    }
    merged = publish_results(store, tables, check=False)
    return replace(previous, objects=previous.objects | merged.objects)


def _merge_assignments(lock: LockFile, stored: pd.DataFrame) -> pd.DataFrame:
    rows = (
        {"member": member, "member_kind": kind, "split": split}
        for kind, members_by_split in lock.assignments.items()
        for split, members in members_by_split.items()
        for member in members
    )
    locked, stored = create_frame("assignments", rows), hash_group_ids(stored)
    both = stored[stored["member_kind"] == "image_id"].merge(locked, on="member")
    is_moved = both["split_x"].astype(SPLIT_ORDER) < both["split_y"].astype(SPLIT_ORDER)
    if is_moved.any():
        logger.warning(
            "The lock file holds out %d images that this store has nearer to train. They keep "
            "this store's split. To adopt the lock file's, build in a new store.",
            is_moved.sum(),
        )
    stored = stored[(stored["protocol"] == lock.protocol) | (stored["member_kind"] != "unit")]
    merged = pd.concat([locked, stored], ignore_index=True)
    # The store's models may have been trained on its train images, so none moves away from train.
    ordered = merged.sort_values(
        "split", key=lambda splits: splits.astype(SPLIT_ORDER), kind="stable"
    )
    return ordered.drop_duplicates("member").sort_index().assign(protocol=lock.protocol)


def _merge_taxon_ids(lock: LockFile, stored: pd.DataFrame) -> pd.DataFrame:
    rows = (
        {"rank": rank, "taxon": taxon, "taxon_id": taxon_id}
        for rank, ids in lock.taxon_ids.items()
        for taxon, taxon_id in ids.items()
    )
    merged = pd.concat([create_frame("taxon_ids", rows), stored])
    return merged.drop_duplicates(["rank", "taxon"]).drop_duplicates(["rank", "taxon_id"])
