"""Votes, reviews and the resulting labels."""

import pyarrow as pa

from phytoset.schema.types import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    LINEAGE_LAYOUT,
    TEXT,
    ColumnSpec,
    TableSpec,
)

LABEL_STATUSES = (
    "corrected",
    "trusted-source",
    "validated",
    "self-validated",
    "disputed",
    "unconfirmed",
)
POINT_LIST = pa.list_(pa.list_(FLOAT))
REVIEW_LAYOUT = "row reviewer round name? organ? add_points? remove_points? exclude? note?"

COLUMNS = {
    "taxon": ColumnSpec(
        TEXT, "The accepted name at the lowest known rank, or the category if there is no taxon."
    ),
    "voter": ColumnSpec(TEXT, "The source, user, model or reviewer that cast the vote."),
    "role": ColumnSpec(TEXT, "The type of voter.", choices=("source", "user", "model", "reviewer")),
    "is_author": ColumnSpec(BOOLEAN, "The voter is the author of the observation."),
    "is_model": ColumnSpec(BOOLEAN, "The voter is a model."),
    "weight": ColumnSpec(
        FLOAT, "Weight of the vote; null if the vote was superseded or ignored.", minimum=0
    ),
    "method": ColumnSpec(TEXT, "The vote aggregation method."),
    "confidence": ColumnSpec(
        FLOAT, "Summed vote weight of the label, or its probability.", minimum=0
    ),
    "agreement": ColumnSpec(
        FLOAT, "The label's fraction of the total vote weight.", minimum=0, maximum=1
    ),
    "valid": ColumnSpec(BOOLEAN, "The label meets the acceptance criteria of `method`."),
    "standing": ColumnSpec(TEXT, "The evidence for the label.", choices=LABEL_STATUSES),
    "row": ColumnSpec(INTEGER, "Row number in the corrections file.", minimum=1),
    "target_name": ColumnSpec(
        TEXT, "The class, taxon or organ that identifies the reviewed target."
    ),
    "reviewer": ColumnSpec(TEXT, "Name of the reviewer."),
    "round": ColumnSpec(INTEGER, "Number of the review round.", minimum=0),
    "add_points": ColumnSpec(
        POINT_LIST, "`[x, y]` in pixels of each object that the reviewer added."
    ),
    "remove_points": ColumnSpec(
        POINT_LIST, "`[x, y]` in pixels inside each object that the reviewer removed."
    ),
    "exclude": ColumnSpec(BOOLEAN, "The reviewer excluded the image."),
    "one_target": ColumnSpec(BOOLEAN, "The review applies to one target, not to the whole image."),
    "corrected": ColumnSpec(BOOLEAN, "A reviewer changed the record's points."),
    "note": ColumnSpec(TEXT, "The reviewer's comment."),
}

TABLES = {
    "votes": TableSpec(
        "a vote from a source's table, or a reviewer's vote with its `record_id`",
        "source file record_id? voter name is_author is_model score?",
    ),
    "reviews": TableSpec(
        "a row of the corrections file",
        f"source file target? target_name? image_id? {REVIEW_LAYOUT}",
    ),
    "corrections": TableSpec(
        "a review of a record", f"record_id source file one_target {REVIEW_LAYOUT}"
    ),
    "ballots": TableSpec(
        "a vote of any type, attached to the record of the kept copy",
        "record_id voter role name taxon is_author trusted score? weight?",
    ),
    "election": TableSpec(
        "the method that aggregated the users' votes, and the reason for choosing it",
        "method detail",
    ),
    "labels": TableSpec(
        "the aggregated label of a kept record",
        f"record_id! taxon {LINEAGE_LAYOUT} method confidence agreement valid standing",
    ),
    "review_queue": TableSpec(
        "a record that needs manual review",
        "record_id! source file target image_id reason detail taxon? round",
    ),
}
