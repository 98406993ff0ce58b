"""Permanent deletion of withdrawn images, with their copies and crops.

The tombstones are written first. `withdrawals.json` records whether their deletions are complete,
so that any later operation can finish an interrupted withdrawal.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NotRequired, TypedDict

import pandas as pd

from phytoset.execution import erasure
from phytoset.execution.descriptors import load_descriptors, read_release_tables, save_descriptors
from phytoset.execution.erasure import read_withdrawn_ids
from phytoset.execution.lock_file import read_imported_lock
from phytoset.files import hash_file, hash_values
from phytoset.images import read_header
from phytoset.progress import logger
from phytoset.quality.changes import find_changed_pairs
from phytoset.quality.image_descriptors import extend_descriptor_cache
from phytoset.quality.recognition import COPY, OVERLAP, match_descriptors
from phytoset.store import Store, ledgers
from phytoset.store.catalogue import connect, load_sql
from phytoset.store.documents import Document


class WithdrawalState(TypedDict):
    completed: str | None  # A hash of the withdrawn ids whose deletions are complete.
    requested: NotRequired[list[str]]  # The ids that an unfinished `withdraw` was given.


WITHDRAWAL_STATE = Document[WithdrawalState]("withdrawals")


def add_withdrawals(store: Store, image_ids: Collection[str], reason: str) -> None:
    """Write a tombstone for each of `image_ids`, then delete. The caller holds the store's lock."""
    requested_ids = sorted({*_get_requested_ids(store), *image_ids})
    WITHDRAWAL_STATE.write(store, {"completed": None, "requested": requested_ids})
    _add_tombstones(store, dict.fromkeys(image_ids, reason))
    complete_withdrawals(store)


def is_withdrawal_interrupted(store: Store) -> bool:
    """Return whether a withdrawal has started and its deletions are incomplete."""
    return WITHDRAWAL_STATE.read(store) not in (None, _get_completed_state(store))


def complete_withdrawals(store: Store) -> None:
    """Delete whatever remains of withdrawn images. The caller holds the store's lock."""
    if not read_withdrawn_ids(store):
        return
    is_complete = WITHDRAWAL_STATE.read(store) == _get_completed_state(store)
    if not is_complete:
        _withdraw_known_copies(store)
        _withdraw_stored_matches(store)
    withdrawn_ids = read_withdrawn_ids(store)
    erasure.erase_image_files(store, erasure.find_image_files(store, withdrawn_ids))
    if not is_complete:
        erasure.erase_derived_files(store, withdrawn_ids)
        _flag_affected_models(store)
        WITHDRAWAL_STATE.write(store, _get_completed_state(store))


def match_withdrawn_images(
    store: Store, image_paths: Mapping[str, Path], descriptors: Mapping[str, bytes]
) -> dict[str, tuple[str, bool]]:
    """Match images against the `descriptors` of withdrawn images. Both are keyed by image id.

    Returns:
        For each image that matches, the id of a withdrawn image and whether the image is a copy or
        crop of it. Otherwise the two only overlap.
    """
    with extend_descriptor_cache(image_paths, store.cache_directory) as cache:
        image_ids = sorted(image_paths.keys() & cache.list_keys())
        matches = match_descriptors(image_ids, cache, descriptors)
    # A build that had the pixels of both images has already decided whether they are copies.
    for images in read_release_tables(store, "images", ["image_id"]) if len(matches) else ():
        has_both = matches[["image_id", "other_id"]].isin(set(images["image_id"])).all(axis=1)
        matches.loc[has_both & (matches["relation"] == COPY), "relation"] = OVERLAP
    # The store that wrote a lock file made that decision for the images that it had released.
    if len(matches) and (lock := read_imported_lock(store)):
        was_kept = matches["image_id"].isin(lock.list_assigned_images())
        matches.loc[was_kept & matches["other_id"].isin(lock.withdrawn), "relation"] = OVERLAP
    matches = matches.assign(is_copy=matches["relation"] != OVERLAP)
    rows = matches.sort_values("is_copy", kind="stable")[["image_id", "other_id", "is_copy"]]
    return {image_id: (other_id, is_copy) for image_id, other_id, is_copy in rows.to_numpy()}


def get_withdrawal_reasons(store: Store) -> dict[str, str]:
    """Return the recorded reason for each withdrawn image id."""
    return dict(ledgers.read_ledger(store, "withdrawn")[["image_id", "detail"]].to_numpy())


