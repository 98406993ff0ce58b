"""Hashing and atomic file writes."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# Prefixes this process's temporary files, so that a later process can remove exactly those.
PROCESS_TOKEN = uuid.uuid4().hex[:16]


def get_user_cache_directory() -> Path:
    """Return the directory of downloads and indexes that the user's projects share.

    It follows the XDG convention on every platform, so `XDG_CACHE_HOME` always relocates it.
    """
    from platformdirs.unix import Unix  # A training node imports this module, and lacks it.

    return Unix("phytoset").user_cache_path


def hash_values(*values: Any) -> str:
    """Return 16 hexadecimal digits of a platform-independent hash of JSON-serialisable values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_stat_signature(stat: os.stat_result) -> str:
    """Return a string that changes when a file is written or replaced, even with its old mtime."""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{PROCESS_TOKEN}{uuid.uuid4().hex[16:]}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, creating its parent directories."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    """Write `value` to `path` atomically as UTF-8 JSON."""
    write_bytes(path, json.dumps(value, indent=1, ensure_ascii=False).encode())


def read_json(path: Path) -> Any:
    """Read JSON that phytoset wrote. For users' files, see `tabular.read_json`."""
    return json.loads(path.read_bytes())
