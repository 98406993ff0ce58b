"""The store's descriptors, by which it recognises images that its sources no longer hold."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import pandas as pd

from phytoset.quality.image_descriptors import (
    ImageDescriptor,
    extend_descriptor_cache,
    get_image_paths,
)
from phytoset.quality.persistent_descriptors import serialize_descriptor, serialize_phash
from phytoset.quality.recognition import COPY, CROP, OVERLAP, match_descriptors
from phytoset.release import Release
from phytoset.schema import create_frame
from phytoset.store import Store, ledgers
from phytoset.store.objects import StoredObject


def match_absent_images(
    store: Store,
    assignments: StoredObject,
    records: StoredObject,
    candidates: StoredObject,
    directories: Mapping[str, Path],
) -> pd.DataFrame:
    """Return `ties` from each new candidate to the images of `assignments` that `records` lacks.

    `directories` holds the root of each source.
    """
    assigned_ids = _get_assigned_ids(assignments.read())
    if not (absent_ids := assigned_ids - set(records.read()["image_id"])):
        return create_frame("ties")
    save_descriptors(store, absent_ids)
    rows = candidates.read()
    if not (paths := get_image_paths(rows[~rows["image_id"].isin(assigned_ids)], directories)):
        return create_frame("ties")
    with extend_descriptor_cache(paths, store.cache_directory) as cache:
        matches = match_descriptors(sorted(paths), cache, load_descriptors(store, absent_ids))
    # The overlaps of a copy are those of its original, whose split already accounts for them.
    is_copy = matches["relation"] == COPY
    matches = matches[is_copy | ~matches["image_id"].isin(matches.loc[is_copy, "image_id"])]
    return matches.replace({"relation": {CROP: OVERLAP}})


def describe_previous_images(store: Store) -> None:
    """Save a descriptor of each image that has had a split and is not in the current release."""
    release = store.get_release()
    assignments = store.read_table(release.id, "assignments")
    save_descriptors(store, _get_assigned_ids(assignments) - set(release.samples["image_id"]))


def save_descriptors(
    store: Store, image_ids: Collection[str], paths: Mapping[str, Path] | None = None
) -> None:
    """Add each of `image_ids` that the ledger lacks, from the cache, `paths` or the store."""
    if not (missing_ids := set(image_ids) - _read_described_ids(store)):
        return
    image_paths = {key: (paths or {}).get(key) or store.get_image_path(key) for key in missing_ids}
    with extend_descriptor_cache(image_paths, store.cache_directory) as cache:
        rows = [
            {
                "image_id": image_id,
                "descriptor": serialize_descriptor(ImageDescriptor.unpack(cache[image_id])),
            }
            for image_id in sorted(missing_ids & cache.list_keys())
        ]
    if rows:
        ledgers.append_rows(store, "descriptors", rows)


def load_descriptors(store: Store, image_ids: set[str]) -> dict[str, bytes]:
    """Return the descriptors by id. An image that was deleted undescribed has only its `phash`."""
    ledger = ledgers.read_ledger(store, "descriptors")
    descriptors = dict(ledger[["image_id", "descriptor"]].dropna().to_numpy())
    if undescribed_ids := image_ids - set(ledger["image_id"]):
        for images in read_release_tables(store, "images", ["image_id", "phash"]):
            rows = images[images["image_id"].isin(undescribed_ids)].dropna().to_numpy()
            descriptors |= {image_id: serialize_phash(phash) for image_id, phash in rows}
    return {image_id: descriptors[image_id] for image_id in sorted(image_ids & descriptors.keys())}


def read_release_tables(store: Store, table: str, columns: list[str]) -> Iterator[pd.DataFrame]:
    """Yield `columns` of each distinct version of `table` among the store's releases."""
    files = set()
    for release_id in ledgers.read_ledger(store, "releases")["release_id"]:
        # A rebuild with the same release id replaces the catalogue's tables, not the manifest's.
        with suppress(OSError, ValueError, KeyError):  # `verify` reports a damaged manifest
            files.add(Release(store.release(release_id)).manifest["tables"][table])
        files.add(store.get_catalogue_files(release_id).get(table))
    for stored in (StoredObject(store, file) for file in sorted(filter(None, files))):
        if stored.is_intact():
            yield pd.read_parquet(stored.path, columns=columns)


def _get_assigned_ids(assignments: pd.DataFrame) -> set[str]:
    return set(assignments.loc[assignments["member_kind"] == "image_id", "member"])


def _read_described_ids(store: Store) -> set[str]:
    path = store.get_ledger_path("descriptors")
    return set(pd.read_parquet(path, columns=["image_id"])["image_id"]) if path.exists() else set()
