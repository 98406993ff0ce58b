"""A release as files on disk. Reading one needs only pandas."""

from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from phytoset.errors import InputError
from phytoset.files import read_json
from phytoset.store_paths import StorePaths

MANIFEST_FILE_NAME = "manifest.json"


@dataclass(frozen=True)
class Release:
    """An immutable version of a dataset. `directory` is `releases/<id>` in a store."""

    directory: Path

    @property
    def id(self) -> str:
        """The hash of the release's samples, instances and exemplars."""
        return self.directory.name

    @cached_property
    def store_paths(self) -> StorePaths:
        """The layout of the store that contains this release."""
        return StorePaths.from_release_directory(self.directory)

    @property
    def manifest_path(self) -> Path:
        return self.directory / MANIFEST_FILE_NAME

    @cached_property
    def manifest(self) -> Any:
        """The release's provenance: its sources, settings, backbones and code versions."""
        return read_json(self.manifest_path)

    @property
    def task(self) -> str:
        """`counting` or `classification`."""
        return str(self.manifest["settings"]["task"])

    @cached_property
    def samples(self) -> pd.DataFrame:
        """One row for each image and target, with its taxon, count and split."""
        return pd.read_parquet(self.directory / "samples.parquet")

    @cached_property
    def instances(self) -> pd.DataFrame:
        """One row for each annotated object, with coordinates in pixels."""
        return pd.read_parquet(self.directory / "instances.parquet")

    @cached_property
    def exemplars(self) -> pd.DataFrame:
        """The exemplar boxes of each sample, in pixels."""
        return pd.read_parquet(self.directory / "exemplars.parquet")

    def _repr_html_(self) -> str:
        """Summarise the splits in a notebook."""
        columns = {"samples": ("record_id", "size"), "taxa": ("taxon", "nunique")}
        columns |= {"objects": ("count", "sum")} if self.task == "counting" else {}
        table = self.samples.groupby("split", observed=True).agg(**columns).to_html()
        return f"<p>Release <code>{escape(self.id)}</code>, for {escape(self.task)}</p>{table}"

    def get_image_path(self, image_id: str) -> Path:
        """Return the store's copy of the image `image_id`."""
        return self.store_paths.get_image_path(image_id)

    @cached_property
    def withdrawn_image_ids(self) -> set[str]:
        """The store's withdrawn images. Their rows remain, and their files are deleted."""
        ledger_path = self.store_paths.get_ledger_path("withdrawn")
        return set(pd.read_parquet(ledger_path)["image_id"]) if ledger_path.exists() else set()

    @property
    def is_complete(self) -> bool:
        """Whether none of the release's images has been withdrawn."""
        return self.withdrawn_image_ids.isdisjoint(self.samples["image_id"])

    def require_complete(self) -> None:
        """Raise InputError if one of the release's images has been withdrawn."""
        if not self.is_complete:
            raise InputError(
                f"Images of release {self.id} were withdrawn. "
                "Run `phytoset build` for a release without them."
            )
