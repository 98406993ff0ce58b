"""Taxonomic backbones, which are indexed once and then queried by spelling."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from phytoset.errors import InputError
from phytoset.files import (
    get_stat_signature,
    get_user_cache_directory,
    hash_file,
    hash_values,
    write_atomically,
    write_bytes,
)
from phytoset.progress import logger
from phytoset.store.code_versions import get_code_version
from phytoset.tabular import MissingColumnError
from phytoset.taxonomy.checklists import read_checklist
from phytoset.taxonomy.darwin_core import read_archive_version, read_usages
from phytoset.taxonomy.indexing import DETAIL_COLUMNS, build_index
from phytoset.taxonomy.settings import WFO, Taxonomy, WfoRelease
from phytoset.vocabulary import RANKS

ROWS_PER_GROUP = 16_384  # The minimum that a lookup reads.
LARGE_BACKBONE_BYTES = 20_000_000


class BackboneEntry(NamedTuple):
    """A name in a backbone. `lineage` has seven ranks, all None if its accepted name is absent."""

    name: str
    authors: str | None
    id: str | None
    status: str
    accepted_id: str | None
    lineage: tuple[str | None, ...]


@dataclass(frozen=True)
class Backbone:
    """An indexed backbone. `index` has the columns of `indexing.INDEX_SCHEMA`."""

    name: str
    index: ds.Dataset
    sha256: str | None = None
    version: str | None = None

    @classmethod
    def from_usages(cls, name: str, usages: pd.DataFrame) -> Backbone:
        """Index `usages`, a table with columns of `darwin_core.COLUMN_TERMS`, in memory."""
        return cls(name, ds.dataset(build_index([usages])))

    def find_entries(self, spellings: Collection[str]) -> dict[str, list[BackboneEntry]]:
        """Return the entries of each of the normalised `spellings` that the backbone has."""
        entries = defaultdict(list)
        rows = self._select_rows("spelling", spellings, "spelling", *DETAIL_COLUMNS, *RANKS)
        columns = [column.to_pylist() for column in rows.columns]
        lineages = zip(*columns[-len(RANKS) :], strict=True)
        for spelling, *entry in zip(*columns[: -len(RANKS)], lineages, strict=True):
            entries[spelling].append(BackboneEntry(*entry))
        return dict(entries)

    def list_epithets(self, genera: Collection[str]) -> dict[str, list[str]]:
        """Return the normalised epithets in each of the normalised `genera`."""
        keys = ["genus_spelling", "epithet_spelling"]
        pairs = self._select_rows(keys[0], genera, *keys).drop_null()
        epithet_lists = pairs.group_by(keys[0], use_threads=False).aggregate(
            [(keys[1], "distinct")]
        )
        return dict(zip(*(column.to_pylist() for column in epithet_lists.columns), strict=True))

    def find_existing_epithets(self, epithets: Collection[str]) -> set[str]:
        """Return those of the normalised `epithets` that occur in any genus."""
        column = "epithet_spelling"
        return set(self._select_rows(column, epithets, column)[column].unique().to_pylist())

    @cached_property
    def genera(self) -> list[str]:
        """The normalised spellings of all genera and higher taxa."""
        return list(self.index.to_table(["genus_spelling"])[0].unique().to_pylist())

    def _select_rows(self, key: str, values: Collection[str], *columns: str) -> pa.Table:
        row_filter = (
            pc.field(key).isin(pa.array(values, pa.string())) if values else pc.scalar(False)
        )
        return self.index.to_table(list(columns), filter=row_filter)


def open_backbones(
    settings: Taxonomy, folder: Path = Path(), cache: Path | None = None
) -> list[Backbone]:
    """Open the backbones that `settings` lists, downloading and indexing them if necessary.

    Args:
        settings: The `taxonomy` section of a project file.
        folder: The directory that backbone paths are relative to.
        cache: The directory for the indexes. The default is the user's cache.
    """
    index_directory = (cache or get_user_cache_directory()) / "backbones"
    backbones = []
    for name in dict.fromkeys(settings.backbones):
        if name.lower() == WFO:
            path, version = _download_wfo(settings.wfo_release), settings.wfo_release.version
        elif (path := folder / Path(name).expanduser()).exists():
            version = None
        else:
            raise InputError(f"The backbone {path} does not exist. Correct the path.")
        sha256 = _hash_with_cache(path, index_directory)
        index_path = index_directory / f"{hash_values(sha256, get_code_version(__name__))}.parquet"
        if not index_path.exists():
            _write_index(path, index_path)
        backbones.append(
            Backbone(name, ds.dataset(index_path), sha256, version or read_archive_version(path))
        )
    return backbones


def get_wfo_path(release: WfoRelease) -> Path:
    """Return the path of a World Flora Online download in the user's cache, which may not exist."""
    return get_user_cache_directory() / f"wfo-{hash_values(release.checksum)}.zip"


def _download_wfo(release: WfoRelease) -> Path:
    from phytoset.download import download_file

    output_path = get_wfo_path(release)
    if output_path.exists():
        return output_path
    logger.info("Downloading World Flora Online %s to %s.", release.version, output_path)
    try:
        return download_file(release.url, output_path, release.checksum)
    except InputError as error:
        raise InputError(
            f"{error} Or download it yourself, and list the file as a backbone instead of `wfo`."
        ) from None


def _hash_with_cache(path: Path, cache_directory: Path) -> str:
    """Return a hash of a file or directory. A large file's is cached until the file changes."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
        return hash_values([_hash_with_cache(file, cache_directory) for file in files])
    stat = path.stat()
    if stat.st_size < LARGE_BACKBONE_BYTES:
        return hash_file(path)
    cache_path = cache_directory / hash_values(get_stat_signature(stat))
    if not cache_path.exists():
        write_bytes(cache_path, hash_file(path).encode())
    return cache_path.read_text()


def _write_index(path: Path, output_path: Path) -> None:
    if path.stat().st_size > LARGE_BACKBONE_BYTES:
        logger.info("Indexing %s. This is done once.", path)
    try:
        index = build_index(read_usages(path))
    except MissingColumnError:
        if path.is_dir() or path.suffix.lower() == ".zip":
            raise
        index = build_index([read_checklist(path)])
    if not index.num_rows:
        raise InputError(f"{path} has no names below a header that names its columns. Add them.")
    try:
        with write_atomically(output_path) as temporary_path:
            pq.write_table(index, temporary_path, row_group_size=ROWS_PER_GROUP)
    except OSError as error:
        raise InputError(
            f"The index of {path} cannot be written to {output_path.parent}: {error.strerror}. "
            "Free disk space there, or set another directory with --store or XDG_CACHE_HOME."
        ) from None
