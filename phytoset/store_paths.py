"""The layout of a store. A training node imports this module, so it has no dependencies."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class StorePaths:
    """The paths below a store's `root`. Stored paths are relative, so a store can be moved."""

    root: Path

    @classmethod
    def from_release_directory(cls, directory: Path) -> Self:
        """Return the layout of the store that contains `directory`, which is `releases/<id>`."""
        return cls(directory.parent.parent)

    @property
    def marker_path(self) -> Path:
        """The file that identifies a store and records its format version."""
        return self.root / "phytoset-store.json"

    @property
    def cache_directory(self) -> Path:
        """Derived data. Deleting it costs only time."""
        return self.root / "cache"

    @property
    def image_directory(self) -> Path:
        return self.root / "images"

    @property
    def catalogue_directory(self) -> Path:
        return self.root / "catalogues"

    @property
    def head_directory(self) -> Path:
        return self.root / "heads"

    @property
    def weights_directory(self) -> Path:
        """Checkpoints and trained weights, by release and model."""
        return self.root / "trained"

    @property
    def response_directory(self) -> Path:
        """The recorded responses of web services."""
        return self.root / "replies"

    @property
    def preview_directory(self) -> Path:
        return self.root / "previews"

    @property
    def dagster_directory(self) -> Path:
        return self.root / "dagster"

    @property
    def export_parent_directory(self) -> Path:
        """Records of the directories outside the store in which exports are staged."""
        return self.root / "export-parents"

    @property
    def report_path(self) -> Path:
        return self.root / "report.html"

    @property
    def review_page_path(self) -> Path:
        return self.root / "review.html"

    @property
    def review_sheet_path(self) -> Path:
        return self.root / "review.csv"

    @property
    def build_lock_path(self) -> Path:
        return self.root / "build.lock"

    @property
    def ledger_lock_path(self) -> Path:
        return self.root / "ledgers.lock"

    def to_relative(self, path: Path) -> str:
        """Return `path` as the store records it: relative to the root, with `/` as separator."""
        return path.relative_to(self.root).as_posix()

    def release(self, release_id: str) -> Path:
        """Return the directory of the release `release_id`."""
        return self.root / "releases" / release_id

    def get_image_path(self, image_id: str) -> Path:
        """Return the store's copy of an image, which all releases share."""
        return self.image_directory / image_id[:2] / image_id

    def get_ledger_path(self, name: str) -> Path:
        return self.root / "ledgers" / f"{name}.parquet"

    def get_model_directory(self, release_id: str, model: str) -> Path:
        """Return the directory of the weights and checkpoints of `model` on a release."""
        return self.weights_directory / release_id / model

    def get_document_path(self, name: str) -> Path:
        """Return the path of the JSON document `name`, such as `heads/samples`."""
        return self.root / f"{name}.json"
