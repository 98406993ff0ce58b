"""Immutable, content-addressed tables and files."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from phytoset.files import write_bytes
from phytoset.schema import get_arrow_schema
from phytoset.store.layout import Store

ID_LENGTH = 16  # Hexadecimal digits of SHA-256.
PARQUET_COMPRESSION = "zstd"


@dataclass(frozen=True)
class StoredObject:
    """A published table or file. `file` is relative to the root of `store`."""

    store: Store
    file: str

    @property
    def path(self) -> Path:
        return self.store.root / self.file

    @property
    def id(self) -> str:
        return self.path.stem

    @property
    def is_table(self) -> bool:
        return self.path.suffix == ".parquet"

    @property
    def row_count(self) -> int:
        return int(pq.read_metadata(self.path).num_rows)

    def read(self) -> pd.DataFrame:
        """Return the rows of a table."""
        return pd.read_parquet(self.path)

    def is_intact(self) -> bool:
        """Return whether the file exists and its hash equals its id."""
        return self.path.exists() and _hash_content(self.path.read_bytes()) == self.id


def conform_to_schema(table: str, rows: pd.DataFrame) -> pa.Table:
    """Return `rows` with exactly the columns and types of `table`. An absent column is all null."""
    schema = get_arrow_schema(table)
    if rows.empty:
        return schema.empty_table()
    columns = [
        pa.array(rows[field.name], from_pandas=True).cast(field.type)
        if field.name in rows and rows[field.name].notna().any()
        else pa.nulls(len(rows), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema).combine_chunks()


def put_table(store: Store, table: str, rows: pa.Table) -> StoredObject:
    """Store `rows` as a Parquet file of `table`."""
    buffer = io.BytesIO()
    pq.write_table(rows, buffer, compression=PARQUET_COMPRESSION)
    return put_file(store, f"{table}.parquet", buffer.getvalue())


def put_file(store: Store, name: str, content: bytes) -> StoredObject:
    """Store `content` as `objects/<stem of name>/<id><suffix of name>`, unless it is there."""
    stem, suffix = Path(name).stem, Path(name).suffix
    stored = StoredObject(store, f"objects/{stem}/{_hash_content(content)}{suffix}")
    if not stored.is_intact():
        write_bytes(stored.path, content)
    return stored


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:ID_LENGTH]
