"""Images that a reviewer excluded, and all their copies."""

import pandas as pd

from phytoset.schema.rejections import build_rejections

# The category of a record that exists only so that an excluded file's copies are found.
UNANNOTATED_CATEGORY = "excluded file with no labels"


def find_exclusions(
    records: pd.DataFrame,
    copies: pd.DataFrame,
    duplicates: pd.DataFrame,
    corrections: pd.DataFrame,
) -> pd.DataFrame:
    """Rejections for the excluded records, and for each of their copies."""
    records = assign_kept_records(records, copies, duplicates)
    excluded = _find_excluded_records(records, corrections)
    unannotated = records[records["category"] == UNANNOTATED_CATEGORY]
    rejections = [
        build_rejections(excluded, "review", "excluded", excluded["detail"]),
        build_rejections(unannotated, "review", "excluded", "It has no labels."),
    ]
    return pd.concat(rejections).drop_duplicates("record_id")


def assign_kept_records(
    records: pd.DataFrame, copies: pd.DataFrame, duplicates: pd.DataFrame
) -> pd.DataFrame:
    """`records` with their `cluster`, and the `kept_id` of the copy that represents each.

    A record that the quality rules rejected is not in `copies`. It is represented by the kept
    record of its cluster that has its organ, and also its name if the image has several targets.
    """
    records = records.merge(duplicates[["source", "file", "cluster"]], how="left").merge(
        copies[["record_id", "kept_id"]], how="left"
    )
    records["cluster"] = records["cluster"].fillna(records["image_id"])
    has_targets = records.groupby("cluster")["target"].transform("max") > 0
    subject = [records["cluster"], records["organ"], records["name"].where(has_targets)]
    substitutes = records.groupby(subject, dropna=False)["kept_id"].transform("first")
    return records.assign(
        kept_id=records["kept_id"].fillna(substitutes).fillna(records["record_id"])
    )


def _find_excluded_records(records: pd.DataFrame, corrections: pd.DataFrame) -> pd.DataFrame:
    """The last round's decision on any copy decides. Within a round, a copy's exclusion wins."""
    decisions = corrections.dropna(subset="exclude").astype({"exclude": bool, "one_target": bool})
    decisions = decisions.drop_duplicates(["record_id", "round"], keep="last")
    detail = "Excluded by " + decisions["reviewer"] + ". " + decisions["note"].fillna("")
    decisions = decisions.assign(detail=detail.str.strip())
    decisions = decisions.merge(records[["record_id", "cluster", "kept_id", "category"]])
    is_targeted = decisions["one_target"] & (decisions["category"] != UNANNOTATED_CATEGORY)
    columns = ["round", "exclude", "detail"]
    covered = pd.concat(
        [
            records.merge(decisions.loc[~is_targeted, ["cluster", *columns]]),
            records.merge(decisions.loc[is_targeted, ["kept_id", *columns]]),
        ],
        ignore_index=True,
    )
    latest = covered.sort_values(["round", "exclude"], kind="stable")
    latest = latest.drop_duplicates("record_id", keep="last")
    return latest[latest["exclude"]].sort_index()
