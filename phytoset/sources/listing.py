"""Traversal of a source directory."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from phytoset import images
from phytoset.errors import InputError
from phytoset.sources.split_names import infer_image_split
from phytoset.store_paths import StorePaths
from phytoset.vocabulary import LOCK_FILE_NAME, OVERLAY_SUFFIX

MAX_DEPTH = 64

# The rules by which a directory entry is not read.
BROKEN_LINK = "broken-link"
HIDDEN = "hidden"
REPEATED_DIRECTORY = "repeated-directory"
UNSUPPORTED_TYPE = "unsupported-file-type"

# Operating systems, editors and phytoset write these at any time. They are not part of a source.
_GENERATED_NAMES = frozenset({"__MACOSX", "Thumbs.db", "desktop.ini"})
_GENERATED_PREFIXES = ("._", "~$", ".phytoset")


class DirectoryEntry(NamedTuple):
    """A path relative to the source directory. `skip_rule` is None for a file to read."""

    file: str
    skip_rule: str | None


def list_entries(
    root: Path, suffixes: tuple[str, ...], required_paths: Collection[str] = ()
) -> Iterator[DirectoryEntry]:
    """Yield every file below `root`, and every directory that is skipped.

    Symbolic links are followed, but a directory is listed only once for each split that its paths
    denote, by preference under its real path. Stores and hidden entries without images are omitted.

    Args:
        suffixes: The lower-case suffixes of the files to read.
        required_paths: Directories that are listed under these paths even if they are repeated.
    """
    pending: deque[tuple[str, frozenset[Path]]] = deque([("", frozenset())])
    visited: set[tuple[Path, str | None]] = set()
    while pending:
        prefix, ancestors = pending.popleft()
        real_path = (root / prefix).resolve()
        if prefix and StorePaths(real_path).marker_path.exists():
            continue
        key = real_path, infer_image_split(prefix)
        is_required = any(f"{path}/".startswith(prefix) for path in required_paths)
        if real_path in ancestors or (key in visited and not is_required):
            yield DirectoryEntry(prefix, REPEATED_DIRECTORY)
            continue
        if len(ancestors) > MAX_DEPTH:
            raise InputError(f"{root / prefix} is over {MAX_DEPTH} directories deep. Move it up.")
        visited.add(key)
        subdirectories = []
        for entry in list(os.scandir(root / prefix)):
            name = entry.name
            if _is_generated(name):
                continue
            if name.startswith("."):
                if _contains_images(Path(entry)):
                    yield DirectoryEntry(prefix + name, HIDDEN)
            elif entry.is_dir():
                subdirectories.append((name, entry.is_symlink()))
            elif entry.is_file() and name.lower().endswith(suffixes):
                yield DirectoryEntry(prefix + name, None)
            else:
                is_broken = entry.is_symlink() and not Path(entry).exists()
                yield DirectoryEntry(prefix + name, BROKEN_LINK if is_broken else UNSUPPORTED_TYPE)
        for name, is_link in sorted(subdirectories):
            enqueue = pending.append if is_link else pending.appendleft
            enqueue((f"{prefix}{name}/", ancestors | {real_path}))


def _is_generated(name: str) -> bool:
    return (
        name in _GENERATED_NAMES
        or name.startswith(_GENERATED_PREFIXES)
        or name.endswith((OVERLAY_SUFFIX, LOCK_FILE_NAME))
    )


def _contains_images(path: Path) -> bool:
    paths = path.rglob("*") if path.is_dir() else [path]
    return any(file.suffix.lower() in images.IMAGE_SUFFIXES for file in paths)
