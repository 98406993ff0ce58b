"""Ledgers: the mutable tables that record releases, tags, models, exports and withdrawals."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
from filelock import FileLock

from phytoset.files import write_atomically
from phytoset.schema import TABLES, create_frame
from phytoset.store.layout import Store
from phytoset.store.objects import PARQUET_COMPRESSION, conform_to_schema


def get_timestamp() -> str:
    """Return the current UTC time in ISO 8601 format, with milliseconds."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def read_ledger(store: Store, name: str) -> pd.DataFrame:
    """Return the rows of the ledger `name`; none if it was never written."""
    path = store.get_ledger_path(name)
    return pd.read_parquet(path) if path.exists() else create_frame(name)


def update_ledger(
    store: Store, name: str, transform: Callable[[pd.DataFrame], pd.DataFrame]
) -> None:
    """Replace the rows of the ledger `name` with `transform(rows)`, atomically."""
    path = store.get_ledger_path(name)
    with FileLock(store.ledger_lock_path), write_atomically(path) as temporary_path:
        table = conform_to_schema(name, transform(read_ledger(store, name)))
        pq.write_table(table, temporary_path, compression=PARQUET_COMPRESSION)


def append_rows(
    store: Store, name: str, rows: Iterable[dict[str, Any]], replace: bool = False
) -> None:
    """Append `rows` to the ledger `name`, with the current time as `time`.

    Args:
        replace: A row replaces an existing row with the same key. By default it is ignored.
    """
    timestamp = get_timestamp()
    new_rows = create_frame(name, (row | {"time": timestamp} for row in rows))

    def merge_rows(existing_rows: pd.DataFrame) -> pd.DataFrame:
        return pd.concat([existing_rows, new_rows]).drop_duplicates(
            TABLES[name].key_columns or None, keep="last" if replace else "first"
        )

    update_ledger(store, name, merge_rows)


def record_export(
    store: Store, release_id: str, format: str, output_directory: Path, image_ids: Iterable[str]
) -> None:
    """Add a row to the `exports` ledger for each of `image_ids`."""
    export = {"folder": str(output_directory.resolve()), "format": format, "release_id": release_id}
    append_rows(store, "exports", (export | {"image_id": image_id} for image_id in image_ids))
