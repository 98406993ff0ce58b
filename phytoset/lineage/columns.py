"""Column lineage. A column name has one meaning in all tables, so columns are matched by name."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from phytoset.schema import TABLES
from phytoset.vocabulary import RANKS

# The inputs of each computed column. They apply where no input table has the column itself.
COLUMN_DEPENDENCIES = {
    **dict.fromkeys(["accepted_name", "status", "rank", "taxon", *RANKS], ("name",)),
    **dict.fromkeys(["confidence", "agreement", "valid", "standing"], ("voter", "accepted_name")),
    **dict.fromkeys(["sharpness", "brightness", "contrast", "phash", "fault"], ("image_id",)),
    **dict.fromkeys(["predicted", "points", "probability", "predicted_taxon"], ("image_id",)),
    "cluster": ("image_id", "phash"),
    "unit": ("family", "genus", "species", "organ", "group_id"),
    "split": ("genus", "organ", "scale", "count", "group_id", "relation", "source_split"),
    "taxon_vector": RANKS,
    "budget": ("variant",),
}
# The first dependency of a metric is a prediction. Without it, the metric is of the other task.
METRIC_DEPENDENCIES = {
    **dict.fromkeys(["mae", "rmse", "r2", "relative_error"], ("predicted", "count")),
    **dict.fromkeys(["mae_sd", "rmse_sd"], ("predicted", "count", "draw")),
    **dict.fromkeys(["mae_low", "mae_high"], ("predicted", "count", "taxon", "organ")),
    **dict.fromkeys(["point_precision", "point_recall"], ("points", "count", "x", "y")),
    **dict.fromkeys(["threshold", "set_size"], ("probability",)),
    **dict.fromkeys(
        ["top_1", "macro_top_1", "top_k", "macro_top_k", "average_k", "macro_average_k"],
        ("probability", "predicted_taxon", "taxon"),
    ),
}
# These repeat the keys of other tables, which are the real origin.
IGNORED_TABLES = ("rejections", "assignments")


class ColumnOrigin(NamedTuple):
    asset: str
    table: str
    column: str


def get_column_lineage(
    table: str, inputs: Mapping[str, Iterable[str]]
) -> dict[str, list[ColumnOrigin]]:
    """Return the origins of each column of `table` that has any.

    Args:
        inputs: The names of the tables of each upstream asset.
    """
    candidates = [
        ColumnOrigin(asset, input_table, column)
        for asset, input_tables in inputs.items()
        for input_table in input_tables
        if input_table in TABLES and input_table not in IGNORED_TABLES
        for column in TABLES[input_table].columns
    ]
    input_columns = {origin.column for origin in candidates}
    dependencies = COLUMN_DEPENDENCIES | {
        metric: names for metric, names in METRIC_DEPENDENCIES.items() if names[0] in input_columns
    }
    lineage = {}
    for column in TABLES[table].columns:
        names = (column,) if column in input_columns else dependencies.get(column, ())
        if origins := [origin for origin in candidates if origin.column in names]:
            lineage[column] = origins
    return lineage
