"""Persistent per-file caches, so that a rebuild processes only the files that changed."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping
from itertools import batched
from pathlib import Path
from threading import Lock
from typing import Any

from phytoset.files import read_json, write_json
from phytoset.parallel import map_files

ROWS_PER_TRANSACTION = 1000
LOCK_TIMEOUT_SECONDS = 600


def read_json_cache(cache_path: Path) -> dict[str, Any]:
    """Return the JSON object in `cache_path`, or an empty one if the file is absent or damaged."""
    try:
        return dict(read_json(cache_path))
    except FileNotFoundError, ValueError, TypeError:
        return {}


def map_with_cache[T, R](
    cache_path: Path, function: Callable[[T], R], items: Mapping[str, T], description: str
) -> dict[str, R]:
    """Return `function(item)` for each key of `items`, computing only the uncached results.

    Args:
        cache_path: A JSON file. When a result is added, keys that are not in `items` are evicted.
        description: The label of the progress messages.
    """
    cached = read_json_cache(cache_path)
    missing = {key: item for key, item in items.items() if key not in cached}
    cached |= zip(missing, map_files(function, list(missing.values()), description), strict=True)
    results = {key: cached[key] for key in items}
    if missing:
        write_json(cache_path, results)
    return results


class BlobCache:
    """A thread-safe key-value cache of bytes in SQLite, for values too large to load together.

    Args:
        directory: Holds the database. Databases of other versions in it are deleted.
        version: The version of the code that computes the values.
    """

    def __init__(self, directory: Path, version: str) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        path = directory / f"{version}.sqlite"
        for outdated_path in set(directory.glob("*.sqlite")) - {path}:
            outdated_path.unlink()
        self._lock = Lock()
        try:
            self._connect(path)
        except sqlite3.OperationalError:  # A full disk or a held lock is not corruption.
            raise
        except sqlite3.DatabaseError:
            self.close()
            path.unlink()
            self._connect(path)

    def _connect(self, path: Path) -> None:
        self._database = sqlite3.connect(
            path, check_same_thread=False, timeout=LOCK_TIMEOUT_SECONDS
        )
        self._database.executescript(
            "PRAGMA page_size = 16384; CREATE TABLE IF NOT EXISTS blobs (key PRIMARY KEY, value)"
        )

    def fill[T](
        self, function: Callable[[T], bytes], items: Mapping[str, T], description: str
    ) -> None:
        """Evict the keys that are not in `items`, and `add` the items that are not cached."""
        cached_keys = self.list_keys()
        self._delete(cached_keys - items.keys())
        missing = {key: item for key, item in items.items() if key not in cached_keys}
        self.add(function, missing, description)

    def add[T](
        self, function: Callable[[T], bytes], items: Mapping[str, T], description: str
    ) -> None:
        """Store `function(item)` under each key of `items`. Committed batches survive a crash.

        Args:
            description: The label of the progress messages.
        """
        rows = zip(items, map_files(function, list(items.values()), description), strict=True)
        for batch in batched(rows, ROWS_PER_TRANSACTION, strict=False):
            with self._lock, self._database:
                self._database.executemany("INSERT OR REPLACE INTO blobs VALUES (?, ?)", batch)

    def list_keys(self) -> set[str]:
        return {key for (key,) in self._database.execute("SELECT key FROM blobs")}

    def erase(self, keys: Iterable[str]) -> None:
        """Delete `keys`, and rewrite the file so that no free page retains a deleted value."""
        self._delete(keys)
        self._database.execute("VACUUM")

    def _delete(self, keys: Iterable[str]) -> None:
        with self._database:
            self._database.executemany("DELETE FROM blobs WHERE key = ?", ([key] for key in keys))

    def __getitem__(self, key: str) -> bytes:
        with self._lock:
            rows = self._database.execute("SELECT value FROM blobs WHERE key = ?", [key]).fetchall()
        return bytes(rows[0][0])

    def close(self) -> None:
        self._database.close()
