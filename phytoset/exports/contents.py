"""Selecting the samples, objects and exemplars of a release that may be exported."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from phytoset.errors import InputError
from phytoset.exports.licenses import is_shareable
from phytoset.release import Release
from phytoset.samples.box_selection import BOX_COLUMNS
from phytoset.samples.exemplars import choose_exemplars
from phytoset.training.config import TaskType

Row = dict[Any, Any]
ObjectArray = NDArray[np.float64]  # One row of GEOMETRY_COLUMNS for each object.
GEOMETRY_COLUMNS = ["x", "y", *BOX_COLUMNS, "derived"]
OBJECT_BATCH_SIZE = 1_000_000
SAMPLE_OVERHEAD = 20  # The memory of a sample's own row, in objects.
PARQUET_BATCH_SIZE = 1 << 17


class ExportedExemplar(NamedTuple):
    """A `box` of x0, y0, x1, y1 in pixels. It is `borrowed` if it lies on another image."""

    image_id: str
    box: list[float]
    borrowed: bool


@dataclass(frozen=True)
class ExportContents:
    """The rows of `release` that an export includes."""

    release: Release
    samples: pd.DataFrame
    exemplars: pd.DataFrame
    left_out: dict[str, int]  # The number of excluded samples, by reason.

    @property
    def is_counting(self) -> bool:
        return self.release.task == TaskType.COUNTING

    def get_exemplars(self, record_id: str) -> list[ExportedExemplar]:
        """Return a sample's exemplars, with those on its own image first."""
        row_indices, columns = self._exemplar_index
        rows = row_indices[record_id]
        values = (column[rows].tolist() for column in columns)
        return list(map(ExportedExemplar, *values, strict=True))

    @cached_property
    def _exemplar_index(self) -> tuple[dict[Any, Any], list[NDArray[Any]]]:
        table = self.exemplars
        columns = table["image_id"], table[BOX_COLUMNS], table["borrowed"]
        return table.groupby("record_id").indices, [column.to_numpy() for column in columns]


def select_contents(release: Release, shareable: bool = False) -> ExportContents:
    """Return the exportable samples, with exemplars that lie only on their images.

    Args:
        shareable: Exclude images without a known open licence, besides the withdrawn ones.
    """
    samples = release.samples
    excluded_ids = {"withdrawn": release.withdrawn_image_ids}
    if shareable:
        closed_licenses = [name for name in samples["license"].unique() if not is_shareable(name)]
        excluded_ids["not openly licensed"] = set(
            samples["image_id"][samples["license"].isin(closed_licenses)]
        )
    left_out = {}
    for reason, image_ids in excluded_ids.items():
        is_excluded = samples["image_id"].isin(image_ids)
        samples, left_out[reason] = samples[~is_excluded], int(is_excluded.sum())
    exemplars = _reassign_exemplars(release, samples)
    lacks_exemplar = ~_is_in(samples["record_id"], exemplars["record_id"]) & (
        not release.exemplars.empty
    )
    samples, left_out["left without an exemplar"] = (
        samples[~lacks_exemplar],
        int(lacks_exemplar.sum()),
    )
    left_out = {reason: count for reason, count in left_out.items() if count}
    if samples.empty:
        causes = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        hint = "State the sources' `license` and build again" if shareable else "Build again"
        raise InputError(f"No sample of release {release.id} is left: {causes}. {hint}.")
    return ExportContents(release, samples.reset_index(drop=True), exemplars, left_out)


def require_images(release: Release, image_ids: pd.Series) -> None:
    """Raise `InputError` if the store lacks the file of any of `image_ids`."""
    paths = map(release.get_image_path, image_ids.unique())
    if missing_count := sum(not path.exists() for path in paths):
        raise InputError(
            f"The store lacks {missing_count:,} images of release {release.id}; `gc` may have "
            "pruned it. Build that release again from its sources, or name another."
        )


def iter_instance_batches(
    release: Release, record_ids: pd.Series, columns: list[str]
) -> Iterator[pa.RecordBatch]:
    """Yield `columns` of the instances of `record_ids`, in batches of bounded size."""
    requested_ids = pa.array(record_ids.tolist(), pa.string())
    with pq.ParquetFile(release.directory / "instances.parquet", pre_buffer=False) as file:
        for batch in file.iter_batches(PARQUET_BATCH_SIZE, columns=["record_id", *columns]):
            yield batch.filter(pc.is_in(batch["record_id"], requested_ids))


def iter_samples_with_objects(
    release: Release, samples: pd.DataFrame
) -> Iterator[tuple[Row, ObjectArray]]:
    """Yield each row of `samples`, in order, with the geometry of its objects."""
    batch_indices = (samples["count"].fillna(0) + SAMPLE_OVERHEAD).cumsum() // OBJECT_BATCH_SIZE
    for _, part in samples.groupby(batch_indices):
        instances = _read_instances(release, part["record_id"], GEOMETRY_COLUMNS)
        row_indices = instances.groupby("record_id").indices
        geometry = instances[GEOMETRY_COLUMNS].to_numpy(float)
        del instances
        for sample in part.to_dict("records"):
            yield sample, geometry[np.asarray(row_indices.get(sample["record_id"], []), dtype=int)]


def _is_in(ids: pd.Series, values: pd.Series) -> NDArray[np.bool_]:
    """As `Series.isin`, which is slow on Arrow strings."""
    return np.asarray(pd.Index(values.unique()).get_indexer(pd.Index(ids)) >= 0)


def _read_instances(release: Release, record_ids: pd.Series, columns: list[str]) -> pd.DataFrame:
    batches = list(iter_instance_batches(release, record_ids, columns))
    if not batches:
        return pd.DataFrame(columns=["record_id", *columns])
    instances: pd.DataFrame = pa.Table.from_batches(batches).to_pandas()
    return instances


def _reassign_exemplars(release: Release, samples: pd.DataFrame) -> pd.DataFrame:
    """Choose new reference exemplars for the samples whose own lie on an excluded image."""
    exemplars = release.exemplars[_is_in(release.exemplars["record_id"], samples["record_id"])]
    orphan_ids = exemplars["record_id"][~_is_in(exemplars["image_id"], samples["image_id"])]
    if orphan_ids.empty:
        return exemplars
    same_taxon = samples[
        samples["taxon"].isin(samples["taxon"][samples["record_id"].isin(orphan_ids)])
    ]
    own_exemplars = exemplars[
        ~exemplars["borrowed"] & exemplars["record_id"].isin(same_taxon["record_id"])
    ]
    instances = _read_instances(release, orphan_ids, ["object_class", *GEOMETRY_COLUMNS])
    kept_exemplars = own_exemplars[~own_exemplars["record_id"].isin(orphan_ids)]
    reassigned = choose_exemplars(same_taxon, same_taxon[["record_id"]], instances, kept_exemplars)[
        "exemplars"
    ]
    # `choose_exemplars` treats every given box as annotated, so restore `derived`.
    derived = own_exemplars[["image_id", *BOX_COLUMNS, "derived"]].drop_duplicates(
        ["image_id", *BOX_COLUMNS]
    )
    reassigned = (
        reassigned[reassigned["record_id"].isin(orphan_ids)].drop(columns="derived").merge(derived)
    )
    combined = pd.concat([exemplars[~exemplars["record_id"].isin(orphan_ids)], reassigned])
    return combined.sort_values(["record_id", "exemplar"])