def get_image_names(records: pd.DataFrame) -> dict[str, str]:
    """Return `source/file` for each image id in `records`."""
    return dict(zip(records["image_id"], records["source"] + "/" + records["file"], strict=True))


def warn_of_overlap(image_name: str) -> None:
    logger.warning("%s overlaps a withdrawn image. It is kept unless you withdraw it.", image_name)


def _withdraw_known_copies(store: Store) -> None:
    """Add a tombstone for each image that a build put in one cluster with a withdrawn one."""
    for release_id in ledgers.read_ledger(store, "releases")["release_id"]:
        with connect(store, release_id) as catalogue:
            reasons = dict(catalogue.execute(load_sql("lineage/copies_of_withdrawn")).fetchall())
        _add_tombstones(store, reasons)


def _withdraw_stored_matches(store: Store) -> None:
    """Add a tombstone for each image in the store that is a copy or crop of a requested one."""
    reasons = get_withdrawal_reasons(store)
    files = erasure.find_image_files(store, set(reasons))
    save_descriptors(store, reasons, {image_id: path for path, image_id in files.items()})
    # Only `withdraw` deletes by descriptor, and only for the images that it was given.
    if not (descriptors := load_descriptors(store, _get_requested_ids(store) & reasons.keys())):
        return
    stored_paths = store.image_directory.glob("*/[!.]*")
    image_paths = {path.name: path for path in stored_paths if path.name not in reasons}
    matches = match_withdrawn_images(store, image_paths, descriptors)
    names, copy_reasons = dict[str, str](), {}
    for records in read_release_tables(store, "records", ["image_id", "source", "file"]):
        names |= get_image_names(records[records["image_id"].isin(matches)])
    for image_id, (withdrawn_id, is_copy) in matches.items():
        name = names.get(image_id, image_id)
        if is_copy and not _is_other_exposure(store, image_id, withdrawn_id):
            logger.info("%s is a copy or crop of a withdrawn image, and is withdrawn too.", name)
            copy_reasons[image_id] = reasons[withdrawn_id]
        else:
            warn_of_overlap(name)
    # A null descriptor: matches of matches would reject a slow time series frame by frame.
    ledgers.append_rows(store, "descriptors", ({"image_id": key} for key in copy_reasons))
    _add_tombstones(store, copy_reasons)


def _is_other_exposure(store: Store, image_id: str, withdrawn_id: str) -> bool:
    """Return whether two stored images of one size differ at full resolution, as two frames do."""
    paths = [store.get_image_path(key) for key in (image_id, withdrawn_id)]
    if not paths[1].exists() or hash_file(paths[1]) != withdrawn_id:
        return False
    if len({read_header(path)[:2] for path in paths}) > 1:
        return False
    records = pd.DataFrame({"image_id": [image_id, withdrawn_id], "source": "", "file": paths})
    pair = pd.DataFrame([{"image_id": image_id, "other_id": withdrawn_id, "relation": "copy"}])
    with TemporaryDirectory() as cache_directory:
        return bool(
            find_changed_pairs(pair, records, {"": store.root}, Path(cache_directory)).item()
        )


def _add_tombstones(store: Store, reasons: Mapping[str, str]) -> None:
    if rows := [{"image_id": image_id, "detail": reason} for image_id, reason in reasons.items()]:
        ledgers.append_rows(store, "withdrawn", rows)


def _flag_affected_models(store: Store) -> None:
    if store.get_current_release_id() is None:  # A lock file supplied the tombstones.
        return
    with connect(store) as catalogue:
        counts = dict(catalogue.execute(load_sql("lineage/trained_on_withdrawn")).fetchall())

    def set_withdrawn_counts(models: pd.DataFrame) -> pd.DataFrame:
        return models.assign(withdrawn_images=[counts.get(key, 0) for key in models["release_id"]])

    ledgers.update_ledger(store, "models", set_withdrawn_counts)


def _get_requested_ids(store: Store) -> set[str]:
    state = WITHDRAWAL_STATE.read(store)
    return set(state.get("requested", [])) if state else set()


def _get_completed_state(store: Store) -> WithdrawalState:
    return {"completed": hash_values(sorted(read_withdrawn_ids(store)))}
