"""The `splits` stage: choosing a protocol, and assigning a project's candidates under it."""

from typing import Any, NamedTuple

import pandas as pd

from phytoset.schema import Tables, create_frame
from phytoset.splits import history
from phytoset.splits.blocks import build_blocks
from phytoset.splits.by_species import sample_genera, split_by_species
from phytoset.splits.frozen import FrozenSplit, apply_frozen_split
from phytoset.splits.partition import assign_folds, partition_rows
from phytoset.splits.settings import SplitSettings
from phytoset.splits.units import build_unit_names, get_scene_ids

SAME_SPECIES_PROTOCOL = "same species, held-out groups"
WITHIN_SPECIES_PROTOCOL = "every species, held-out observations"
PUBLISHED_PROTOCOL = "published split"


class SplitPlan(NamedTuple):
    """The outcome of one protocol. `result` holds columns of the table `partition`."""

    protocol: str
    rows: pd.DataFrame
    rejections: pd.DataFrame
    result: dict[str, Any]


def assign_splits(
    candidates: pd.DataFrame,
    ties: pd.DataFrame,
    previous_assignments: pd.DataFrame,
    settings: SplitSettings,
    task: str = "counting",
    matches: pd.DataFrame | None = None,
    frozen: FrozenSplit | None = None,
) -> Tables:
    """Return the tables `splits`, `assignments`, `partition` and `rejections`.

    Units, groups, copies and overlapping images share a split, and keep their previous one.

    Args:
        candidates: The records to assign.
        ties: Pairs of images that are copies or overlap.
        previous_assignments: The splits of all earlier releases' images, groups and units.
        settings: The project's `splits` section.
        task: `counting` or `classification`.
        matches: Ties from candidates to previously assigned images that no source holds any more.
        frozen: The samples of val and test, if they are fixed. Nothing is then solved.
    """
    previous = previous_assignments if settings.keep_earlier else create_frame("assignments")
    previous = history.restore_group_ids(previous, candidates["group_id"])
    if matches is not None and len(matches):
        previous = history.inherit_splits(previous, matches)
        ties = pd.concat([ties, matches[matches["relation"] == "overlap"]], ignore_index=True)
    rows = candidates.assign(
        scene=get_scene_ids(candidates["image_id"], ties),
        unit=build_unit_names(candidates, settings.unit),
        split=candidates["source_split"],
        placed_by="its source publishes it there",
        images=1,
        points=candidates["count"].fillna(0),
    )
    published, rows = rows[rows["published"]], rows[~rows["published"]].reset_index(drop=True)
    if frozen and len(rows):
        plan = _create_frozen_plan(rows, published, ties, previous, settings, frozen)
    else:
        plan = _choose_plan(rows, published, ties, previous, settings, task)
    assigned = plan.rows
    if settings.folds and len(assigned):
        assigned = assigned.assign(fold=assign_folds(assigned, settings.folds, settings.weights))
    result = {"shortfalls": [], **plan.result, "protocol": plan.protocol}
    if len(published) and len(rows):
        result |= {"protocol": f"{plan.protocol}, beside a {PUBLISHED_PROTOCOL}", "shortfalls": []}
    members = pd.concat([assigned, published.assign(unit=None)])
    return {
        "splits": pd.concat([assigned, published]),
        "assignments": history.extend_assignments(previous, members, plan.protocol),
        "partition": create_frame("partition", [result]),
        "rejections": plan.rejections,
    }


