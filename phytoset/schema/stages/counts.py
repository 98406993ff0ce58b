"""Predicted counts for unlabelled images."""

from phytoset.schema.types import BOOLEAN, FLOAT, ColumnSpec, TableSpec

COLUMNS = {
    "count_low": ColumnSpec(FLOAT, "The lower bound of the count's 90 % interval.", minimum=0),
    "count_high": ColumnSpec(FLOAT, "The upper bound of the count's 90 % interval.", minimum=0),
    "needs_review": ColumnSpec(BOOLEAN, "Whether the count may be wrong by more than half."),
}

TABLES = {
    "counts": TableSpec(
        "the current model's count for an image of an unlabelled source",
        "source! file! image_id? group_id? taxon? organ? predicted? points? model? weights_id? "
        "detail? count_low? count_high? needs_review?",
    ),
}
