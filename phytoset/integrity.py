"""Detection of damaged store images, which re-hashes only the files whose stat has changed."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from phytoset.errors import InputError
from phytoset.files import get_stat_signature, hash_file, read_json, write_json
from phytoset.parallel import map_files
from phytoset.release import Release

ImageSignatures = dict[str, str]  # image id -> stat signature of the store's copy


def are_images_unchanged(release: Release) -> bool:
    """Return whether each image has the stat signature with which it was verified. Hashes none."""
    samples = pd.read_parquet(release.directory / "samples.parquet", columns=["image_id"])
    image_ids = samples["image_id"].tolist()
    return not _find_unverified(read_signatures(release, image_ids), _load_verified(release))


def read_signatures(release: Release, image_ids: Iterable[str]) -> ImageSignatures:
    """Return the current stat signature of each image, or an empty string for a missing one."""
    directory, signatures = str(release.store_paths.image_directory), {}
    for image_id in image_ids:
        try:
            # Path objects would double the time for a large release.
            stat = os.stat(f"{directory}/{image_id[:2]}/{image_id}")  # noqa: PTH116
            signatures[image_id] = get_stat_signature(stat)
        except OSError:
            signatures[image_id] = ""
    return signatures


def find_damaged_images(
    release: Release, signatures: ImageSignatures, rehash_all: bool = False
) -> list[str]:
    """Return the ids in `signatures` whose file is missing, unreadable or has another hash.

    Without `rehash_all`, a file that was verified with the same signature is not read.
    """

    def is_intact(image_id: str) -> bool:
        try:
            return hash_file(release.get_image_path(image_id)) == image_id
        except OSError:
            return False

    unverified = _find_unverified(signatures, {} if rehash_all else _load_verified(release))
    missing = [image_id for image_id in unverified if not signatures[image_id]]
    present = [image_id for image_id in unverified if signatures[image_id]]
    results = zip(present, map_files(is_intact, present, "verifying images"), strict=True)
    return missing + [image_id for image_id, intact in results if not intact]


def save_verified(release: Release, signatures: ImageSignatures) -> None:
    """Record that the files with these `signatures` have the content that their ids state."""
    write_json(_get_cache_path(release), signatures)


def require_intact_images(
    release: Release, image_ids: Iterable[str] | None = None, rehash_all: bool = False
) -> None:
    """Raise InputError if one of `image_ids`, by default all of the release's, is damaged.

    `rehash_all` also finds corruption that leaves a file's stat unchanged.
    """
    if image_ids is None:
        release.require_complete()
        image_ids = release.samples["image_id"]
    if damaged := find_damaged_images(release, read_signatures(release, image_ids), rehash_all):
        if rehash_all:
            with suppress(OSError):  # Without the cache, the next build hashes every image.
                _get_cache_path(release).unlink()
        raise InputError(
            f"Release {release.id} has missing or damaged images ({len(damaged):,}), such as "
            f"{release.get_image_path(damaged[0])}. "
            "Run `phytoset build` to copy them from the sources."
        )


def _find_unverified(signatures: ImageSignatures, verified: ImageSignatures) -> list[str]:
    return [key for key, signature in signatures.items() if verified.get(key) != signature]


def _load_verified(release: Release) -> ImageSignatures:
    try:
        return dict(read_json(_get_cache_path(release)))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _get_cache_path(release: Release) -> Path:
    return release.store_paths.cache_directory / "verified-images.json"
