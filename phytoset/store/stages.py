"""Memoised stages: a stage runs once for each hash of its inputs and its code."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, TypedDict

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from phytoset.errors import CheckResult
from phytoset.files import hash_values
from phytoset.release import Release
from phytoset.schema.expectations import validate_table
from phytoset.store.code_versions import get_code_version
from phytoset.store.documents import Document
from phytoset.store.layout import Store
from phytoset.store.objects import StoredObject, conform_to_schema, put_file, put_table

StageResults = Mapping[str, pd.DataFrame | bytes]


class OutputsRecord(TypedDict):
    """`Outputs` as JSON."""

    files: dict[str, str]
    checks: list[CheckResult]
    release_id: str | None


CACHED_OUTPUTS = Document[OutputsRecord]("cache/stages/{}")  # The key is a stage's cache key.

# Below this size, a suite's fixed cost of about 0.1 s dominates.
MAX_MEMOISED_TABLE_BYTES = 1 << 20
_passed_suites: dict[tuple[str, bytes], CheckResult] = {}


@dataclass(frozen=True)
class Outputs:
    """The tables and files that a stage published, with the checks that they passed."""

    objects: dict[str, StoredObject]
    checks: list[CheckResult] = field(default_factory=list)
    release_id: str | None = None
    is_cached: bool = False
    signature: str | None = None  # A hash of what an asset read outside the graph.

    def __getitem__(self, name: str) -> StoredObject:
        return self.objects[name]

    @property
    def files(self) -> dict[str, str]:
        return {name: stored.file for name, stored in self.objects.items()}

    @property
    def version(self) -> str:
        return hash_values(self.files, self.release_id)

    def to_json(self) -> OutputsRecord:
        return {"files": self.files, "checks": self.checks, "release_id": self.release_id}

    @classmethod
    def from_json(cls, store: Store, saved: OutputsRecord) -> Outputs:
        objects = {name: StoredObject(store, file) for name, file in saved["files"].items()}
        return cls(objects, [CheckResult(*check) for check in saved["checks"]], saved["release_id"])


def run_stage(
    store: Store,
    stage: Callable[..., StageResults],
    *,
    inputs: Mapping[str, Any],
    unhashed: Mapping[str, Any] | None = None,
    check: bool = True,
    guard: Callable[[], None] | None = None,
) -> Outputs:
    """Publish `stage(**inputs, **unhashed)`, or return the outputs of an identical earlier call.

    Args:
        inputs: The arguments that decide the result. All are hashed, by name. A stored table
            reaches the stage as a DataFrame, a list of them as one DataFrame, and a stored file
            as a path. A function or class is hashed by its code version.
        unhashed: The arguments that cannot affect the result, such as directories.
        check: False skips the expectation suites, for parts of a table that is checked when joined.
        guard: Called before publishing. It raises if the files that the stage read have changed.
    """
    cache_key = hash_values(_get_identity([stage, validate_table, dict(inputs)]))
    if cached := _read_cached_outputs(store, cache_key):
        return replace(cached, is_cached=True)
    results = stage(**_load_input(dict(inputs)), **(unhashed or {}))
    if guard:
        guard()
    outputs = publish_results(store, results, check)
    CACHED_OUTPUTS.write(store, outputs.to_json(), cache_key)
    return outputs


def publish_results(store: Store, results: StageResults, check: bool = True) -> Outputs:
    """Store tables and files. With `check`, none is stored if a table fails its suite."""
    tables = {
        name: conform_to_schema(name, result)
        for name, result in results.items()
        if not isinstance(result, bytes)
    }
    checks = [_validate_once(name, table) for name, table in tables.items() if check]
    objects = {
        name: put_file(store, name, result)
        if isinstance(result, bytes)
        else put_table(store, name, tables[name])
        for name, result in results.items()
    }
    return Outputs(objects, checks)


def _validate_once(name: str, table: pa.Table) -> CheckResult:
    """Run the table's suite, unless this process has seen the same content pass it."""
    if table.nbytes > MAX_MEMOISED_TABLE_BYTES:
        return validate_table(name, table.to_pandas())
    content = hashlib.sha256()
    for batch in table.to_batches():
        content.update(batch.serialize())
    key = name, content.digest()
    if key not in _passed_suites:
        _passed_suites[key] = validate_table(name, table.to_pandas())
    return _passed_suites[key]


def _read_cached_outputs(store: Store, cache_key: str) -> Outputs | None:
    try:
        outputs = Outputs.from_json(store, CACHED_OUTPUTS.require(store, cache_key))
    except FileNotFoundError, TypeError, KeyError, ValueError:  # The entry is absent or damaged.
        return None
    return outputs if all(stored.is_intact() for stored in outputs.objects.values()) else None


def _get_identity(value: Any) -> Any:
    """Return the JSON value that stands for `value` in a cache key."""
    match value:
        case StoredObject() | Release():
            return value.id
        case BaseModel():
            return value.model_dump(mode="json")
        case list() | tuple():
            return [_get_identity(item) for item in value]
        case dict():
            return {key: _get_identity(item) for key, item in value.items()}
        case FunctionType() | type():
            return [value.__qualname__, get_code_version(value)]
    return value


def _load_input(value: Any) -> Any:
    match value:
        case StoredObject():
            return value.read() if value.is_table else value.path
        case list([StoredObject(), *_]):
            return pd.concat([part.read() for part in value], ignore_index=True)
        case dict():
            return {key: _load_input(item) for key, item in value.items()}
    return value
