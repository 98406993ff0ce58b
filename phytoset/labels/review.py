"""The review queue: the records that a person should check next."""

import pandas as pd

from phytoset.errors import InputError
from phytoset.labels.bindings import TARGET_CHANGES
from phytoset.labels.corrections import CHANGE_COLUMNS
from phytoset.labels.exclusions import assign_kept_records, find_exclusions
from phytoset.labels.targets import TargetsBySource, get_target_name
from phytoset.schema import Tables
from phytoset.schema.rejections import build_rejections, exclude_records
from phytoset.spreadsheets import encode_spreadsheet_csv


def queue_reviews(
    records: pd.DataFrame,
    labels: pd.DataFrame,
    copies: pd.DataFrame,
    duplicates: pd.DataFrame,
    label_rejections: pd.DataFrame,
    corrections: pd.DataFrame,
    required_rounds: int,
    path: str | None,
) -> Tables:
    """Return the `review_queue`, and `rejections` for excluded and insufficiently reviewed records.

    Args:
        records: All records.
        labels: The label of each kept record.
        copies: Each usable record's kept copy.
        duplicates: The cluster of each file that has copies.
        label_rejections: The records with no valid label, which are queued.
        corrections: The reviewers' rows, matched to records.
        required_rounds: A record with fewer rounds of review is queued.
        path: The corrections file's name in errors.
    """
    excluded = find_exclusions(records, copies, duplicates, corrections)
    _check_changes_reach_kept_records(
        exclude_records(records, excluded), copies, duplicates, corrections, path
    )
    labelled = exclude_records(
        records[records["record_id"].isin(labels["record_id"])], label_rejections
    )
    new_rejections = excluded[excluded["record_id"].isin(labelled["record_id"])]
    labelled = exclude_records(labelled, excluded)
    label_rejections = exclude_records(label_rejections, excluded)
    # A review of any copy is a review of the kept copy.
    rounds = corrections.merge(copies[["record_id", "kept_id"]]).groupby("kept_id")["round"]
    round_counts = labelled["record_id"].map(rounds.nunique()).astype(float).fillna(0).astype(int)
    # `read_corrections` detects an overwritten `proposed` by the label that `detail` quotes.
    taxa = labelled["record_id"].map(labels.set_index("record_id")["taxon"]).astype("str")
    progress = round_counts.astype("str") + f" of {required_rounds} review rounds."
    detail = "'" + taxa + "' is proposed. It has had " + progress
    is_pending = (round_counts < required_rounds) & ~labelled["published"]
    pending = build_rejections(labelled[is_pending], "review", "awaiting-review", detail)
    queue = (
        pd.concat([label_rejections, pending])
        .merge(records[["record_id", "target", "image_id"]])
        .merge(labels[["record_id", "taxon"]], how="left")
    )
    queue["round"] = queue["record_id"].map(rounds.max()).astype(float).fillna(0) + 1
    return {
        "review_queue": queue.sort_values(["source", "file", "target"]),
        "rejections": pd.concat([new_rejections, pending]),
    }


def encode_review_csv(queue: pd.DataFrame, targets: TargetsBySource) -> bytes:
    """`queue` as a CSV for a spreadsheet. Filled in, it is a corrections file.

    It names a target only if its source has several, and never by its index in `targets`.
    """
    target_names = {
        (source, index): get_target_name(index, identities) if len(identities) > 1 else None
        for source, identities in targets.items()
        for index in range(len(identities))
    }
    names = [target_names[key] for key in zip(queue["source"], queue["target"], strict=True)]
    table = queue.rename(columns={"taxon": "proposed"}).assign(target=pd.array(names, dtype="str"))
    context = ["source", "file", "target", "reason", "detail", "proposed"]
    return encode_spreadsheet_csv(
        table.reindex(columns=[*context, *CHANGE_COLUMNS, "reviewer", "round", "note", "image_id"])
    )


def _check_changes_reach_kept_records(
    records: pd.DataFrame,
    copies: pd.DataFrame,
    duplicates: pd.DataFrame,
    corrections: pd.DataFrame,
    path: str | None,
) -> None:
    """Reject a change to a rejected copy that does not apply to the kept copy.

    Points are in the frame of one file. Taxa and organs are pooled among usable copies only.
    """
    changes = corrections.dropna(subset=list(TARGET_CHANGES), how="all")
    if changes.empty:
        return
    records = assign_kept_records(records, copies, duplicates).set_index("record_id")
    changes = changes.join(records["kept_id"], on="record_id", how="inner")
    is_kept = changes["record_id"] == changes["kept_id"]
    # `corrections` repeats a row for each record that received its points.
    has_reached_kept = is_kept.groupby([changes["row"], changes["kept_id"]]).transform("any")
    has_points = changes[["add_points", "remove_points"]].notna().any(axis=1)
    has_label = changes[["name", "organ"]].notna().any(axis=1)
    is_unusable = ~changes["record_id"].isin(copies["record_id"])
    is_lost = (has_points & ~has_reached_kept) | (has_label & is_unusable & ~is_kept)
    lost = changes[is_lost]
    for change in lost.head(1).to_dict("records"):
        original = records.loc[change["kept_id"]]
        raise InputError(
            f"{path}, row {change['row']}: {change['file']} of '{change['source']}' is a copy of "
            f"{original['file']} of '{original['source']}', which is kept, so this change would be "
            "lost. Make the row name the kept file, with any points in that file's pixels."
        )
