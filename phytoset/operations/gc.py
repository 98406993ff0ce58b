"""Garbage collection. Manifests, lineage and the files of retained releases are never deleted."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from phytoset.execution.descriptors import describe_previous_images
from phytoset.execution.withdrawals import complete_withdrawals
from phytoset.files import hash_file, read_json
from phytoset.release import Release
from phytoset.store import Store, ledgers
from phytoset.store.ownership import (
    DIGEST_PATTERN,
    delete_path,
    find_owned_paths,
    find_temporary_paths,
)
from phytoset.store.temporary import find_abandoned_exports, remove_abandoned_exports
from phytoset.training.weights import CURVE_FILE_NAME, WEIGHTS_FILE_NAME

DIGEST_GLOB = "[0-9a-f]" * 16
TRAINING_OUTPUT_PATTERN = (
    f"{re.escape(WEIGHTS_FILE_NAME)}|{re.escape(CURVE_FILE_NAME)}|checkpoints-{DIGEST_PATTERN}"
)
# Each has one file or directory for each code version, of which the newest is in use.
VERSIONED_CACHES = ("files", "content", "counts", "maps")


class UnreferencedPath(NamedTuple):
    """A file or directory that `gc` can delete, with its category and size."""

    kind: str
    path: Path
    bytes: int


def collect(store: Store, keep: int, delete: bool = False) -> list[UnreferencedPath]:
    """Return the paths that no retained release or model references.

    The current release, tagged releases and the releases of current models are always retained.
    Only paths with a generated name are listed, so a user's files in the store are never deleted.

    Args:
        keep: The number of newest releases that are also retained.
        delete: Delete the paths, and mark every other release as pruned.
    """
    with store.lock():
        if delete:
            complete_withdrawals(store)
            describe_previous_images(store)
        retained_ids = _get_retained_releases(store, keep)
        garbage = [
            UnreferencedPath(kind, path, _get_tree_size(path))
            for kind, paths in _find_unreferenced_paths(store, retained_ids)
            for path in sorted(paths)
        ]
        if delete:
            _delete_garbage(store, [item.path for item in garbage], retained_ids)
    return garbage


def _get_retained_releases(store: Store, newest_count: int) -> set[str]:
    releases = ledgers.read_ledger(store, "releases").sort_values("time")
    return {
        store.find_release(),
        *releases["release_id"].iloc[::-1].head(newest_count),
        *ledgers.read_ledger(store, "tags")["release_id"],
        *ledgers.read_ledger(store, "models").query("is_current")["release_id"],
    }


def _find_unreferenced_paths(
    store: Store, retained_ids: set[str]
) -> Iterator[tuple[str, list[Path]]]:
    releases = [Release(store.release(release_id)) for release_id in retained_ids]
    image_ids = {image_id for release in releases for image_id in release.samples["image_id"]}
    images = find_owned_paths(store, "images", "[0-9a-f]{2}", "[0-9a-f]{64}")
    yield "images", [path for path in images if path.name not in image_ids and path.is_file()]

    referenced = {store.root / file for file in _list_referenced_files(store, retained_ids)}
    objects = {*find_owned_paths(store, "objects", ".+", rf"{DIGEST_PATTERN}\.\w+")}
    yield "intermediate results", list(filter(_is_content_addressed, objects - referenced))
    catalogues = {*find_owned_paths(store, "catalogues", rf"{DIGEST_PATTERN}\.duckdb")}
    yield "catalogues", list(catalogues - referenced)

    outputs = find_owned_paths(store, "trained", DIGEST_PATTERN, ".+", TRAINING_OUTPUT_PATTERN)
    outputs = [path for path in outputs if path.parents[1].name not in retained_ids]
    yield "weights trained outside a build", outputs

    for name in VERSIONED_CACHES:
        versions = find_owned_paths(store, "cache", name, rf"{DIGEST_PATTERN}(\.json)?")
        yield "outdated caches", sorted(versions, key=lambda path: path.stat().st_mtime)[:-1]
    yield "temporary files of interrupted builds", list(find_temporary_paths(store))
    yield "temporary files of interrupted exports", list(find_abandoned_exports(store))


def _list_referenced_files(store: Store, retained_ids: set[str]) -> Iterator[str]:
    models = ledgers.read_ledger(store, "models")
    yield from models.loc[models["release_id"].isin(retained_ids), "weights_file"]
    manifest_paths = store.root.glob(f"releases/{DIGEST_GLOB}/manifest.json")
    for path in [*manifest_paths, *store.catalogue_directory.glob(f"{DIGEST_GLOB}.json")]:
        document = read_json(path)
        yield from (*document["tables"].values(), document.get("file", ""))
    for path in store.head_directory.rglob("[!.]*.json"):
        with suppress(KeyError, TypeError, AttributeError):  # It is a user's JSON file.
            yield from read_json(path)["files"].values()


def _delete_garbage(store: Store, paths: list[Path], retained_ids: set[str]) -> None:
    ledgers.update_ledger(
        store,
        "releases",
        lambda rows: rows.assign(pruned=rows["pruned"] | ~rows["release_id"].isin(retained_ids)),
    )
    remove_abandoned_exports(store)
    for path in paths:
        delete_path(path)
    for patterns in ((DIGEST_PATTERN, ".+"), (DIGEST_PATTERN,)):
        for directory in find_owned_paths(store, "trained", *patterns):
            if any(path.is_relative_to(directory) for path in paths):
                with suppress(OSError):  # It still contains user files.
                    directory.rmdir()


def _is_content_addressed(path: Path) -> bool:
    """Some datasets also name files with 16 hexadecimal digits, so the hash must match the name."""
    return path.is_file() and hash_file(path).startswith(path.stem)


def _get_tree_size(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
