"""Listing and hashing of a source's files. The result decides whether the source is read again."""

import hashlib
import io
import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from phytoset import images
from phytoset.errors import InputError
from phytoset.files import get_stat_signature, hash_values
from phytoset.sources.formats import SOURCE_FORMATS
from phytoset.sources.listing import list_entries
from phytoset.sources.paths import get_literal_prefix
from phytoset.sources.placeholders import MAGIC
from phytoset.sources.settings import SourceSettings
from phytoset.store.caches import map_with_cache
from phytoset.store.code_versions import get_code_version
from phytoset.tabular import TABLE_SUFFIXES

LABEL_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".jsonl", ".mat", ".names", ".xml", ".yaml", ".yml")
SCANNED_SUFFIXES = (*images.IMAGE_SUFFIXES, *LABEL_SUFFIXES)
MAX_FILE_BYTES = 2 << 30

_IMAGE_SUFFIXES = tuple(images.IMAGE_SUFFIXES)
_MAX_IN_MEMORY_BYTES = 1 << 20  # A smaller file is read with one call, which is faster.
_NO_HASH = "-"


def scan_source(
    name: str, root: Path, cache_directory: Path, source: SourceSettings | None = None
) -> pd.DataFrame:
    """Return the table `files` of the source `name` in the directory `root`.

    A file that is not read has a row with a `skip_rule`, and no size or hash.

    Args:
        cache_directory: Holds each file's hash until its size, times or inode change.
        source: Adds the files that the settings name, and all files for a plug-in's format.
    """
    try:
        skip_rules = _list_source_entries(root, source)
        files = sorted(file for file, rule in skip_rules.items() if not rule)
        stats = list(map(os.stat, (f"{root}/{file}" for file in files)))
    except OSError as error:
        raise InputError(
            f"Source '{name}': {error.filename}: {error.strerror}. Correct that and build again."
        ) from None
    files = list(map(_escape_name, files))
    items = {
        f"{file} {get_stat_signature(stat)}": (f"{root}/{file}", stat.st_size)
        for file, stat in zip(files, stats, strict=True)
    }
    cache_path = cache_directory / "files" / get_code_version(images.__name__) / f"{name}.json"
    lines = map_with_cache(cache_path, _inspect_file, items, f"hashing {name}")
    # A read error can be transient, so a cached one is retried.
    lines |= {key: _inspect_file(items[key]) for key, line in lines.items() if line[0] == _NO_HASH}
    hashes, *headers = zip(*map(str.split, lines.values()), strict=True) if lines else [()] * 4
    columns = {
        "source": name,
        "file": pd.array(files, dtype="str"),
        "bytes": pd.array([stat.st_size for stat in stats], dtype="Int64"),
        "sha256": pd.array([text.strip(_NO_HASH) or None for text in hashes], dtype="str"),
    }
    for column, values in zip(images.ImageHeader._fields, headers, strict=True):
        columns[column] = pd.array([int(value) or None for value in values], dtype="Int64")
    skipped = sorted((name, _escape_name(file), rule) for file, rule in skip_rules.items() if rule)
    skipped_rows = pd.DataFrame(skipped, columns=["source", "file", "skip_rule"], dtype="str")
    return pd.concat([pd.DataFrame(columns), skipped_rows], ignore_index=True)


def hash_file_table(files: pd.DataFrame) -> str:
    """Return a hash of the names and contents in the result of `scan_source`."""
    return hash_values(files["file"].tolist(), files["sha256"].tolist())


def require_unchanged_files(root: Path, before: pd.DataFrame, after: pd.DataFrame) -> None:
    """Raise InputError if a file of the scan `before` differs in `after`. New files are allowed."""
    before = before[before["skip_rule"].isna()]
    merged = before.merge(after[["file", "sha256"]], how="left", indicator=True)
    for file in merged.loc[merged["_merge"] == "left_only", "file"].head(1):
        raise InputError(f"{root / file} changed during the build. Build again.")


def list_files(root: Path, suffixes: tuple[str, ...] = SCANNED_SUFFIXES) -> list[str]:
    """Return the sorted paths, relative to `root`, of the files with one of `suffixes`."""
    return sorted(file for file, skip_rule in list_entries(root, suffixes) if not skip_rule)


def _list_source_entries(root: Path, source: SourceSettings | None) -> dict[str, str | None]:
    """Return the skip rule of each file of the source."""
    if source is None:
        return dict(list_entries(root, SCANNED_SUFFIXES))
    suffixes = SCANNED_SUFFIXES if source.format in SOURCE_FORMATS else ("",)
    patterns = filter(None, (source.images, source.labels, source.metadata, source.votes))
    required_paths = [posixpath.normpath(get_literal_prefix(pattern)) for pattern in patterns]
    entries = dict(list_entries(root, suffixes, required_paths))
    return entries | dict.fromkeys(_list_named_files(root, source))


def _escape_name(file: str) -> str:
    # JSON and Parquet cannot hold a name that is not valid UTF-8. The escaped name opens no file.
    return file.encode(errors="backslashreplace").decode()


def _list_named_files(root: Path, source: SourceSettings) -> Iterator[str]:
    """Yield the files of `labels` and `metadata` that have any suffix or are outside `root`."""
    for pattern in filter(None, (source.labels, source.metadata)):
        prefix = posixpath.normpath(get_literal_prefix(pattern))
        if (root / prefix).is_file():
            yield prefix
        elif prefix.startswith(".."):
            yield from (f"{prefix}/{file}" for file in list_files(root / prefix, LABEL_SUFFIXES))


def _inspect_file(path_and_size: tuple[str, int]) -> str:
    """Return a file's hash and `ImageHeader` as one line, with `_NO_HASH` and 0 if unknown."""
    (path, byte_count), sha256, header = path_and_size, _NO_HASH, (0, 0, 0)
    # The reading stage determines the cause of an error, and reports it as a rejection.
    if byte_count <= MAX_FILE_BYTES:
        with suppress(*images.DECODE_ERRORS), io.FileIO(path) as raw_file:
            is_small = byte_count < _MAX_IN_MEMORY_BYTES
            file = io.BytesIO(raw_file.readall()) if is_small else io.BufferedReader(raw_file)
            if file.read(len(MAGIC)) == MAGIC:
                return file.readline().decode().strip()
            file.seek(0)
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            if path.lower().endswith(_IMAGE_SUFFIXES):
                header = images.read_header(file)
    return "{} {} {} {}".format(sha256, *header)
