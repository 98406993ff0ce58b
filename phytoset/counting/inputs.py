"""The inputs and outputs of every counting model. Coordinates are pixels of the upright image."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phytoset.release import Release
from phytoset.vocabulary import RANKS

Box = tuple[float, float, float, float]  # x0, y0, x1, y1
MAX_EXEMPLAR_COUNT = 3  # of a sample in a release: positive ones, and negative ones


class Exemplar(NamedTuple):
    """A box around one object."""

    image_path: Path
    box: Box


@dataclass(frozen=True)
class CountingInput:
    """An image to count. An exemplar may lie on another image."""

    record_id: str
    image_path: Path
    width: int
    height: int
    exemplars: list[Exemplar]
    category: str = ""
    points: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 2)))  # the labels
    include_one_shot: bool = True
    lineage: tuple[str, ...] = ()  # the known taxon names, from the kingdom down
    negative_exemplars: tuple[Exemplar, ...] = ()  # objects that must not be counted

    @property
    def exemplar_subsets(self) -> list[list[int]]:
        """The exemplar indices to count with: all, then with `include_one_shot` each alone."""
        indices = list(range(len(self.exemplars)))
        return [indices, *([index] for index in indices if self.include_one_shot)]


class CountInterval(NamedTuple):
    """A 90 % prediction interval, named as the columns that report it."""

    count_low: int
    count_high: int
    needs_review: bool


class CountPrediction(NamedTuple):
    """A count, with its objects' `[x, y]` and its interval if the model gives them."""

    value: float
    points: list[list[float]] | None = None
    interval: CountInterval | None = None


def format_category(*parts: object) -> str:
    """Return the name of the category with a taxon, an organ and a scale, which may be missing."""
    return " / ".join(part if isinstance(part, str) else "unknown" for part in parts)


def load_counting_inputs(release: Release, *splits: str) -> list[CountingInput]:
    """Return the samples of `splits`. An image's other targets supply negative exemplars."""
    release.require_complete()
    point_indices = release.instances.groupby("record_id").indices
    all_points = release.instances[["x", "y"]].to_numpy()
    exemplars = defaultdict(list)
    exemplar_rows = release.exemplars[release.exemplars["exemplar"] < MAX_EXEMPLAR_COUNT]
    columns = ["record_id", "image_id", "x0", "y0", "x1", "y1"]
    for record_id, image_id, x0, y0, x1, y1 in exemplar_rows[columns].to_numpy():
        exemplars[record_id].append(Exemplar(release.get_image_path(image_id), (x0, y0, x1, y1)))
    samples = release.samples[release.samples["split"].isin(splits)].to_dict("records")
    image_records = defaultdict(list)
    for sample in samples:
        image_records[sample["image_id"]].append(sample["record_id"])
    inputs = []
    for sample in samples:
        record_id, image_path = sample["record_id"], release.get_image_path(sample["image_id"])
        points = all_points[np.asarray(point_indices.get(record_id, []), dtype=int)]
        other_targets = [
            [box for path, box in exemplars[other_id] if path == image_path]
            for other_id in image_records[sample["image_id"]]
            if other_id != record_id
        ]
        negative_boxes = select_negative_boxes(points, other_targets)
        inputs.append(
            CountingInput(
                record_id,
                image_path,
                sample["width"],
                sample["height"],
                exemplars[record_id],
                format_category(sample["taxon"], sample["organ"], sample["scale"]),
                points,
                lineage=tuple(sample[rank] for rank in RANKS if isinstance(sample[rank], str)),
                negative_exemplars=tuple(Exemplar(image_path, box) for box in negative_boxes),
            )
        )
    return inputs


def select_negative_boxes(points: NDArray[np.float64], other_targets: list[list[Box]]) -> list[Box]:
    """Return up to MAX_EXEMPLAR_COUNT boxes, taken in turn from each of `other_targets`.

    A box that contains one of `points` is skipped: its object belongs to both targets, or one is
    a part of the other.
    """
    boxes_by_target = (
        [box for box in boxes if not ((points >= box[:2]) & (points <= box[2:])).all(axis=1).any()]
        for boxes in other_targets
    )
    interleaved = chain.from_iterable(zip_longest(*boxes_by_target))
    return list(filter(None, interleaved))[:MAX_EXEMPLAR_COUNT]


def subsample_evenly[T](items: list[T], max_count: int | None) -> list[T]:
    """Return at most `max_count` evenly spaced `items`, so that every source is represented."""
    if max_count is None or len(items) <= max_count:
        return items
    return [items[index * len(items) // max_count] for index in range(max_count)]
