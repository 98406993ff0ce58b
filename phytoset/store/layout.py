"""A store: its format version, its releases and its build lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from phytoset.errors import InputError, suggest_choice
from phytoset.files import PROCESS_TOKEN, read_json, write_json
from phytoset.progress import logger
from phytoset.store.documents import CATALOGUE_ENTRY, CURRENT_RELEASE
from phytoset.store_paths import StorePaths

if TYPE_CHECKING:
    import pandas as pd

    from phytoset.release import Release

STORE_FORMAT_VERSION = 1
LOCK_OWNER_PREFIX = ".lock-owner-"


class Store(StorePaths):
    """The directory that holds a project's tables, images, releases and catalogues."""

    @classmethod
    def open(cls, root: str | Path, create: bool = False) -> Store:
        """Open the store in the directory `root`.

        Args:
            create: Create the store if `root` is absent or empty.
        """
        paths = StorePaths(Path(root))
        if create and not paths.marker_path.exists():
            try:
                _require_empty_directory(paths)
                write_json(paths.marker_path, {"format": STORE_FORMAT_VERSION})
            except OSError as error:
                raise InputError(
                    f"The store {root} cannot be created: {error.strerror}. "
                    "Pass a writable directory as --store."
                ) from None
        if not paths.marker_path.exists():
            raise InputError(f"{root} is not a store. Run `phytoset build`, or pass --store.")
        if (version := read_json(paths.marker_path)["format"]) > STORE_FORMAT_VERSION:
            raise InputError(
                f"The store {root} has format {version}, and this version reads up to "
                f"{STORE_FORMAT_VERSION}. Upgrade phytoset."
            )
        return cls(paths.root.resolve())

    def get_release(self, name: str | None = None) -> Release:
        """Return the release with the tag, id or id prefix `name`, by default the current one."""
        from phytoset.release import Release

        return Release(self.release(self.find_release(name)))

    def find_release(self, name: str | None = None) -> str:
        """Return the id of the release that `get_release(name)` returns."""
        if (current_id := self.get_current_release_id()) is None:
            raise InputError(f"The store {self.root} has no release yet. Run `phytoset build`.")
        if name is None or name == "current":
            return current_id
        import pyarrow.parquet as pq

        tag_rows = pq.read_table(self.get_ledger_path("tags")).to_pylist()
        tags: dict[str, str] = {row["tag"]: row["release_id"] for row in tag_rows}
        if name in tags:
            return tags[name]
        release_ids = sorted(path.stem for path in self.catalogue_directory.glob("[!.]*.json"))
        matches = [release_id for release_id in release_ids if name and release_id.startswith(name)]
        if len(matches) > 1:
            raise InputError(f"'{name}' is a prefix of several release ids: {', '.join(matches)}.")
        if not matches:
            hint = suggest_choice(name, [*tags, *release_ids])
            raise InputError(f"No release has the tag or id '{name}'. {hint}")
        return matches[0]

    def get_current_release_id(self) -> str | None:
        """Return the id of the current release, or None before the first build."""
        current = CURRENT_RELEASE.read(self)
        return current["release"] if current else None

    def get_catalogue_files(self, release_id: str) -> dict[str, str]:
        """Return the file of each table in a release's catalogue, relative to the root."""
        entry = CATALOGUE_ENTRY.read(self, release_id)
        return entry["tables"] if entry else {}

    def read_table(self, release_id: str, table: str) -> pd.DataFrame:
        """Return `table` from the catalogue of the release `release_id`."""
        import pandas as pd

        return pd.read_parquet(self.root / self.get_catalogue_files(release_id)[table])

    def is_locked(self) -> bool:
        """Return whether a process holds the build lock."""
        from filelock import FileLock, Timeout

        try:
            with FileLock(self.build_lock_path, timeout=0):
                return False
        except Timeout:
            return True

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the build lock, blocking until it is free. Readers do not take it."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.build_lock_path)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.info("Another build is using %s. Waiting for its lock.", self.root)
            lock.acquire()
        # An empty file needs no disk space. It outlives the lock only if the process is killed.
        owner_path = self.root / f"{LOCK_OWNER_PREFIX}{PROCESS_TOKEN}"
        try:
            self._remove_stale_temporary_files()
            owner_path.touch()
            yield
        finally:
            owner_path.unlink(missing_ok=True)
            lock.release()

    def _remove_stale_temporary_files(self) -> None:
        from phytoset.store.ownership import delete_path, find_temporary_paths

        for owner_path in list(self.root.glob(LOCK_OWNER_PREFIX + "[0-9a-f]" * len(PROCESS_TOKEN))):
            token = owner_path.name.removeprefix(LOCK_OWNER_PREFIX)
            for path in [*find_temporary_paths(self, token), owner_path]:
                delete_path(path)


def _require_empty_directory(paths: StorePaths) -> None:
    """Hidden entries and `lost+found` are allowed. A concurrent process may create the marker."""
    root = paths.root
    names = sorted(path.name for path in root.glob("[!.]*") if path.name != "lost+found")
    if names and not paths.marker_path.exists():
        raise InputError(
            f"{root} is not a store and is not empty: it contains '{names[0]}'. "
            f"Pass a new or empty directory as --store, such as {root / '.phytoset'}."
        )
