"""The classification protocol of Pl@ntNet-300K: every species is in every split."""

import math
from collections import Counter
from collections.abc import Mapping

import pandas as pd

from phytoset.files import hash_values
from phytoset.schema.rejections import build_rejections
from phytoset.splits.history import SplitByKey

MIN_IMAGES_PER_SPECIES = 5


def sample_genera(
    rows: pd.DataFrame, split_by_key: SplitByKey, fraction: float, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of a `fraction` of the genera, and rejections for the rest.

    Genera with an image in `split_by_key` are sampled first, and `seed` orders the others.
    """
    genera = rows.loc[rows["species"].notna(), "genus"].dropna()
    previous = set(genera[rows["scene"].map(split_by_key).notna()])
    order = sorted(set(genera), key=lambda genus: (genus not in previous, hash_values(seed, genus)))
    is_unsampled = rows["genus"].isin(order[math.ceil(round(fraction * len(order), 9)) :])
    detail = f"Its genus is not among the {fraction * 100:g} % that `splits.genus_share` takes."
    rejections = build_rejections(rows[is_unsampled], "splits", "genus-not-sampled", detail)
    return rows[~is_unsampled].reset_index(drop=True), rejections


def split_by_species(
    rows: pd.DataFrame, fractions: Mapping[str, float], seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `rows` with `split`, and rejections for the species that cannot fill every split.

    `fractions` holds each split's target fraction of a species, and `seed` orders its blocks.
    """
    fractions = {split: fraction for split, fraction in fractions.items() if fraction}
    split_by_block = dict(rows[["block", "pinned"]].dropna().to_numpy())
    # Sorting by hash is a shuffle that is the same on every platform.
    shuffled = rows[["species", "block"]].assign(
        key=[hash_values(seed, i) for i in rows["image_id"]]
    )
    for _, blocks in shuffled.sort_values("key").groupby("species")["block"]:
        sizes, totals = (
            Counter(blocks),
            Counter(split_by_block[b] for b in blocks if b in split_by_block),
        )
        unassigned = sorted(
            (block for block in sizes if block not in split_by_block), key=lambda b: -sizes[b]
        )
        for remaining_count, block in zip(range(len(unassigned), 0, -1), unassigned, strict=True):
            empty = [split for split in fractions if not totals[split]]
            choices = empty if len(empty) >= remaining_count else fractions
            split_by_block[block] = max(
                choices, key=lambda s: fractions[s] * len(blocks) - totals[s]
            )
            totals[split_by_block[block]] += sizes[block]
    rows = rows.assign(split=rows["block"].map(split_by_block).astype("str"))
    by_species = rows.groupby("species")["split"]
    rules = {
        "not-a-species": (rows["species"].isna(), "Its label is above the rank of species."),
        "rare-species": (
            by_species.transform("size") < MIN_IMAGES_PER_SPECIES,
            f"Its species has fewer than {MIN_IMAGES_PER_SPECIES} images.",
        ),
        "too-few-observations": (
            by_species.transform("nunique") < len(fractions),
            "Its species cannot be in every split while each observation stays whole.",
        ),
    }
    tables = (
        build_rejections(rows[mask], "splits", name, detail)
        for name, (mask, detail) in rules.items()
    )
    rejections = pd.concat(tables).drop_duplicates("record_id")
    return rows.drop(index=rejections.index), rejections
