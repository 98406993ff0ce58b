"""Reference exemplars: a release's stored boxes, used for images that have none."""

import math
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import pandas as pd

from phytoset.counting.boxes import compute_box_side
from phytoset.counting.inputs import CountingInput, load_counting_inputs
from phytoset.errors import InputError
from phytoset.images import read_header
from phytoset.integrity import require_intact_images
from phytoset.release import Release
from phytoset.vocabulary import RANKS, SPLITS, normalise_organ

# Ratios of two images' sides: within the first they are equally near, past the second we warn.
SIZE_TOLERANCE_RATIO, SIZE_WARNING_RATIO = 1.1, 1.5
MAX_LISTED_CATEGORIES = 20


class Category(NamedTuple):
    """What is counted. A field that is None matches anything."""

    taxon: str | None = None
    organ: str | None = None
    scale: str | None = None


class ReferenceExemplarIndex:
    """The reference images of the one category of `release` that matches `category`."""

    def __init__(self, release: Release, category: Category) -> None:
        samples = _select_samples(release.samples.fillna({"scale": "unknown"}), category)
        self.category = Category(*samples.iloc[0][list(Category._fields)])
        exemplars = release.exemplars[release.exemplars["record_id"].isin(samples["record_id"])]
        # Prefer boxes that lie on the sample's own image, and then boxes that were drawn.
        penalties = exemplars.groupby("record_id")[["borrowed", "derived"]].any() @ [2, 1]
        record_ids = set(penalties.index[penalties == penalties.min()])
        inputs = load_counting_inputs(release, *SPLITS)
        self._references = [sample for sample in inputs if sample.record_id in record_ids]
        image_ids = {
            path.name
            for sample in self._references
            for path, _ in (*sample.exemplars, *sample.negative_exemplars)
        }
        require_intact_images(release, image_ids)
        self._references_by_size: dict[tuple[int, int], CountingInput] = {}

    def attach_exemplars(self, sample: CountingInput) -> CountingInput:
        """Return `sample` with the exemplars, category and lineage of a reference image."""
        size = sample.width, sample.height
        if size not in self._references_by_size:
            self._references_by_size[size] = self._choose_reference(size)
        reference = self._references_by_size[size]
        return replace(
            sample,
            exemplars=reference.exemplars,
            negative_exemplars=reference.negative_exemplars,
            category=reference.category,
            lineage=reference.lineage,
            include_one_shot=False,
        )

    def _choose_reference(self, size: tuple[int, int]) -> CountingInput:
        """Images of similar size are likeliest to share a camera. Take their median exemplars."""
        ratios = [_compute_size_ratio(size, (r.width, r.height)) for r in self._references]
        max_ratio = min(ratios) * SIZE_TOLERANCE_RATIO
        nearest = [
            r for r, ratio in zip(self._references, ratios, strict=True) if ratio <= max_ratio
        ]
        return sorted(nearest, key=compute_median_exemplar_side)[len(nearest) // 2]


def compute_median_exemplar_side(sample: CountingInput) -> float:
    """Return the median side of the exemplars of `sample`, in pixels of their own images."""
    return median(compute_box_side(exemplar.box) for exemplar in sample.exemplars)


def get_scale_warning(sample: CountingInput) -> str | None:
    """Return a warning if the image's size suggests another camera than that of its exemplars."""
    width, height, _ = read_header(sample.exemplars[0].image_path)
    if _compute_size_ratio((width, height), (sample.width, sample.height)) < SIZE_WARNING_RATIO:
        return None
    return (
        f"It is {sample.width}×{sample.height}, and its exemplars lie on an image of "
        f"{width}×{height}. Check that its objects are about "
        f"{compute_median_exemplar_side(sample):.0f} px across too, or draw boxes on it."
    )


def _compute_size_ratio(first_size: tuple[int, int], second_size: tuple[int, int]) -> float:
    smaller_area, larger_area = sorted(map(math.prod, (first_size, second_size)))
    return math.sqrt(larger_area / smaller_area)


def _select_samples(samples: pd.DataFrame, category: Category) -> pd.DataFrame:
    matches = samples
    if category.organ:
        matches = matches[matches["organ"] == normalise_organ(category.organ)]
    if category.scale:
        matches = matches[matches["scale"].map(_normalise_name) == _normalise_name(category.scale)]
    if category.taxon:
        names = matches[["taxon", *RANKS]].map(_normalise_name, na_action="ignore")
        is_match = names == _normalise_name(category.taxon)
        matches = matches[is_match["taxon"] if is_match["taxon"].any() else is_match.any(axis=1)]
    categories = (matches if len(matches) else samples)[list(Category._fields)].drop_duplicates()
    if len(matches) and len(categories) == 1:
        return matches
    choices = sorted(" / ".join(row) for row in categories.to_numpy())
    if (omitted_count := len(choices) - MAX_LISTED_CATEGORIES) > 0:
        choices[MAX_LISTED_CATEGORIES:] = [f"and {omitted_count} more"]
    requested = " / ".join(filter(None, category))
    raise InputError(
        f"The release has {'several categories' if len(matches) else 'no category'}"
        f"{requested and f' of {requested}'}. Name one of these by its taxon, organ or scale:\n  "
        + "\n  ".join(choices)
    )


def _normalise_name(name: object) -> str:
    """Ignore letter case, separators and the hybrid sign."""
    words = str(name).casefold().replace("×", " ").replace("_", " ").replace("-", " ").split()
    return " ".join(word for word in words if word != "x")
