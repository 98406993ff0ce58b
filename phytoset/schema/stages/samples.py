"""Splits and the content of a release."""

import pyarrow as pa

from phytoset.schema.types import (
    BOOLEAN,
    BOX_LAYOUT,
    FLOAT,
    INTEGER,
    LINEAGE_LAYOUT,
    ORIGIN_LAYOUT,
    SUBJECT_LAYOUT,
    TEXT,
    ColumnSpec,
    TableSpec,
)
from phytoset.vocabulary import SPLITS

COLUMNS = {
    "taxon_id": ColumnSpec(INTEGER, "A stable id, numbered from 1 within each rank.", minimum=1),
    "taxon_vector": ColumnSpec(
        pa.list_(INTEGER), "Seven taxon ids, from kingdom to species; 0 for an unknown rank."
    ),
    "exemplar": ColumnSpec(
        INTEGER,
        "Index of the exemplar: 0 is typical in size, 1 is small and 2 is large.",
        minimum=0,
    ),
    "borrowed": ColumnSpec(
        BOOLEAN, "The box is a reference exemplar from another image of the same category."
    ),
    "unit": ColumnSpec(
        TEXT, "The split unit: a set of records that is assigned to one split as a whole."
    ),
    "split": ColumnSpec(TEXT, "The assigned split.", choices=SPLITS),
    "member": ColumnSpec(TEXT, "The id of an image, a record, a group or a split unit."),
    "member_kind": ColumnSpec(
        TEXT, "The type of id in `member`.", choices=("image_id", "record_id", "group_id", "unit")
    ),
    "placed_by": ColumnSpec(TEXT, "The rule that assigned the split."),
    "fold": ColumnSpec(INTEGER, "The cross-validation fold, from 1, if `folds` is set.", minimum=1),
    "finding": ColumnSpec(TEXT, "The type of leak."),
    "gap": ColumnSpec(
        FLOAT, "Relative optimality gap: 1 - bound / objective.", minimum=0, maximum=1
    ),
    "protocol": ColumnSpec(TEXT, "The evaluation protocol: what is held out of the training set."),
    "objective": ColumnSpec(
        FLOAT,
        "Weighted deviation from the target image and point counts; null for a published split.",
        minimum=0,
    ),
    "bound": ColumnSpec(FLOAT, "A proven lower bound on `objective`.", minimum=0),
    "optimal": ColumnSpec(BOOLEAN, "`objective` is proven to be minimal."),
    "shortfalls": ColumnSpec(
        pa.list_(TEXT), "Coverage constraints that no assignment of the data can satisfy."
    ),
}

TABLES = {
    "candidates": TableSpec(
        "a labelled record before split assignment",
        f"{ORIGIN_LAYOUT} taxon {LINEAGE_LAYOUT} {SUBJECT_LAYOUT}",
    ),
    "splits": TableSpec(
        "the split assignment of a candidate", "record_id! unit split fold? placed_by"
    ),
    "assignments": TableSpec(
        "the stored split of a unit or image, from any release",
        "member! member_kind split protocol",
    ),
    "partition": TableSpec(
        "the result of the split solver", "protocol objective? bound? gap? optimal? shortfalls"
    ),
    "leaks": TableSpec(
        "a type of overlap between the training set and the validation or test set",
        "finding! split! images detail",
    ),
    "exemplars": TableSpec(
        "an exemplar box that shows the object to count",
        f"record_id! exemplar! image_id {BOX_LAYOUT} borrowed",
    ),
    "taxon_ids": TableSpec("a taxon that has ever been in a release", "rank! taxon! taxon_id"),
    "samples": TableSpec(
        "an image and target in the release",
        f"{ORIGIN_LAYOUT} taxon {LINEAGE_LAYOUT} taxon_vector {SUBJECT_LAYOUT} unit split fold?",
        allow_empty=False,
    ),
}
