"""Splitting a table of units, with no project."""

from pathlib import Path

import numpy as np
import pandas as pd

from phytoset.errors import InputError
from phytoset.splits.milp import PartitionSolution
from phytoset.splits.partition import assign_folds, partition_rows
from phytoset.splits.pins import resolve_pins
from phytoset.splits.settings import SplitSettings
from phytoset.splits.units import build_unit_names
from phytoset.tabular import parse_numbers, read_table, require_values
from phytoset.vocabulary import normalise_organ

UNIT_COLUMNS = ["species", "organ", "scale", "images", "points"]
MAX_COUNT = 1e12


def read_units(path: Path, by: str) -> pd.DataFrame:
    """Return `UNIT_COLUMNS` of the table at `path`, and `family` if that is the unit `by`."""
    required = ["species", "organ", "images", "points", *(["family"] if by == "family" else [])]
    units = read_table(path, required, ["scale"])
    require_values(path, units, required)
    for name in ("images", "points"):
        values = parse_numbers(path, units[name])
        has_separator = units[name].str.fullmatch(r"\d+\.\d{3}")
        is_invalid = (values < 0) | (values % 1 != 0) | (values > MAX_COUNT) | has_separator
        if len(invalid := units[name][is_invalid]):
            raise InputError(
                f"{path}, row {invalid.index[0]}: {name} '{invalid.iloc[0]}' is not a count. "
                "Write a whole number with no thousands separator."
            )
        units[name] = values.astype(np.int64)
    if len(
        abbreviated := units["species"][units["species"].str.match(r"[A-Za-z]{1,2}\.|[A-WYZ] ")]
    ):
        raise InputError(
            f"{path}, row {abbreviated.index[0]}: the genus of '{abbreviated.iloc[0]}' is "
            "abbreviated, so it cannot be grouped with its genus. Write the full name."
        )
    return units[[*UNIT_COLUMNS, *required[4:]]]


def split_units(
    units: pd.DataFrame, settings: SplitSettings
) -> tuple[pd.DataFrame, PartitionSolution]:
    """Return `units` with `split` added, and the solver's result.

    Args:
        units: Has `species, organ, scale, images, points`. Other columns are kept.
        settings: The unit, ratios, weights and pins. With `folds`, a column `fold` is added too.
    """
    words = units["species"].str.lower().str.replace(r"[_×]|\bx\b", " ", regex=True).str.split()
    scale = units["scale"].astype("str").str.lower().str.replace(r"[ _]", "-", regex=True)
    rows = units.assign(
        genus=words.map(lambda name: " ".join(name[:1])),
        species=words.map(lambda name: " ".join(name[:2])),
        organ=units["organ"].map(normalise_organ),
        scale=scale.mask(scale == "unknown"),
    )
    rows["block"] = rows["unit"] = build_unit_names(rows, settings.unit).str.lower()
    rows["pinned"] = resolve_pins(rows, settings.pin)
    split, solution = partition_rows(rows, settings.ratios.fractions, settings.weights)
    folds = {"fold": assign_folds(rows, settings.folds, settings.weights)} if settings.folds else {}
    return units.assign(split=split, **folds), solution
