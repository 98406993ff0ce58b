"""Ledgers: the history of a store across releases."""

import pyarrow as pa

from phytoset.schema.types import BOOLEAN, FLOAT, INTEGER, TEXT, ColumnSpec, TableSpec

COLUMNS = {
    "time": ColumnSpec(TEXT, "Time of the event in UTC, in ISO 8601 format."),
    "earlier_id": ColumnSpec(TEXT, "The id of the previous current release."),
    "samples": ColumnSpec(INTEGER, "Number of samples in the release.", minimum=0),
    "pruned": ColumnSpec(BOOLEAN, "`gc` has deleted images that only this release referenced."),
    "tag": ColumnSpec(TEXT, "A name for a release. `gc` keeps all images of a tagged release."),
    "weights_file": ColumnSpec(TEXT, "Path of the weights in the store."),
    "is_current": ColumnSpec(BOOLEAN, "These are the model's current weights."),
    "withdrawn_images": ColumnSpec(
        INTEGER, "Number of the model's training images that were later withdrawn.", minimum=0
    ),
    "descriptor": ColumnSpec(
        pa.binary(),
        "Perceptual descriptor of the image; null for a copy or crop of a withdrawn image.",
    ),
    "trained_on": ColumnSpec(TEXT, "The release that the model was trained on."),
    "tested_on": ColumnSpec(TEXT, "The release whose test split was evaluated."),
    "left_out": ColumnSpec(
        INTEGER,
        "Number of test samples excluded for a copy or overlap in the training set.",
        minimum=0,
    ),
    "native_mae": ColumnSpec(
        FLOAT, "MAE of the model of the same name that was trained on `tested_on`.", minimum=0
    ),
    "format": ColumnSpec(TEXT, "The format of the export."),
    "folder": ColumnSpec(TEXT, "Output directory of the export."),
    "run_id": ColumnSpec(TEXT, "The Dagster run id."),
    "state": ColumnSpec(TEXT, "Status of the run.", choices=("started", "succeeded", "failed")),
    "instances": ColumnSpec(INTEGER, "Number of annotated objects.", minimum=0),
    "settings_id": ColumnSpec(TEXT, "A hash of the source's entry in the project file."),
    "files_id": ColumnSpec(TEXT, "A hash of the names and hashes of all the source's files."),
}

LEDGERS = {
    "releases": TableSpec("a release", "release_id! time earlier_id? samples sha256 pruned"),
    "tags": TableSpec("a tag", "tag! release_id time"),
    "models": TableSpec(
        "a trained set of weights",
        "weights_id! model variant release_id time weights_file "
        "is_current withdrawn_images detail?",
    ),
    "transfers": TableSpec(
        "a counter's score on another release's test split, with three exemplars",
        "trained_on! tested_on! model! variant mae rmse r2? native_mae? images left_out protocol "
        "weights_id time",
    ),
    "exports": TableSpec("an image in an export", "folder format release_id time image_id"),
    "withdrawn": TableSpec("the tombstone of a withdrawn image", "image_id! time detail"),
    "descriptors": TableSpec(
        "the descriptor of an image that is no longer in a source, or was withdrawn",
        "image_id! time descriptor?",
    ),
    "runs": TableSpec("a Dagster run", "run_id! time state detail?"),
}

TABLES = {
    "sources": TableSpec(
        "the summary of a source", "source! images instances settings_id files_id"
    ),
    **LEDGERS,
}
