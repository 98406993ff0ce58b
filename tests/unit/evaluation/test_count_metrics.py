from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from phytoset.evaluation import counts
from phytoset.evaluation.benchmark import score_models
from phytoset.evaluation.points import count_point_matches
from phytoset.schema import create_frame


def create_tiny_release():
    """A pear in train, and in test an apple with two objects and maize with ten."""
    taxa = [("Pyrus", "Rosaceae", "train", 1), ("Malus", "Rosaceae", "test", 2)]
    samples = create_frame(
        "samples",
        (
            {"record_id": name, "taxon": name, "genus": name, "family": family}
            | {"kingdom": "Plantae", "split": split, "count": count, "organ": "fruit"}
            for name, family, split, count in [*taxa, ("Zea", "Poaceae", "test", 10)]
        ),
    )
    box = {"x0": 0, "y0": 0, "x1": 4, "y1": 16, "derived": False}
    return SimpleNamespace(
        id="r",
        task="counting",
        manifest={"partition": {"protocol": "unseen genus-organ"}},
        samples=samples,
        exemplars=create_frame(
            "exemplars", ({"record_id": name} | box for name in samples["taxon"])
        ),
        instances=create_frame(
            "instances", ({"record_id": "Malus", "x": x, "y": 0} for x in (10, 50))
        ),
    )


def test_scores_match_a_worked_example():
    rows = [
        ("Malus", 3, 0, 3, [[13, 0], [11, 0], [55, 0]]),
        ("Zea", 3, 0, 5, []),
        *[("Malus", 1, draw, 2, None) for draw in range(3)],
        *[("Zea", 1, draw, 12 + 2 * draw, None) for draw in range(3)],
    ]
    model_key = {"model": "m", "variant": "cpu", "weights_id": "w"}
    columns = ["record_id", "shots", "draw", "predicted", "points"]
    predictions = create_frame(
        "predictions", (model_key | dict(zip(columns, row, strict=True)) for row in rows)
    )
    prompts = {"m": ("countgd", "ranks")}
    tables = score_models(
        create_tiny_release(),
        predictions,
        create_frame("submissions"),
        create_frame("training"),
        prompts,
    )
    three_shot, one_shot = tables["benchmark"].to_dict("records")
    assert (one_shot["mae"], one_shot["mae_sd"], three_shot["mae"]) == (2, 1, 3)
    assert (three_shot["point_precision"], three_shot["point_recall"]) == (1 / 3, 1 / 12)
    assert pd.isna([three_shot["mae_sd"], three_shot["mae_low"], one_shot["point_recall"]]).all()
    parts = tables["breakdowns"].set_index("level")
    levels = ["same family", "same kingdom", "0-9", "10-29", "Poaceae", "fruit"]
    assert parts.loc[levels, "mae"].tolist() == [1, 5, 1, 5, 5, 3]
    assert parts.loc["fruit", "relative_error"] == 0.5
    assert tables["prompts"][["prompt", "mae"]].to_numpy().tolist() == [["ranks", 3]]


def test_point_matching_is_one_to_one_and_maximum():
    assert (
        count_point_matches([[1, 0], [-2, 0]], [[0, 0], [3, 0]], 2) == 2
    )  # nearest first would give 1
    assert count_point_matches([[0, 0]] * 3, [[0, 0]], 2) == 1
    assert count_point_matches([], [[0, 0]], 2) == count_point_matches([[0, 0]], [], 2) == 0


def test_the_interval_resamples_whole_categories():
    errors = pd.Series([0.0] * 100 + [10.0] * 100)
    few, many = (
        counts.bootstrap_mae_interval(errors, errors.index.to_series() // size) for size in (50, 1)
    )
    # The percentiles are 5 ± 5, and t(3) / z × √(4 / 3) = 1.875.
    assert few == pytest.approx({"mae_low": 0, "mae_high": 5 + 5 * 1.875}, abs=0.01)
    assert list(many.values()) == pytest.approx([5 - 0.69, 5 + 0.69], abs=0.1)  # 1.96 × 5 / √200


@pytest.mark.parametrize("category_count", [3, 6])
def test_interval_covers_the_true_mean_with_few_categories(category_count, monkeypatch):
    monkeypatch.setattr(counts, "BOOTSTRAP_RESAMPLE_COUNT", 200)
    rng, categories = np.random.default_rng(0), pd.Series(range(category_count))
    errors = (pd.Series(rng.gamma(4, 2.5, category_count)) for _ in range(200))
    intervals = [counts.bootstrap_mae_interval(sample, categories) for sample in errors]
    assert np.mean([row["mae_low"] <= 10 <= row["mae_high"] for row in intervals]) >= 0.9
