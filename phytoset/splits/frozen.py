"""Keeping val and test exactly as they are in an earlier release."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import pandas as pd
from pydantic import BaseModel

from phytoset.errors import InputError
from phytoset.schema.rejections import build_rejections
from phytoset.splits.history import SplitByKey
from phytoset.splits.pins import resolve_pins
from phytoset.splits.units import find_overlapping_rows, label_blocks

FROZEN_REASON = "frozen-split"
# A sample is recognised after its file was renamed, and else after it was relabelled.
MATCH_KEYS = (["image_id", "organ", "taxon"], ["image_id", "record_id"])
SHARED_KEYS = {
    "scene": "is a copy of",
    "group_id": "is in the group of",
    "unit": "is in the unit of",
}


class FrozenSample(NamedTuple):
    split: Literal["val", "test"]
    image_id: str
    record_id: str
    organ: str | None
    taxon: str | None
    object_count: int | None


class FrozenSplit(BaseModel, frozen=True):
    """The val and test samples of the release that `splits.freeze` calls `name`."""

    name: str
    release_id: str
    protocol: str
    samples: list[FrozenSample]

    def to_frame(self) -> pd.DataFrame:
        table = pd.DataFrame(self.samples, columns=FrozenSample._fields)
        return table.astype(dict.fromkeys(FrozenSample._fields, "str") | {"object_count": "float"})


def match_frozen_samples(rows: pd.DataFrame, samples: pd.DataFrame) -> pd.Series:
    """Return the index in `samples` of each of `rows` that has one, under the index of `rows`."""
    matches: dict[int, int] = {}
    for keys in MATCH_KEYS:
        left, right = (
            _index_by_keys(table, keys)
            for table in (rows.drop(index=list(matches)), samples.drop(index=[*matches.values()]))
        )
        matches |= {left[key]: right[key] for key in left.keys() & right.keys()}
    return pd.Series(matches, dtype="int64").sort_index()


def apply_frozen_split(
    rows: pd.DataFrame,
    ties: pd.DataFrame,
    frozen: FrozenSplit,
    split_by_key: SplitByKey,
    pins: Mapping[str, str],
    has_fixed_species: bool,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `rows` with `split` and `block`, and rejections for those that would leak in train.

    Args:
        rows: Candidates with `scene` and `unit`.
        ties: Pairs of images that are copies or overlap.
        frozen: The samples of val and test. All other rows go to train.
        split_by_key: The previous split of each key.
        pins: The setting `splits.pin`, which must agree with the result.
        has_fixed_species: Whether to reject the species that val and test lack.
    """
    samples = frozen.to_frame()
    splits = match_frozen_samples(rows, samples).map(samples["split"]).astype("str")
    rows = rows.assign(split=splits.reindex(rows.index, fill_value="train"))
    rows["placed_by"] = f"val and test are frozen as in {frozen.name}"
    is_frozen = rows["split"] != "train"
    was_trained = rows["scene"].map(split_by_key).eq("train") & ~rows["published"]
    for file in rows.loc[is_frozen & was_trained, "file"].head(1):
        raise InputError(
            f"splits.freeze: {file} is held out in '{frozen.name}', but has been in train since. "
            "Freeze a later release. Or `phytoset build --fresh-split` discards all previous "
            "splits, after which older models may have been trained on test images."
        )
    details = _describe_leaks(rows, ties, is_frozen)
    if has_fixed_species and len(samples):
        is_new_species = ~is_frozen & ~rows["species"].isin(rows.loc[is_frozen, "species"].dropna())
        details = details.mask(is_new_species, "Its species is not in the frozen val or test.")
    rejections = build_rejections(rows[details.notna()], "splits", FROZEN_REASON, details)
    pinned = resolve_pins(rows.assign(block=rows.index), pins)[details.isna()]
    rows = rows[details.isna()]
    for file in rows.loc[pinned.notna() & (pinned != rows["split"]), "file"].head(1):
        raise InputError(
            f"splits.pin would move {file} into or out of val or test, which are frozen as in "
            f"'{frozen.name}'. Remove the pin or `splits.freeze`."
        )
    blocks = label_blocks(rows[list(SHARED_KEYS)], find_overlapping_rows(rows["scene"], ties))
    return rows.assign(block=blocks), rejections


def _describe_leaks(rows: pd.DataFrame, ties: pd.DataFrame, is_frozen: pd.Series) -> pd.Series:
    """Return for each other row what it shares with a frozen one, or null."""
    names = rows["file"] + " of " + rows["source"] + ", which is frozen in " + rows["split"] + "."
    names = names.where(is_frozen)
    details = pd.Series(index=rows.index, dtype="str")
    for key, relation in SHARED_KEYS.items():
        others = rows[key].map(names.groupby(rows[key]).first()).astype("str")
        details = details.fillna(f"It {relation} " + others)
    first, second = find_overlapping_rows(rows["scene"], ties).T
    neighbours = names.iloc[second].groupby(rows.index[first]).first()
    return details.fillna("It overlaps " + neighbours).mask(is_frozen)


def _index_by_keys(table: pd.DataFrame, keys: list[str]) -> dict[tuple[object, ...], int]:
    """Return each row's index by its `keys` and its position among the rows with equal keys."""
    values = table[keys].astype("str").fillna("")
    values["occurrence"] = values.groupby(keys).cumcount()
    return dict(zip(values.itertuples(index=False, name=None), table.index.tolist(), strict=True))
