"""Copying a release's images from their sources into the store."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from reflink_copy import reflink_or_copy

from phytoset.errors import InputError
from phytoset.files import hash_file, write_atomically
from phytoset.integrity import find_damaged_images, read_signatures, save_verified
from phytoset.parallel import map_files
from phytoset.progress import logger
from phytoset.release import Release


def copy_release_images(
    release: Release, samples: pd.DataFrame, source_directories: Mapping[str, Path]
) -> None:
    """Copy each image of `samples` that is missing from the store, or damaged in it."""
    source_paths = {
        image_id: source_directories[source] / file
        for image_id, source, file in samples[["image_id", "source", "file"]].to_numpy()
    }
    if not release.withdrawn_image_ids.isdisjoint(source_paths):
        raise InputError("Images were withdrawn after `samples` was built. Materialise all assets.")

    def copy_image(image_id: str) -> None:
        source_path = source_paths[image_id]
        with write_atomically(release.get_image_path(image_id)) as temporary_path:
            if source_path.exists():
                reflink_or_copy(source_path, temporary_path)
            if not temporary_path.exists() or hash_file(temporary_path) != image_id:
                raise InputError(f"{source_path} changed during the build. Build again.")

    signatures = read_signatures(release, source_paths)
    image_ids = find_damaged_images(release, signatures)
    list(map_files(copy_image, image_ids, "copying images"))
    if repaired_count := sum(bool(signatures[image_id]) for image_id in image_ids):
        logger.warning("Damaged store images restored from their sources: %d.", repaired_count)
    save_verified(release, signatures | read_signatures(release, image_ids))
