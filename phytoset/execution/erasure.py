"""Finding and deleting the files that phytoset derived from withdrawn images."""

from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from phytoset.execution.descriptors import read_release_tables, save_descriptors
from phytoset.files import get_user_cache_directory
from phytoset.quality.image_descriptors import extend_descriptor_cache
from phytoset.sources.paths import get_source_cache_directory
from phytoset.sources.placeholders import find_cached_files, is_cached_image, write_placeholders
from phytoset.store import Store, ledgers
from phytoset.store.ownership import delete_rendered_images
from phytoset.store.temporary import remove_abandoned_directories


def read_withdrawn_ids(store: Store) -> set[str]:
    """Return the ids of the images that have a tombstone."""
    return set(ledgers.read_ledger(store, "withdrawn")["image_id"])


def find_image_files(store: Store, image_ids: set[str]) -> dict[Path, str]:
    """Return the id of each file in the store or the user cache that is one of `image_ids`."""
    if not image_ids:
        return {}
    sizes: set[int] = set()
    for files in read_release_tables(store, "files", ["sha256", "bytes"]):
        sizes.update(files.loc[files["sha256"].isin(image_ids), "bytes"])
    stored = {store.get_image_path(image_id): image_id for image_id in sorted(image_ids)}
    existing = {path: image_id for path, image_id in stored.items() if path.exists()}
    return existing | find_cached_files(image_ids, sizes)


def erase_image_files(store: Store, image_ids: Mapping[Path, str]) -> None:
    """Delete the files that `find_image_files` returned. A cached one leaves a placeholder."""
    for path in image_ids:
        if path.is_relative_to(store.image_directory):
            path.unlink(missing_ok=True)
    write_placeholders(image_ids)


def erase_derived_files(store: Store, image_ids: set[str]) -> None:
    """Delete the thumbnails and features of `image_ids`, and every page that may show them."""
    for image_id in image_ids:
        for path in store.cache_directory.glob(f"embeddings/*/{image_id[:2]}/{image_id}"):
            path.unlink()
    for path in get_user_cache_directory().glob("audits/*.html"):
        path.unlink()
    remove_abandoned_directories(get_source_cache_directory())
    delete_rendered_images(store)


def erase_fetched_copies(store: Store, root: Path, files: pd.DataFrame) -> None:
    """Replace the withdrawn images among a source's `files`, if `root` is in the user cache."""
    rows = files.loc[files["sha256"].isin(read_withdrawn_ids(store)), ["file", "sha256"]].to_numpy()
    image_ids = {root / file: image_id for file, image_id in rows if is_cached_image(root / file)}
    describe_withdrawn_images(store, {image_id: path for path, image_id in image_ids.items()})
    write_placeholders(image_ids)


def describe_withdrawn_images(store: Store, paths: Mapping[str, Path]) -> None:
    """Save the missing descriptors of `paths`, keyed by image id, and keep no thumbnail."""
    save_descriptors(store, paths.keys(), paths)
    erase_thumbnails(store, paths.keys())


def erase_thumbnails(store: Store, image_ids: Collection[str]) -> None:
    """Delete `image_ids` from the descriptor cache, whose entries contain a thumbnail."""
    if image_ids:
        with extend_descriptor_cache({}, store.cache_directory) as cache:
            if cached_ids := cache.list_keys().intersection(image_ids):
                cache.erase(cached_ids)
