"""The charts of the report and of the Dagster UI. Each takes the table that it is drawn from."""

import numpy as np
import pandas as pd

from phytoset.report.plotting import (
    COLOURS,
    REFERENCE_COLOUR,
    WIDTH_INCHES,
    Chart,
    create_axes,
    describe_values,
    plot_bars,
)
from phytoset.vocabulary import SPLITS

TAIL_PERCENT = 80


def plot_count_histogram(samples: pd.DataFrame) -> Chart:
    """Plot the number of images by their instance count, in bins that double in width."""
    exponents = np.ceil(np.log2(samples["count"].dropna().to_numpy() + 1)).astype(int)
    frequencies = {
        f"{2 ** (power - 1)}-{2**power - 1}" if power > 1 else str(power): np.sum(
            exponents == power
        )
        for power in range(min(exponents, default=0), max(exponents, default=0) + 1)
    }
    with create_axes("Instances in an image", "Images") as (axes, png):
        axes.bar(list(frequencies), list(frequencies.values()))
        axes.tick_params(axis="x", labelsize=9, rotation=45 if len(frequencies) > 5 else 0)
        axes.locator_params(axis="y", integer=True)
    values = describe_values((f"{label} instances:", size) for label, size in frequencies.items())
    return Chart("Instances per image", f"Histogram of images. {values}.", png.getvalue())


def plot_records_by_source(records: pd.DataFrame) -> Chart:
    counts = pd.crosstab(records["source"], records["organ"].fillna("unknown"))
    return plot_bars("Records by source and organ", "Records", counts)


def plot_units_by_split(splits: pd.DataFrame) -> Chart:
    return _plot_by_split(splits, "unit")


def plot_scales_by_split(samples: pd.DataFrame) -> Chart:
    return _plot_by_split(samples, "scale")


def plot_organs_by_split(samples: pd.DataFrame) -> Chart:
    return _plot_by_split(samples, "organ")


def plot_stage_funnel(funnel: pd.DataFrame) -> Chart:
    """Plot the result of the query `statistics/funnel`."""
    with create_axes("Images and targets", "", height=1 + 0.3 * len(funnel)) as (axes, png):
        axes.bar_label(axes.barh(funnel["stage"], funnel["remaining"]), fmt="{:,.0f}", padding=3)
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.set_xticks([])
    values = describe_values(zip(funnel["stage"], funnel["remaining"], strict=True))
    return Chart("Remaining after each stage", f"Bar chart: {values}.", png.getvalue())


def plot_taxon_frequencies(samples: pd.DataFrame) -> Chart:
    sizes = samples["taxon"].value_counts()
    with create_axes("Taxa, most frequent first", "Samples") as (axes, png):
        axes.stairs(sizes.to_numpy(), np.arange(len(sizes) + 1) + 0.5, fill=True)
        axes.locator_params(integer=True, min_n_ticks=1)
    description = f"Step chart of samples: {describe_values(sizes.items())}."
    return Chart("Samples per taxon", description, png.getvalue())


def plot_lorenz_curve(samples: pd.DataFrame) -> Chart:
    sizes = np.sort(samples["taxon"].value_counts().to_numpy())
    image_percent = 100 * np.append(0, sizes.cumsum()) / sizes.sum()
    species_percent = np.linspace(0, 100, len(image_percent))
    with create_axes("Species, rarest first (%)", "Images (%)") as (axes, png):
        axes.plot(species_percent, image_percent, label="This release")
        axes.plot([0, 100], [0, 100], color=REFERENCE_COLOUR, linewidth=1, label="Equal classes")
    tail_share = np.interp(TAIL_PERCENT, species_percent, image_percent)
    summary = f"The rarest {TAIL_PERCENT} % of species have {tail_share:.0f} % of the images"
    return Chart(summary, f"Lorenz curve of {len(sizes):,} species. {summary}.", png.getvalue())


def plot_scores_by_model(benchmark: pd.DataFrame) -> Chart:
    if benchmark["k"].notna().any():
        scores = 100 * benchmark[benchmark["k"] == 1].pivot_table("macro_top_k", "model", "split")
        return plot_bars("Accuracy by model", "Macro top-1 accuracy (%)", scores, stacked=False)
    settings = benchmark["split"] + " " + benchmark["shots"].astype("str") + "-shot"
    scores = benchmark.assign(setting=settings).pivot_table("mae", "model", "setting")
    return plot_bars("Count error by model", "MAE", scores, stacked=False)


def plot_learning_curves(training: pd.DataFrame) -> Chart:
    has_validation = training["val_error"].notna().any()
    column, label = ("val_error", "Validation error") if has_validation else ("loss", "Loss")
    curves = training.dropna(subset=column).groupby("model")
    with create_axes("Step", label) as (axes, png):
        for model, curve in curves:
            axes.plot(curve["step"], curve[column], marker="o", label=model)
        axes.set_ylim(bottom=0)
    description = f"Line chart. Lowest value: {describe_values(curves[column].min().items())}."
    return Chart(f"{label} during training", description, png.getvalue())


def plot_embedding_by_order(exemplar_map: pd.DataFrame) -> Chart:
    return _plot_embedding(exemplar_map, "order")


def plot_embedding_by_organ(exemplar_map: pd.DataFrame) -> Chart:
    return _plot_embedding(exemplar_map, "organ")


def plot_predicted_against_true(predictions: pd.DataFrame) -> Chart:
    """Plot rows of `model`, `count` and `predicted` on logarithmic axes."""
    values = predictions[["count", "predicted"]].to_numpy(dtype=float)
    with create_axes("Annotated count", "Predicted count") as (axes, png):
        for model, rows in predictions.groupby("model"):
            axes.scatter(rows["count"], rows["predicted"], s=12, alpha=0.6, label=model)
        axes.plot([0, values.max()], [0, values.max()], color=REFERENCE_COLOUR, linewidth=1)
        limits = 0.8 * values.min(), None
        axes.set(xscale="symlog", yscale="symlog", xlim=limits, ylim=limits)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
    errors = (predictions["predicted"] - predictions["count"]).groupby(predictions["model"]).mean()
    description = (
        f"Scatter plot. Mean of predicted minus annotated: {describe_values(errors.items())}."
    )
    return Chart("Predicted against annotated counts", description, png.getvalue())


def _plot_by_split(rows: pd.DataFrame, column: str) -> Chart:
    counts = pd.crosstab(rows[column].fillna("unknown"), rows["split"])
    counts = counts.reindex(columns=SPLITS, fill_value=0)
    return plot_bars(f"Samples by {column} and split", "Samples", counts)


def _plot_embedding(exemplar_map: pd.DataFrame, column: str) -> Chart:
    groups = exemplar_map[column].fillna("unknown")
    groups = groups.where(groups.isin(groups.value_counts().index[: len(COLOURS) - 1]), "other")
    with create_axes("", "", height=0.8 * WIDTH_INCHES) as (axes, png):
        for group, rows in exemplar_map.groupby(groups):
            axes.scatter(rows["map_x"], rows["map_y"], s=14, linewidths=0, label=group)
        axes.set(xticks=[], yticks=[])
    description = f"Scatter plot of exemplars: {describe_values(groups.value_counts().items())}."
    return Chart(f"t-SNE of exemplars, by {column}", description, png.getvalue())
