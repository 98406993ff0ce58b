"""The previous splits of images, groups and units. Each may move towards train, never away."""

import pandas as pd

from phytoset.files import hash_values
from phytoset.splits.units import get_scene_ids
from phytoset.vocabulary import SPLITS

KEY_COLUMNS = ["scene", "unit", "group_id", "neighbor"]
SPLIT_ORDER = pd.CategoricalDtype(list(SPLITS), ordered=True)
HASHED_GROUP_PATTERN = "group:[0-9a-f]{16}"  # A real group id is `source/group`.
SplitByKey = dict[str, str]


def extend_assignments(previous: pd.DataFrame, rows: pd.DataFrame, protocol: str) -> pd.DataFrame:
    """Return the `previous` assignments with `rows` added. A new `protocol` drops old units."""
    previous = previous[(previous["protocol"] == protocol) | (previous["member_kind"] != "unit")]
    kinds = ["image_id", "record_id", "group_id", "unit"]
    members = rows.melt("split", kinds, var_name="member_kind", value_name="member")
    members = pd.concat([members.dropna(), previous]).astype({"split": SPLIT_ORDER})
    members = members.sort_values(["member", "split"], kind="stable").drop_duplicates("member")
    return members.astype({"split": "str", "member": "str"}).assign(protocol=protocol)


def hash_group_ids(assignments: pd.DataFrame) -> pd.DataFrame:
    """Return `assignments` with a hash in place of each group's id, which may name a location."""
    members = assignments["member"]
    is_group = (assignments["member_kind"] == "group_id") & ~members.str.fullmatch(
        HASHED_GROUP_PATTERN
    )
    return assignments.assign(member=members.mask(is_group, members[is_group].map(_hash_group_id)))


def restore_group_ids(assignments: pd.DataFrame, group_ids: pd.Series) -> pd.DataFrame:
    """Reverse `hash_group_ids` for the groups in `group_ids`."""
    ids_by_hash = {_hash_group_id(group_id): group_id for group_id in group_ids.dropna().unique()}
    members = assignments["member"]
    return assignments.assign(member=members.map(ids_by_hash).astype("str").fillna(members))


def _hash_group_id(group_id: str) -> str:
    return f"group:{hash_values(group_id)}"


def inherit_splits(assignments: pd.DataFrame, matches: pd.DataFrame) -> pd.DataFrame:
    """Return `assignments` with each copy in `matches` in the split of its absent `other_id`."""
    copies = matches.loc[matches["relation"] == "copy", ["image_id", "other_id"]]
    inherited = assignments.merge(copies, left_on="member", right_on="other_id")
    return pd.concat([assignments, inherited.assign(member=inherited["image_id"])[[*assignments]]])


def find_neighbors(rows: pd.DataFrame, ties: pd.DataFrame, split_by_key: SplitByKey) -> pd.Series:
    """Return each row's overlapping, assigned scene outside `rows` that is nearest to train.

    It is null if the row's other keys are already as near to train, since that leaks nothing.
    """
    overlaps = ties[ties["relation"] == "overlap"]
    first, second = (get_scene_ids(overlaps[end], ties) for end in ("image_id", "other_id"))
    scenes, neighbors = pd.concat([first, second]), pd.concat([second, first])
    pairs = pd.DataFrame({"scene": scenes.to_numpy(), "neighbor": neighbors.to_numpy()})
    pairs["split"] = pairs["neighbor"].map(split_by_key).astype(SPLIT_ORDER)
    pairs = pairs[~pairs["neighbor"].isin(rows["scene"])].dropna()
    nearest = pairs.sort_values(["split", "neighbor"]).drop_duplicates("scene").set_index("scene")
    neighbor = rows["scene"].map(nearest["neighbor"]).astype("str")
    own_split = get_row_splits(rows.assign(neighbor=None), split_by_key).astype(SPLIT_ORDER)
    return neighbor.mask(own_split <= neighbor.map(split_by_key).astype(SPLIT_ORDER))


def index_assignments(assignments: pd.DataFrame, ties: pd.DataFrame) -> SplitByKey:
    """Return the split of each key in `assignments`. Images are keyed by their scene id."""
    keys = get_scene_ids(assignments["member"], ties)
    return to_split_mapping(get_min_split_by_group(assignments["split"], keys))


def to_split_mapping(splits: pd.Series) -> SplitByKey:
    return {str(key): split for key, split in splits.dropna().items()}


def get_key_splits(rows: pd.DataFrame, split_by_key: SplitByKey) -> pd.Series:
    """Return the split of each of `KEY_COLUMNS`, concatenated, under the index of `rows`."""
    return pd.concat([rows[key].map(split_by_key).astype("str") for key in KEY_COLUMNS])


def get_row_splits(rows: pd.DataFrame, split_by_key: SplitByKey) -> pd.Series:
    """Return for each row the split nearest to train among its keys, or null."""
    splits = get_key_splits(rows, split_by_key)
    return get_min_split_by_group(splits, splits.index.to_series())


def get_min_split_by_group(splits: pd.Series, by: pd.Series) -> pd.Series:
    """Return for each value of `by` the one of its `splits` that is nearest to train."""
    return splits.astype(SPLIT_ORDER).groupby(by.to_numpy()).min().astype("str")
