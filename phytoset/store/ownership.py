"""Identification of the files that phytoset wrote. It deletes and overwrites no others.

A store's directory can also hold user files, so a location alone never proves ownership.
"""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from phytoset.files import hash_file, write_bytes
from phytoset.progress import logger
from phytoset.store.layout import Store

DIGEST_PATTERN = "[0-9a-f]{16}"
TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{32}(\.\w+)*")
# Only the holder of the store's lock writes to these directories.
LOCKED_DIRECTORIES = ("catalogues", "heads", "images", "objects", "releases")
UNLOCKED_DIRECTORIES = (
    *("cache", "dagster", "export-parents", "ledgers"),
    *("losses", "previews", "replies", "trained"),
)
ACTIVE_WRITE_SECONDS = 600  # A newer temporary file may belong to a running process.
PAGE_TITLE = re.compile(rb"<title>(phytoset review queue|[^<]*: phytoset (report|audit))</title>")
PAGE_HEADER_BYTES = 4096
PREVIEW_SIDE = 560  # Pixels.


def find_owned_paths(store: Store, *name_patterns: str) -> list[Path]:
    """Return the paths whose components below the root fully match the regexes `name_patterns`.

    Only a top-level directory may be a symlink, as when `cache` is on another disk.
    """
    paths = [store.root]
    for depth, pattern in enumerate(name_patterns):
        matches = re.compile(pattern).fullmatch
        paths = [
            Path(entry)
            for directory in paths
            if directory.is_dir()
            for entry in list(os.scandir(directory))
            if matches(entry.name) and not (depth and entry.is_symlink())
        ]
    return sorted(paths)


def find_temporary_paths(store: Store, token: str = "") -> Iterator[Path]:
    """Yield the temporary paths of killed writers. The caller holds the store's lock.

    With the `token` of a process that has ended, yield exactly that process's paths.
    """
    for name in ("", *LOCKED_DIRECTORIES, *UNLOCKED_DIRECTORIES):
        min_age = 0 if token or name in LOCKED_DIRECTORIES else ACTIVE_WRITE_SECONDS
        for directory, subdirectories, files in (store.root / name).walk():
            for entry in filter(TEMPORARY_NAME.fullmatch, [*subdirectories, *files]):
                with suppress(FileNotFoundError):  # A live writer has renamed it.
                    age = time.time() - (directory / entry).lstat().st_mtime
                    if entry.startswith(f".{token}") and max(age, 0) >= min_age:
                        yield directory / entry
            subdirectories[:] = [entry for entry in subdirectories if name and entry[0] != "."]


def delete_path(path: Path) -> None:
    """Delete a file or a directory tree. A symlink's target is never touched."""
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def is_generated_page(path: Path) -> bool:
    """Return whether `path` is a report, a review page or an audit page."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return PAGE_TITLE.search(file.read(PAGE_HEADER_BYTES)) is not None


def is_generated_preview(path: Path) -> bool:
    """Return whether `path` has a preview's size, no metadata and no chroma subsampling."""
    from PIL import Image, JpegImagePlugin

    try:
        with Image.open(path, formats=["JPEG"]) as image:
            is_plain = "exif" not in image.info and JpegImagePlugin.get_sampling(image) == 0
            return is_plain and max(image.size) == PREVIEW_SIDE
    except OSError, Image.DecompressionBombError:
        return False


def replace_generated_file(
    path: Path, content: bytes, is_generated: Callable[[Path], bool] = is_generated_page
) -> None:
    """Write `content` to `path`. A file there that fails `is_generated` is first renamed."""
    if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
        return  # Rewriting it would invalidate the record of the last build.
    if path.is_file() and not is_generated(path):
        saved_path = path.rename(path.with_stem(f"{path.stem}.saved-{hash_file(path)[:8]}"))
        logger.warning("phytoset did not write %s. It was renamed to %s.", path, saved_path.name)
    write_bytes(path, content)


def delete_rendered_images(store: Store) -> None:
    """Delete all pages, previews, pixel caches and temporary copies of images.

    The caller holds the store's lock. A build regenerates what it needs.
    """
    from phytoset.store.temporary import remove_abandoned_exports

    remove_abandoned_exports(store)
    for path in [
        *find_temporary_paths(store),
        *find_owned_paths(store, "objects", "report|review", rf"{DIGEST_PATTERN}\.html"),
        *find_owned_paths(store, "cache", "images", rf"{DIGEST_PATTERN}\.sqlite(-\w+)?"),
        *find_owned_paths(store, "cache", "images", "resized", rf"\.?({DIGEST_PATTERN})+\.npy"),
        *find_owned_paths(store, "cache", "maps", DIGEST_PATTERN),
        *filter(is_generated_page, find_owned_paths(store, r"(report|review|\.\w{32})\.html")),
        *filter(is_generated_preview, find_owned_paths(store, "previews", r".+\.jpg")),
    ]:
        delete_path(path)
