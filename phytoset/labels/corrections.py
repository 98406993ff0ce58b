"""Reviewers' corrections: reading the file, and applying it to the records."""

import json
import re
from pathlib import Path

import pandas as pd

from phytoset.errors import InputError, suggest_choice
from phytoset.files import hash_values
from phytoset.labels.bindings import Review
from phytoset.labels.exclusions import UNANNOTATED_CATEGORY
from phytoset.labels.points import PointBaselines, apply_point_edits
from phytoset.labels.targets import is_number
from phytoset.schema import create_frame
from phytoset.spreadsheets import unescape_formulas
from phytoset.store.stages import StageResults
from phytoset.tabular import (
    MISSING_MARKERS,
    mask_missing,
    parse_booleans,
    parse_numbers,
    read_all_columns,
    require_values,
)
from phytoset.vocabulary import normalise_organ

CHANGE_COLUMNS = ["taxon", "organ", "add_points", "remove_points", "exclude"]
# The `detail` of a row that is queued for another reason begins with the label that was proposed.
PROPOSED_LABEL_PATTERN = r"^'+(.*?)'+ is "
CERTAIN_LABEL_REASONS = ["awaiting-review", "unresolved-name"]
UNCERTAIN_LABEL_REASONS = ["disputed-label", "too-few-votes"]
REQUIRED_COLUMNS = ["source", "file", "reviewer"]
KNOWN_COLUMNS = [
    *(*REQUIRED_COLUMNS, "target", "image_id", *CHANGE_COLUMNS, "round", "note"),
    *("reason", "detail", "proposed"),
]
# Remarks, and the index that pandas and R write as an unnamed first column.
IGNORED_COLUMN_PATTERN = r"(note|comment|remark).*|date|time|timestamp|column_1|unnamed_\d+"
BASELINES_FILE = "correction_baselines.json"


def read_corrections(path: Path | None, organs: list[str]) -> pd.DataFrame:
    """The reviewed rows of the file at `path`, sorted by round. A row with no change approves.

    `organs` lists the valid values of the column `organ`.
    """
    if path is None:
        return create_frame("reviews")
    cells = read_all_columns(path, REQUIRED_COLUMNS)
    table = mask_missing(cells, REQUIRED_COLUMNS)
    _check_unknown_columns(path, table)
    table = table.reindex(columns=KNOWN_COLUMNS).astype("str")
    # `NA` may be a reviewer's initials, but R also writes it in every cell of an unreviewed row.
    has_markers = (
        cells.reindex(table.index, columns=CHANGE_COLUMNS).isin(MISSING_MARKERS).any(axis=1)
    )
    is_unreviewed = has_markers & table[CHANGE_COLUMNS].isna().all(axis=1)
    table = table[~(is_unreviewed & table["reviewer"].isin(MISSING_MARKERS))]
    table["is_overwritten"] = _is_proposal_overwritten(table)
    has_review = table[["reviewer", *CHANGE_COLUMNS]].notna().any(axis=1)
    table = table[has_review | table["is_overwritten"]]
    if table.empty:
        return create_frame("reviews")
    require_values(path, table, REQUIRED_COLUMNS)
    table["organ"] = table["organ"].map(normalise_organ, na_action="ignore").astype("str")
    for row, organ in table["organ"].dropna().items():
        if organ not in organs:
            raise InputError(
                f"{path}, row {row}: unknown organ '{organ}'. {suggest_choice(organ, organs)}"
            )
    is_index = table["target"].fillna("").map(is_number).astype(bool)
    # An approval of an uncertain label is a vote for it.
    is_vote = table["is_overwritten"] | table["reason"].isin(UNCERTAIN_LABEL_REASONS)
    is_excluded = parse_booleans(path, table["exclude"]).astype("boolean")
    reviews = table.assign(
        row=table.index,
        file=unescape_formulas(table["file"]).str.replace("\\", "/"),
        image_id=table["image_id"].str.lower(),
        name=table["taxon"].fillna(unescape_formulas(table["proposed"]).where(is_vote)),
        target=_parse_integers(path, table["target"].where(is_index)),
        target_name=unescape_formulas(table["target"].mask(is_index)),
        round=_parse_integers(path, table["round"]).fillna(1),
        exclude=is_excluded.mask(table["exclude"].isna()),
        add_points=_parse_points(path, table["add_points"]),
        remove_points=_parse_points(path, table["remove_points"]),
    )
    return reviews.sort_values("round", kind="stable")