def _create_frozen_plan(
    rows: pd.DataFrame,
    published: pd.DataFrame,
    ties: pd.DataFrame,
    previous: pd.DataFrame,
    settings: SplitSettings,
    frozen: FrozenSplit,
) -> SplitPlan:
    protocol = frozen.protocol.removesuffix(f", beside a {PUBLISHED_PROTOCOL}")
    if protocol == PUBLISHED_PROTOCOL:
        protocol = f"unseen {settings.unit}"
    # Published rows keep their split, but no other row may leak into theirs.
    rows = pd.concat([rows, published[published["split"] != "train"]], ignore_index=True)
    if protocol.startswith("unseen"):
        rows["unit"] = build_unit_names(rows, protocol.removeprefix("unseen "))
    else:
        rows["unit"] = rows["group_id"].fillna(rows["scene"])
    split_by_key = history.index_assignments(previous, ties)
    has_fixed_species = protocol == WITHIN_SPECIES_PROTOCOL
    rows, rejections = apply_frozen_split(
        rows, ties, frozen, split_by_key, settings.pin, has_fixed_species
    )
    rejections = rejections[~rejections["record_id"].isin(published["record_id"])]
    return SplitPlan(protocol, rows[~rows["published"]], rejections, {})


def _choose_plan(
    rows: pd.DataFrame,
    published: pd.DataFrame,
    ties: pd.DataFrame,
    previous: pd.DataFrame,
    settings: SplitSettings,
    task: str,
) -> SplitPlan:
    def create_plan(protocol: str) -> SplitPlan:
        assignments = history.extend_assignments(previous, published, protocol)
        split_by_key = history.index_assignments(assignments, ties)
        is_new_protocol = bool((previous["protocol"] != protocol).any())
        return _apply_protocol(protocol, rows, ties, split_by_key, settings, is_new_protocol)

    def count_splits(plan: SplitPlan) -> int:
        return len({*plan.rows["split"], *published["split"]})

    if rows.empty:
        return SplitPlan(PUBLISHED_PROTOCOL, rows, create_frame("rejections"), {})
    if task == "classification":
        return create_plan(WITHIN_SPECIES_PROTOCOL)
    unseen, split_count = create_plan(f"unseen {settings.unit}"), settings.ratios.active_split_count
    was_unseen = previous["protocol"].str.startswith("unseen") & (previous["split"] != "train")
    # A project that has held out taxa never falls back, because its scores would silently rise.
    if count_splits(unseen) >= split_count or was_unseen.any():
        return unseen
    plan = max(unseen, create_plan(SAME_SPECIES_PROTOCOL), key=count_splits)
    if plan is not unseen and unseen.rows["block"].nunique() >= split_count:
        plan.result["shortfalls"].append(f"{unseen.protocol} needs `build --fresh-split`")
    return plan


def _apply_protocol(
    protocol: str,
    rows: pd.DataFrame,
    ties: pd.DataFrame,
    split_by_key: history.SplitByKey,
    settings: SplitSettings,
    is_new_protocol: bool,
) -> SplitPlan:
    if protocol in (SAME_SPECIES_PROTOCOL, WITHIN_SPECIES_PROTOCOL):
        rows = rows.assign(unit=rows["group_id"].fillna(rows["scene"]))
        # A rewritten file has a new image id, and no taxon determines its split here.
        record_splits = rows["record_id"].map(split_by_key).astype("str")
        scene_splits = history.get_min_split_by_group(record_splits, rows["scene"])
        split_by_key = history.to_split_mapping(scene_splits) | split_by_key
    if protocol == WITHIN_SPECIES_PROTOCOL:
        rows, unsampled = sample_genera(rows, split_by_key, settings.genus_share, settings.seed)
    rows = rows.assign(neighbor=history.find_neighbors(rows, ties, split_by_key))
    may_cut = protocol == SAME_SPECIES_PROTOCOL
    rows, conflicts = build_blocks(rows, ties, split_by_key, settings, is_new_protocol, may_cut)
    if protocol == WITHIN_SPECIES_PROTOCOL:
        rows, excluded = split_by_species(rows, settings.ratios.fractions, settings.seed)
        return SplitPlan(protocol, rows, pd.concat([unsampled, conflicts, excluded]), {})
    if rows.empty:
        return SplitPlan(protocol, rows, conflicts, {"shortfalls": []})
    split, solution = partition_rows(rows, settings.ratios.fractions, settings.weights)
    result = {name: getattr(solution, name) for name in ("objective", "bound", "gap", "optimal")}
    result["shortfalls"] = [constraint.shortfall for constraint in solution.unmet]
    return SplitPlan(protocol, rows.assign(split=split), conflicts, result)
