"""Rejecting records with a reason."""

import pandas as pd


def build_rejections(
    records: pd.DataFrame, stage: str, reason: str, detail: pd.Series | str
) -> pd.DataFrame:
    """Return a row of the table `rejections` for each of `records`.

    Args:
        records: The rejected records.
        stage: The name of the rejecting stage.
        reason: The name of the rule.
        detail: One explanation for all records, or a Series with the index of `records`.
    """
    text = detail if isinstance(detail, str) else detail.reindex(records.index)
    return records[["source", "file", "record_id"]].assign(stage=stage, reason=reason, detail=text)


def exclude_records(records: pd.DataFrame, rejections: pd.DataFrame) -> pd.DataFrame:
    """Return the `records` whose `record_id` is not in `rejections`."""
    return records[~records["record_id"].isin(rejections["record_id"])]
