"""Training, predictions and scores."""

import pyarrow as pa

from phytoset.schema.types import FLOAT, INTEGER, TEXT, ColumnSpec, TableSpec


def _create_fraction_column(description: str) -> ColumnSpec:
    return ColumnSpec(FLOAT, description, minimum=0, maximum=1)


COLUMNS = {
    "release_id": ColumnSpec(TEXT, "The id of the release."),
    "model": ColumnSpec(TEXT, "The model's name in `models`, or the name passed to `score`."),
    "variant": ColumnSpec(
        TEXT,
        "The training budget and deviations from the paper; `outside` for results passed to "
        "`score`.",
    ),
    "budget": ColumnSpec(
        TEXT, "The first part of `variant`: `smoke`, `cpu`, `paper` or `outside`."
    ),
    "weights_id": ColumnSpec(
        TEXT, "Hash of the trained weights, or of the file passed to `score`."
    ),
    "step": ColumnSpec(INTEGER, "Number of optimiser steps so far.", minimum=0),
    "loss": ColumnSpec(FLOAT, "Mean training loss since the previous row."),
    "val_error": ColumnSpec(
        FLOAT, "Error on the validation set: MAE with three exemplars, or top-1 error.", minimum=0
    ),
    "shots": ColumnSpec(INTEGER, "Number of exemplar boxes in the model's input.", minimum=1),
    "draw": ColumnSpec(INTEGER, "Index of the exemplar if `shots` is 1; otherwise 0.", minimum=0),
    "predicted": ColumnSpec(FLOAT, "The predicted count.", minimum=0),
    "points": ColumnSpec(
        pa.list_(pa.list_(FLOAT)), "Predicted `[x, y]` centres in pixels, if `shots` is 3."
    ),
    "predicted_taxon": ColumnSpec(TEXT, "A class of the classifier."),
    "probability": _create_fraction_column(
        "Probability of `predicted_taxon`, calibrated on the validation set."
    ),
    "images": ColumnSpec(INTEGER, "Number of images or samples that the row covers.", minimum=1),
    "derived_exemplars": ColumnSpec(
        INTEGER, "Number of scored samples whose exemplars are derived from points.", minimum=0
    ),
    "mae": ColumnSpec(FLOAT, "Mean absolute error of the count.", minimum=0),
    "rmse": ColumnSpec(FLOAT, "Root mean squared error of the count.", minimum=0),
    "r2": ColumnSpec(
        FLOAT, "Coefficient of determination; null if all annotated counts are equal.", maximum=1
    ),
    "mae_sd": ColumnSpec(
        FLOAT, "Standard deviation of MAE over the one-shot exemplar draws.", minimum=0
    ),
    "rmse_sd": ColumnSpec(
        FLOAT, "Standard deviation of RMSE over the one-shot exemplar draws.", minimum=0
    ),
    "mae_low": ColumnSpec(
        FLOAT, "Lower bound of the 95 % bootstrap confidence interval of MAE.", minimum=0
    ),
    "mae_high": ColumnSpec(
        FLOAT, "Upper bound of the 95 % bootstrap confidence interval of MAE.", minimum=0
    ),
    "relative_error": ColumnSpec(
        FLOAT, "Sum of absolute errors divided by the sum of annotated counts.", minimum=0
    ),
    "point_precision": _create_fraction_column(
        "Fraction of predicted points that match an annotated point."
    ),
    "point_recall": _create_fraction_column(
        "Fraction of annotated points that match a predicted point."
    ),
    "k": ColumnSpec(
        INTEGER, "Number of species that the model may predict for an image.", minimum=1
    ),
    "top_k": _create_fraction_column(
        "Fraction of images whose label is among the `k` most probable species."
    ),
    "macro_top_k": _create_fraction_column("`top_k` computed per species, then averaged."),
    "average_k": _create_fraction_column(
        "Fraction of images whose label has a probability of at least `threshold`."
    ),
    "macro_average_k": _create_fraction_column("`average_k` computed per species, then averaged."),
    "threshold": _create_fraction_column(
        "The probability that `k` species per validation image reach, on average."
    ),
    "set_size": ColumnSpec(
        FLOAT, "Mean number of species per image that reach `threshold`.", minimum=0
    ),
    "top_1": _create_fraction_column(
        "Fraction of images whose most probable species is the label."
    ),
    "macro_top_1": _create_fraction_column("`top_1` computed per species, then averaged."),
    "facet": ColumnSpec(TEXT, "The attribute by which samples are grouped."),
    "level": ColumnSpec(TEXT, "The value of `facet` for this group."),
    "prompt": ColumnSpec(TEXT, "The text prompt passed with the image: none, species or ranks."),
    "prompted": ColumnSpec(TEXT, "The text-prompted counting method."),
    "map_x": ColumnSpec(FLOAT, "First t-SNE coordinate. Only proximity is meaningful."),
    "map_y": ColumnSpec(FLOAT, "Second t-SNE coordinate."),
}

TABLES = {
    "training": TableSpec("a point on a model's learning curve", "model! step! loss val_error?"),
    "predictions": TableSpec(
        "a model's count for a sample and a draw of exemplars",
        "model! variant weights_id record_id! shots! draw! predicted points?",
    ),
    "probabilities": TableSpec(
        "one of a classifier's most probable species for a sample",
        "model! variant weights_id record_id! predicted_taxon! probability",
    ),
    "submissions": TableSpec(
        "an external prediction passed to `score`",
        "model variant weights_id record_id shots? draw? predicted? predicted_taxon? probability?",
    ),
    "benchmark": TableSpec(
        "a model's metrics on a split, per `shots` for a counter and per `k` for a classifier",
        "model! variant split! shots?! mae? rmse? r2? mae_sd? rmse_sd? mae_low? mae_high? "
        "point_precision? point_recall? k?! top_k? macro_top_k? average_k? macro_average_k? "
        "threshold? set_size? images derived_exemplars? protocol release_id weights_id budget",
    ),
    "breakdowns": TableSpec(
        "a model's metrics on a subset of a split; counters use three exemplars",
        "model! variant split! facet! level! images mae? rmse? relative_error? "
        "top_1? macro_top_1? protocol",
    ),
    "prompts": TableSpec(
        "the metrics of a text-prompted counter, with three exemplars",
        "prompted prompt model! variant split! mae rmse r2? images protocol",
    ),
    "exemplar_map": TableSpec(
        "a sampled exemplar in a t-SNE embedding of DINOv2 features",
        "record_id! exemplar! taxon order? organ? map_x map_y",
    ),
}