def apply_corrections(
    reviews: list[Review],
    baselines: PointBaselines,
    path: str | None,
    tables: dict[str, pd.DataFrame],
) -> StageResults:
    """The sources' `tables` with the reviewers' points, and their taxa as votes.

    `reviews` come from `bind_reviews`, and `baselines` from the previous build's `BASELINES_FILE`.
    Organs and exclusions are applied from `corrections` once the image's copies are known.
    """
    records = _add_excluded_images(tables["records"], tables["files"], reviews)
    corrections, instances = join_records(reviews, records), tables["instances"]
    edited, baselines = apply_point_edits(corrections, records, instances, baselines, path)
    with_points = corrections.dropna(subset=["add_points", "remove_points"], how="all")
    is_edited = records["record_id"].isin(with_points["record_id"])
    counts = records["record_id"].map(edited["instances"]["record_id"].value_counts()).fillna(0)
    unedited_instances = instances[~instances["record_id"].isin(with_points["record_id"])]
    # The order of the instances is part of the release id.
    record_order = {key: n for n, key in enumerate(with_points["record_id"].unique())}
    edited_instances = edited["instances"].sort_values(
        "record_id", key=lambda record_ids: record_ids.map(record_order), kind="stable"
    )
    votes = corrections.dropna(subset="name").assign(is_author=False, is_model=False)
    return {
        **tables,
        "records": records.assign(
            count=records["count"].mask(is_edited, counts), corrected=is_edited
        ),
        "instances": pd.concat([unedited_instances, edited_instances]),
        "votes": pd.concat([tables["votes"], votes.rename(columns={"reviewer": "voter"})]),
        "repairs": pd.concat([tables["repairs"], edited["repairs"]]),
        "corrections": pd.concat([corrections, edited["corrections"]]),
        BASELINES_FILE: json.dumps(baselines).encode(),
    }


def join_records(reviews: list[Review], records: pd.DataFrame) -> pd.DataFrame:
    """A row for each bound review and record. A review with no `target` covers all of a file's."""
    table = create_frame("reviews", reviews).assign(
        one_target=[row["one_target"] for row in reviews]
    )
    columns = {"target": "record_target", "name": "record_name", "organ": "record_organ"}
    table = table.merge(records[["source", "file", "record_id", *columns]].rename(columns=columns))
    return table[table["target"].isna() | (table["target"] == table["record_target"])]


def _add_excluded_images(
    records: pd.DataFrame, files: pd.DataFrame, reviews: list[Review]
) -> pd.DataFrame:
    """Adds a record for each excluded image that has none, so that its copies are searched for."""
    excluded = create_frame("reviews", (review for review in reviews if review["exclude"]))
    if excluded.empty:
        return records
    images = files.dropna(subset=["sha256", "width"]).merge(
        excluded[["source", "file"]].drop_duplicates()
    )
    images = images.merge(records[["source", "file", "record_id"]], how="left")
    licenses = records.drop_duplicates("source")[["source", "license"]]
    rows = [
        image
        | {"record_id": hash_values(image["source"], image["file"]), "image_id": image["sha256"]}
        | {"target": 0, "category": UNANNOTATED_CATEGORY, "trusted": True, "published": False}
        for image in images[images["record_id"].isna()].merge(licenses).to_dict("records")
    ]
    if not rows:
        return records
    return pd.concat([records, create_frame("records", rows)], ignore_index=True)


def _is_proposal_overwritten(table: pd.DataFrame) -> pd.Series:
    """Whether the reviewer typed another taxon over `proposed`, rather than under `taxon`."""
    original = table["detail"].str.extract(PROPOSED_LABEL_PATTERN, expand=False)
    proposed = table["proposed"].str.strip("'")
    is_different = original.notna() & proposed.notna() & (original != proposed)
    return is_different & table["reason"].isin(CERTAIN_LABEL_REASONS)


def _check_unknown_columns(path: Path, table: pd.DataFrame) -> None:
    """Reject a value under an unknown header, since it may be a change."""
    for column in table.columns:
        if column not in KNOWN_COLUMNS and not re.fullmatch(IGNORED_COLUMN_PATTERN, column):
            for row, value in table[column].dropna().head(1).items():
                raise InputError(
                    f"{path}, row {row}: '{value}' is in the unknown column '{column}', and would "
                    "be ignored. "
                    f"{suggest_choice(column, [*CHANGE_COLUMNS, 'target', 'round', 'image_id'])} "
                    f"If the column only holds remarks, rename it to note_{column}."
                )


def _parse_points(path: Path, column: pd.Series) -> pd.Series:
    """Lists of `[x, y]` from text such as `120 48.5; 300 77`."""
    points = {}
    for row, text in column.dropna().items():
        matches = [
            re.fullmatch(r"\s*(\d+\.?\d*)[\s,]+(\d+\.?\d*)\s*", pair)
            for pair in text.strip(";").split(";")
        ]
        if not all(matches):
            raise InputError(f"{path}, row {row}: write {column.name} as `x y; x y`, not '{text}'.")
        points[row] = [[float(match[1]), float(match[2])] for match in matches if match]
    return pd.Series(points, dtype=object)


def _parse_integers(path: Path, column: pd.Series) -> pd.Series:
    values = parse_numbers(path, column)
    for row in values.index[(values % 1 > 0) | (values < 0)][:1]:
        raise InputError(f"{path}, row {row}: {column.name} is not a whole number. Correct it.")
    return values
