"""The setting `splits.pin`, by which the user fixes a split."""

from collections.abc import Mapping

import pandas as pd

from phytoset.errors import InputError, suggest_choice
from phytoset.vocabulary import RANKS, SPLITS

PIN_COLUMNS = ["unit", "source", "group_id", "taxon", *RANKS]


def resolve_pins(rows: pd.DataFrame, pins: Mapping[str, str]) -> pd.Series:
    """Return the split that `pins` give each row's block, or null.

    A key of `pins` is a unit, source, group or taxon. Raises `InputError` if it matches nothing,
    conflicts with another, or would move a block away from train.
    """
    names = (
        rows.filter(PIN_COLUMNS if pins else [])
        .astype("str")
        .map(_normalise_name, na_action="ignore")
    )
    pin_by_block: dict[int, tuple[str, str]] = {}
    for name, split in pins.items():
        is_match = names.eq(_normalise_name(name)).any(axis=1)
        if not is_match.any():
            unit_names = {str(unit) for unit in rows["unit"]}
            raise InputError(
                f"splits.pin: no unit, source, group or taxon is named '{name}'. "
                f"{suggest_choice(name, unit_names)}"
            )
        for block in rows.loc[is_match, "block"].unique():
            other_name, other_split = pin_by_block.setdefault(block, (name, split))
            if other_split != split:
                raise InputError(
                    f"splits.pin: '{other_name}' ({other_split}) and '{name}' ({split}) share "
                    "a unit, a group or an image, so they must share a split. Remove one pin."
                )
        if "previous_split" in rows:
            _check_previous_splits(
                rows[rows["block"].isin(rows.loc[is_match, "block"])], name, split
            )
    return (
        rows["block"]
        .map({block: split for block, (_, split) in pin_by_block.items()})
        .astype("str")
    )


def _check_previous_splits(rows: pd.DataFrame, name: str, split: str) -> None:
    for previous in SPLITS[: SPLITS.index(split)]:
        if (rows["previous_split"] == previous).any():
            raise InputError(
                f"splits.pin: '{name}' cannot move to {split}, as it has been in {previous}. "
                "Remove the pin. Or `phytoset build --fresh-split` discards all previous splits, "
                "after which older models may have been trained on test images."
            )


def _normalise_name(name: str) -> str:
    return "".join(name.casefold().replace("_", " ").split())
