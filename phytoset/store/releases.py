"""Publishing a release. It is checked, named by its content, and complete before it is visible."""

import hashlib
import json
import platform
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from phytoset.errors import CheckFailedError, CheckResult
from phytoset.files import hash_file, read_json, write_atomically, write_json
from phytoset.release import MANIFEST_FILE_NAME, Release
from phytoset.schema import create_frame
from phytoset.store import ledgers
from phytoset.store.catalogue import attach_views, load_sql, open_session, publish_catalogue
from phytoset.store.code_versions import get_dependency_versions, get_package_version
from phytoset.store.layout import Store
from phytoset.store.objects import ID_LENGTH, PARQUET_COMPRESSION, StoredObject, conform_to_schema
from phytoset.store.release_images import copy_release_images
from phytoset.store.stages import Outputs, publish_results

INVARIANTS = {
    "nothing_disappears": "Every record is exactly one sample or one rejection.",
    "no_leak": "No unit, group, image, copy or overlap spans two splits that phytoset made.",
    "counts_match_points": "Every sample has as many instances as its count, all inside the image.",
}
CONTENT_TABLES = ("samples", "instances", "exemplars")
INHERITED_TABLES = ("assignments", "taxon_ids", "sources")
MAX_REPORTED_VIOLATIONS = 5
HASH_BATCH_ROWS = 50_000  # Changing it changes the id of a large release.


class IntegrityIssue(NamedTuple):
    """A damaged `file`, relative to the store's root. `detail` says what the file holds."""

    file: str
    problem: str
    detail: str


def load_previous_tables(store: Store) -> Outputs:
    """Return the current release's `INHERITED_TABLES`, which are empty before the first build."""
    if (release_id := store.get_current_release_id()) is None:
        empty_tables = {table: create_frame(table) for table in INHERITED_TABLES}
        return publish_results(store, empty_tables, check=False)
    files = store.get_catalogue_files(release_id)
    tables = {table: StoredObject(store, files[table]) for table in INHERITED_TABLES}
    return Outputs(tables, [], release_id)


def publish_release(
    store: Store,
    tables: dict[str, StoredObject],
    settings: StoredObject,
    previous_release_id: str | None,
    source_directories: Mapping[str, Path],
    guard: Callable[[str], None] | None = None,
) -> Outputs:
    """Check the `INVARIANTS`, write the release and make it current.

    Args:
        tables: All the tables of the release's catalogue, including `CONTENT_TABLES`.
        settings: The project's settings as JSON, for the manifest.
        previous_release_id: The release whose splits and taxon ids were inherited.
        source_directories: The root of each source, from which images are copied.
        guard: Called with the release id before anything is written. It raises to prevent that.
    """
    checks = [check_invariant(name, tables) for name in INVARIANTS]
    content = {name: tables[name].read() for name in CONTENT_TABLES}
    samples, instances = content["samples"], content["instances"]
    content["instances"] = instances[instances["record_id"].isin(samples["record_id"])]
    release = Release(store.release(compute_release_id(content)))
    if guard:
        guard(release.id)
    copy_release_images(release, samples, source_directories)
    if verify_release_directory(store, release):  # It is new or damaged.
        parent_id = None if previous_release_id == release.id else previous_release_id
        _write_release(release, content, parent_id, _collect_provenance(tables, settings))
        entry = {"release_id": release.id, "earlier_id": parent_id, "samples": len(samples)}
        entry |= {"sha256": hash_file(release.manifest_path), "pruned": False}
        ledgers.append_rows(store, "releases", [entry], replace=True)
    ledgers.update_ledger(
        store,
        "releases",
        lambda rows: rows.assign(pruned=rows["pruned"] & (rows["release_id"] != release.id)),
    )
    publish_catalogue(store, release.id, tables)
    return Outputs({"samples": tables["samples"]}, checks, release.id)


def check_invariant(name: str, tables: Mapping[str, StoredObject]) -> CheckResult:
    """Raise CheckFailedError if the query `sql/checks/<name>.sql` finds a row in `tables`."""
    with open_session(tables["samples"].store) as connection:
        attach_views(connection, {table: stored.file for table, stored in tables.items()})
        query = load_sql(f"checks/{name}")
        violations = connection.execute(query).fetchmany(MAX_REPORTED_VIOLATIONS)
    if violations:
        raise CheckFailedError(CheckResult(name, False, f"for example {violations}"))
    return CheckResult(name, True, INVARIANTS[name])


def compute_release_id(content: Mapping[str, pd.DataFrame]) -> str:
    """Hash the values of `content`. Parquet's bytes would vary with the library's version."""
    digest = hashlib.sha256()
    for name, rows in content.items():
        for batch in conform_to_schema(name, rows).to_batches(max_chunksize=HASH_BATCH_ROWS):
            for column in batch.columns:
                digest.update(_serialize_column(column))
    return digest.hexdigest()[:ID_LENGTH]


def verify_release_directory(store: Store, release: Release) -> list[IntegrityIssue]:
    """Return the files in the release's directory that differ from what was written."""
    manifest_hashes = ledgers.read_ledger(store, "releases").set_index("release_id")["sha256"]
    expected_hash = manifest_hashes.get(release.id, "")
    return verify_file(store, release.manifest_path, expected_hash, "the manifest") or [
        issue
        for name, sha256 in release.manifest["files"].items()
        for issue in verify_file(
            store, release.directory / name, sha256, f"the release's {Path(name).stem}"
        )
    ]


def verify_file(store: Store, path: Path, sha256: str, description: str) -> list[IntegrityIssue]:
    """Return an issue with `description` if `path` is missing or its hash is not `sha256`."""
    if path.exists() and hash_file(path) == sha256:
        return []
    problem = "changed" if path.exists() else "missing"
    return [IntegrityIssue(store.to_relative(path), problem, description)]


def _write_release(
    release: Release,
    content: Mapping[str, pd.DataFrame],
    parent_id: str | None,
    provenance: dict[str, Any],
) -> None:
    with write_atomically(release.directory) as directory:
        directory.mkdir()
        for name, rows in content.items():
            path = directory / f"{name}.parquet"
            pq.write_table(conform_to_schema(name, rows), path, compression=PARQUET_COMPRESSION)
        hashes = {path.name: hash_file(path) for path in sorted(directory.iterdir())}
        manifest = {"id": release.id, "earlier_release": parent_id, "files": hashes}
        write_json(directory / MANIFEST_FILE_NAME, manifest | provenance)
        shutil.rmtree(release.directory, ignore_errors=True)


def _collect_provenance(tables: dict[str, StoredObject], settings: StoredObject) -> dict[str, Any]:
    return {
        "created": ledgers.get_timestamp(),
        "sources": pq.read_table(tables["sources"].path).to_pylist(),
        "backbones": pq.read_table(tables["backbones"].path).to_pylist(),
        "partition": pq.read_table(tables["partition"].path).to_pylist()[0],
        "settings": read_json(settings.path),
        "code": get_package_version(),
        "python": platform.python_version(),
        "packages": get_dependency_versions(),
        "tables": {name: stored.file for name, stored in tables.items()},
    }


def _serialize_column(column: pa.Array) -> bytes:
    if pa.types.is_floating(column.type):  # Formatting floats as JSON is slow.
        null_mask = column.is_null().to_numpy(zero_copy_only=False).tobytes()
        return bytes(null_mask + column.fill_null(0).to_numpy().astype("<f8").tobytes())
    return json.dumps(column.to_pylist()).encode()
