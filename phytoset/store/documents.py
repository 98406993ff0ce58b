"""Typed access to the store's small JSON documents."""

from dataclasses import dataclass
from typing import TypedDict, cast

from phytoset.files import read_json, write_json
from phytoset.store_paths import StorePaths


@dataclass(frozen=True)
class Document[T]:
    """A JSON document of type `T`. A `{}` in `name` is replaced by the `key` of each call."""

    name: str

    def read(self, store: StorePaths, key: str = "") -> T | None:
        """Return the document, or None if it was never written."""
        try:
            return self.require(store, key)
        except FileNotFoundError:
            return None

    def require(self, store: StorePaths, key: str = "") -> T:
        """Return the document. Raises FileNotFoundError if it was never written."""
        return cast(T, read_json(store.get_document_path(self.name.format(key))))

    def write(self, store: StorePaths, value: T, key: str = "") -> None:
        """Replace the document atomically."""
        write_json(store.get_document_path(self.name.format(key)), value)


class CurrentRelease(TypedDict):
    release: str


class CatalogueEntry(TypedDict):
    """A release's DuckDB `file` and the Parquet file of each table, relative to the root."""

    file: str
    tables: dict[str, str]


CURRENT_RELEASE = Document[CurrentRelease]("current")
CATALOGUE_ENTRY = Document[CatalogueEntry]("catalogues/{}")  # The key is a release id.
PENDING_LOSSES = Document[list[str]]("losses/pending")
ACCEPTED_LOSSES = Document[list[str]]("losses/accepted")
