"""The metrics of predicted counts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from phytoset.evaluation.points import compute_point_metrics
from phytoset.release import Release
from phytoset.vocabulary import RANKS

# The inclusive upper bound of each bin.
COUNT_RANGES = {"0-9": 9, "10-29": 29, "30-99": 99, "100-299": 299, "300-999": 999, "1000+": np.inf}
CATEGORY_COLUMNS = ["taxon", "organ", "scale"]
BOOTSTRAP_RESAMPLE_COUNT, MIN_BOOTSTRAP_CATEGORIES = 2000, 3
INTERVAL_QUANTILES = (0.025, 0.975)
MetricRows = Iterator[dict[str, Any]]


def compute_count_errors(true: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """Return `mae` and `rmse`, in objects, and `r2`, which is NaN if `true` is constant."""
    counts = np.asarray(true, dtype=float)
    errors = np.asarray(predicted, dtype=float) - counts
    mean_squared_error = float(np.mean(errors**2))
    return {
        "mae": float(np.mean(np.abs(errors))),
        "rmse": mean_squared_error**0.5,
        "r2": 1 - mean_squared_error / float(counts.var()) if counts.var() else np.nan,
    }


def is_resampled_by_group(release: Release) -> bool:
    """Return whether the bootstrap resamples held-out groups, such as plots, and not categories."""
    return bool(release.manifest["partition"]["protocol"].startswith("same species"))


def compute_scores(release: Release, predictions: pd.DataFrame) -> MetricRows:
    """Yield one model's rows of `benchmark`. A one-shot metric is the mean over the draws."""
    derived = release.exemplars.groupby("record_id")["derived"].any().reset_index()
    scored = predictions.merge(release.samples).merge(derived)
    cluster_columns = ["unit"] if is_resampled_by_group(release) else CATEGORY_COLUMNS
    for (split, shots), part in scored.groupby(["split", "shots"]):
        draw_errors = pd.DataFrame(
            compute_count_errors(draw["count"], draw["predicted"])
            for _, draw in part.groupby("draw")
        )
        samples = part.drop_duplicates("record_id")
        clusters = part.groupby(cluster_columns, dropna=False).ngroup()
        yield {
            "split": split,
            "shots": shots,
            "images": len(samples),
            "derived_exemplars": samples["derived"].sum(),
            **draw_errors.mean().to_dict(),  # type: ignore[dict-item]
            "mae_sd": draw_errors["mae"].std(),
            "rmse_sd": draw_errors["rmse"].std(),
            **bootstrap_mae_interval((part["predicted"] - part["count"]).abs(), clusters),
            **compute_point_metrics(release, part),
        }


def bootstrap_mae_interval(errors: pd.Series, categories: pd.Series) -> dict[str, float]:
    """Return a 95 % interval of the mean of `errors`, from resamples of whole `categories`.

    The percentile bootstrap is too narrow for few categories, so each side is widened by the
    ratio of Student's t interval to the normal one.
    """
    from scipy import stats

    sums, sizes = errors.groupby(categories).agg(["sum", "size"]).to_numpy().T
    if (count := len(sums)) < MIN_BOOTSTRAP_CATEGORIES:
        return {}
    rng, mean = np.random.default_rng(0), sums.sum() / sizes.sum()
    resamples = (rng.integers(count, size=count) for _ in range(BOOTSTRAP_RESAMPLE_COUNT))
    means = [sums[indices].sum() / sizes[indices].sum() for indices in resamples]
    low, high = np.quantile(means, INTERVAL_QUANTILES)
    t_ratio = stats.t.ppf(INTERVAL_QUANTILES[1], count - 1) / stats.norm.ppf(INTERVAL_QUANTILES[1])
    factor = t_ratio * (count / (count - 1)) ** 0.5
    return {
        "mae_low": max(0.0, mean - factor * (mean - low)),
        "mae_high": mean + factor * (high - mean),
    }


def compute_breakdowns(release: Release, predictions: pd.DataFrame) -> MetricRows:
    """Yield the three-shot errors by taxon, organ, scale, count, and rank shared with train."""
    scored = predictions[predictions["shots"] == 3].merge(release.samples)
    train = release.samples.query("split == 'train'")
    facets = {
        "kinship with train": find_lowest_shared_rank(scored, train),
        "count": pd.cut(scored["count"], [-1, *COUNT_RANGES.values()], labels=list(COUNT_RANGES)),
        **{name: scored[name].fillna("unknown") for name in ("scale", "organ", "family", "genus")},
    }
    for facet, levels in facets.items():
        for (split, level), part in scored.groupby(["split", levels.rename("level")]):
            errors = compute_count_errors(part["count"], part["predicted"])
            mean = part["count"].mean()
            row = {"split": split, "facet": facet, "level": level, "images": len(part)}
            yield row | errors | {"relative_error": errors["mae"] / mean if mean else None}


def find_lowest_shared_rank(samples: pd.DataFrame, train: pd.DataFrame) -> pd.Series:
    """Return the lowest taxonomic rank that each of `samples` shares with any of `train`."""
    levels = [*(f"same {rank}" for rank in reversed(RANKS)), "none known"]
    is_shared = [samples[rank].isin(train[rank].dropna()) for rank in reversed(RANKS)]
    codes = np.select(is_shared, list(range(len(RANKS))), len(RANKS))
    return pd.Series(pd.Categorical.from_codes(codes.tolist(), pd.Index(levels)), samples.index)


def compute_mae(samples: pd.DataFrame, predictions: pd.DataFrame) -> float:
    """Return the three-shot mean absolute error on `samples`."""
    scored = predictions[predictions["shots"] == 3].merge(samples[["record_id", "count"]])
    return float((scored["predicted"] - scored["count"]).abs().mean())
