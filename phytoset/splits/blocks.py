"""Grouping rows into blocks, which share a split, and pinning the blocks that may not move."""

import numpy as np
import pandas as pd

from phytoset.splits.conflicts import reject_split_conflicts
from phytoset.splits.cut import cut_block
from phytoset.splits.history import (
    KEY_COLUMNS,
    SPLIT_ORDER,
    SplitByKey,
    get_min_split_by_group,
    get_row_splits,
    to_split_mapping,
)
from phytoset.splits.pins import resolve_pins
from phytoset.splits.problem import IntArray
from phytoset.splits.settings import SplitSettings
from phytoset.splits.units import find_overlapping_rows, label_blocks

MAX_BLOCK_FRACTION = 0.9  # of the images; a larger block leaves too few for val and test


def build_blocks(
    rows: pd.DataFrame,
    ties: pd.DataFrame,
    split_by_key: SplitByKey,
    settings: SplitSettings,
    is_new_protocol: bool,
    may_cut: bool,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `rows` with `block` and `pinned`, and rejections for those that would join two splits.

    Args:
        rows: Candidates with `KEY_COLUMNS`.
        ties: Pairs of images that are copies or overlap.
        split_by_key: The previous split of each key.
        settings: The project's `splits` section.
        is_new_protocol: Whether the previous splits were made under another protocol.
        may_cut: Whether a block that holds nearly all images may be cut into regions.
    """
    pairs = find_overlapping_rows(rows["scene"], ties)
    split_by_key = split_by_key | _move_relabelled_images(rows, split_by_key)
    previous_splits = get_row_splits(rows, split_by_key)
    rows = rows.assign(block=label_blocks(rows[KEY_COLUMNS], pairs), previous_split=previous_splits)
    # Moving towards train leaks nothing, so a pin or a new protocol may move a whole block there.
    new_splits = pin_splits = resolve_pins(rows, settings.pin)
    if is_new_protocol:
        block_splits = get_min_split_by_group(previous_splits, rows["block"])
        new_splits = new_splits.fillna(rows["block"].map(block_splits))
    moves = rows.assign(new_split=new_splits).melt("new_split", KEY_COLUMNS, value_name="key")
    split_by_key = split_by_key | dict(moves.dropna()[["key", "new_split"]].to_numpy())
    if may_cut:
        split_by_key |= _cut_largest_block(rows, pairs, split_by_key, settings)
    rows["placed_by"] = np.select(
        [pin_splits.notna(), rows["block"].isin(rows.loc[previous_splits.notna(), "block"])],
        ["a pin put it there", "it, or something tied to it, was there in an earlier split"],
        "the partition put it there, with all that is tied to it",
    )
    rejections = reject_split_conflicts(rows, pairs, split_by_key)
    rows = rows.drop(index=rejections.index)
    blocks = label_blocks(rows[KEY_COLUMNS], find_overlapping_rows(rows["scene"], ties))
    return rows.assign(block=blocks, pinned=get_row_splits(rows, split_by_key)), rejections


def _move_relabelled_images(rows: pd.DataFrame, split_by_key: SplitByKey) -> SplitByKey:
    """Move a relabelled image to its new unit's split, if that is nearer to train.

    Its group moves too, if all the group's previously assigned images do.
    """
    scene_splits, unit_splits = (rows[k].map(split_by_key).astype("str") for k in ("scene", "unit"))
    inferred_splits = rows["unit"].map(get_min_split_by_group(scene_splits, rows["unit"]))
    unit_splits = unit_splits.fillna(inferred_splits.astype("str"))
    unit_rank, scene_rank = (s.astype(SPLIT_ORDER).cat.codes for s in (unit_splits, scene_splits))
    moves = unit_splits.where(unit_rank < scene_rank)
    can_move = moves.notna() | scene_splits.isna()
    can_group_move = can_move.groupby(rows["group_id"].fillna("")).transform("all")
    groups = get_min_split_by_group(moves.where(can_group_move), rows["group_id"])
    return to_split_mapping(get_min_split_by_group(moves, rows["scene"])) | to_split_mapping(groups)


def _cut_largest_block(
    rows: pd.DataFrame, pairs: IntArray, split_by_key: SplitByKey, settings: SplitSettings
) -> SplitByKey:
    sizes = rows["block"].value_counts(sort=False)
    in_block = (rows["block"] == sizes.idxmax()).to_numpy()
    is_dominant = (
        len(sizes) < settings.ratios.active_split_count or in_block.mean() > MAX_BLOCK_FRACTION
    )
    if not is_dominant or get_row_splits(rows[in_block], split_by_key).notna().any():
        return {}
    position = np.cumsum(in_block) - 1
    fractions = settings.ratios.fractions
    quotas = {split: min(fractions[split] * len(rows), in_block.sum() / 3) for split in fractions}
    return cut_block(rows.loc[in_block, "unit"], position[pairs[in_block[pairs[:, 0]]]], quotas)
