"""Top-k and average-k accuracy, from sparse probabilities: an unlisted species has 0."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from phytoset.release import Release
from phytoset.training.average_k import TOP_K_VALUES, compute_average_k_threshold

# The inclusive upper bound of each bin of training images.
CLASS_SIZE_BINS = {"0": 0, "1-9": 9, "10-49": 49, "50-499": 499, "500-1999": 1999, "2000+": np.inf}
MetricRows = Iterator[dict[str, Any]]


def compute_scores(release: Release, predictions: pd.DataFrame) -> MetricRows:
    """Yield one model's rows of `benchmark`. Average-k thresholds are fitted on val."""
    images, predictions = _rank_labels(release.samples, predictions)
    val_probabilities = predictions.loc[predictions["split"] == "val", "probability"]
    val_count = sum(images["split"] == "val")
    for k in TOP_K_VALUES:
        threshold = compute_average_k_threshold(val_probabilities, val_count, k)
        for split, part in images.groupby("split"):
            row = {"split": split, "k": k, "images": len(part)}
            row |= _compute_accuracies("top_k", _compute_top_k_hits(part, k), part["taxon"])
            if val_count:
                hits = (part["label_probability"] >= threshold) & (part["label_probability"] > 0)
                probabilities = predictions.loc[predictions["split"] == split, "probability"]
                set_size = (probabilities >= threshold).sum() / len(part)
                row |= _compute_accuracies("average_k", hits, part["taxon"])
                row |= {"threshold": threshold, "set_size": set_size}
            yield row


def compute_breakdowns(release: Release, predictions: pd.DataFrame) -> MetricRows:
    """Yield top-1 accuracy by class size and by organ, and at the ranks of genus and family."""
    samples = release.samples
    images, predictions = _rank_labels(samples, predictions)
    sizes = images["taxon"].map(samples.query("split == 'train'")["taxon"].value_counts()).fillna(0)
    bins = pd.cut(sizes, [-1, *CLASS_SIZE_BINS.values()], labels=list(CLASS_SIZE_BINS))
    facets = {"images in train": bins, "organ": images["organ"].fillna("unknown")}
    for facet, levels in facets.items():
        for (split, level), part in images.groupby(["split", levels.rename("level")]):
            row = {"split": split, "facet": facet, "level": level, "images": len(part)}
            yield row | _compute_accuracies("top_1", _compute_top_k_hits(part, 1), part["taxon"])
    max_probabilities = predictions.groupby("record_id")["probability"].transform("max")
    top = predictions[predictions["probability"] == max_probabilities]
    for rank in ("genus", "family"):
        ancestors = samples.groupby("taxon")[rank].first()
        is_correct = top["predicted_taxon"].map(ancestors) == top["taxon"].map(ancestors)
        hits = images["record_id"].map(is_correct.groupby(top["record_id"]).mean()).fillna(0)
        for split, part in images[images["taxon"].map(ancestors).notna()].groupby("split"):
            row = {"split": split, "facet": "rank", "level": rank, "images": len(part)}
            yield row | _compute_accuracies("top_1", hits[part.index], part["taxon"])


def compute_macro_top1_error(samples: pd.DataFrame, predictions: pd.DataFrame) -> float:
    """Return the top-1 error on `samples`, averaged over species."""
    images, _ = _rank_labels(samples, predictions)
    hits = _compute_top_k_hits(images, 1)
    return 1 - _compute_accuracies("top_1", hits, images["taxon"])["macro_top_1"]


def _rank_labels(
    samples: pd.DataFrame, predictions: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the predicted samples, and the positive predictions with their labels and splits.

    A sample gains its `label_probability`, and the numbers of species `higher` and `tied` with it.
    """
    images = samples[samples["record_id"].isin(predictions["record_id"].unique())]
    columns = ["record_id", "predicted_taxon", "probability"]
    rows = predictions.loc[predictions["probability"] > 0, columns]
    rows = rows.merge(images[["record_id", "taxon", "split"]])
    labels = rows[rows["predicted_taxon"] == rows["taxon"]].set_index("record_id")["probability"]
    margins = rows["probability"] - rows["record_id"].map(labels)
    counts = pd.DataFrame({"higher": margins > 0, "tied": margins == 0}).groupby(rows["record_id"])
    images = images[["record_id", "taxon", "split", "organ"]].join(counts.sum(), "record_id")
    return images.assign(label_probability=images["record_id"].map(labels).fillna(0)), rows


def _compute_top_k_hits(images: pd.DataFrame, k: int) -> pd.Series:
    """A tie scores its expectation under random tie-breaking, so class order has no effect."""
    hits = ((k - images["higher"]) / images["tied"]).clip(0, 1)
    return hits.where(images["label_probability"] > 0, 0.0)


def _compute_accuracies(name: str, hits: pd.Series, taxa: pd.Series) -> dict[str, float]:
    return {name: float(hits.mean()), f"macro_{name}": float(hits.groupby(taxa).mean().mean())}
