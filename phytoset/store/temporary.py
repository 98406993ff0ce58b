"""Temporary directories outside the store, which the next run removes after a SIGKILL.

Each has a sibling lock file that its process holds, so a lock that can be acquired identifies an
abandoned directory.
"""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from phytoset.files import hash_values, read_json, write_json
from phytoset.store.layout import Store

TEMPORARY_PREFIX = ".phytoset-"
LOCK_PATTERN = f"{TEMPORARY_PREFIX}{'[0-9a-f]' * 32}.lock"
REMOVAL_ATTEMPTS = 3  # A worker thread can still be writing when an interrupt starts the removal.


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private directory in `parent`, by default the system's temporary directory."""
    parent = parent or Path(tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_directories(parent)
    directory = parent / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}"
    with FileLock(directory.with_suffix(".lock")):
        try:
            directory.mkdir(mode=0o700)
            yield directory
        finally:
            remove_temporary_directory(directory)


@contextmanager
def stage_output(path: Path) -> Iterator[Path]:
    """Yield a temporary path to fill with a file or a directory, then rename it to `path`."""
    with create_temporary_directory(path.parent) as directory:
        yield directory / path.name
        if path.exists():
            shutil.copymode(path, directory / path.name)
        (directory / path.name).replace(path)


def write_output(path: Path, content: bytes) -> None:
    """Write a file outside the store atomically. A replaced file keeps its permissions."""
    with stage_output(path) as temporary_path:
        temporary_path.write_bytes(content)


def find_abandoned_directories(parent: Path) -> Iterator[Path]:
    """Yield the temporary directories in `parent` whose process has ended."""
    for lock_path in sorted(parent.glob(LOCK_PATTERN)):
        # OSError covers a held lock (Timeout) and another user's lock file.
        with suppress(OSError), FileLock(lock_path, timeout=0):
            yield lock_path.with_suffix("")


def remove_abandoned_directories(parent: Path) -> None:
    """Delete the temporary directories in `parent` whose process has ended."""
    for directory in find_abandoned_directories(parent):
        remove_temporary_directory(directory)


def remove_temporary_directory(directory: Path) -> None:
    """Delete `directory`. If that fails, its lock file remains, so that a later run retries."""
    for _ in range(REMOVAL_ATTEMPTS):
        shutil.rmtree(directory, ignore_errors=True)
        if not directory.exists():
            with suppress(OSError):
                directory.with_suffix(".lock").unlink()
            return


def register_export_parent(store: Store, parent: Path) -> None:
    """Record that an export is staged in `parent`, for `find_abandoned_exports`."""
    write_json(store.export_parent_directory / f"{hash_values(str(parent))}.json", str(parent))


def find_abandoned_exports(store: Store) -> Iterator[Path]:
    """Yield the temporary directories that killed exports of `store` left outside it."""
    for record_path in sorted(store.export_parent_directory.glob("[!.]*.json")):
        yield from find_abandoned_directories(Path(read_json(record_path)))


def remove_abandoned_exports(store: Store) -> None:
    """Delete the temporary directories of killed exports of `store`."""
    for directory in find_abandoned_exports(store):
        remove_temporary_directory(directory)
