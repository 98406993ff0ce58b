from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support.factories import write_file

from phytoset.classification import run
from phytoset.classification.calibration import compute_probabilities
from phytoset.evaluation import species
from phytoset.training.config import ModelPaths
from phytoset.training.weights import serialise_weights

# The split, the label, and the probabilities of the species a, b, c and d.
WORKED_EXAMPLE = [
    ("val", "a", 0.7, 0.2, 0.06, 0.04),
    ("val", "b", 0.4, 0.3, 0.2, 0.1),
    ("test", "a", 0.5, 0.4, 0.05, 0.05),
    ("test", "a", 0.35, 0.35, 0.2, 0.1),
    ("test", "a", 0.04, 0.6, 0.3, 0.06),
    ("test", "c", 0.25, 0.25, 0.25, 0.25),
    *[("train", "b", *[None] * 4)] * 10,
    ("train", "a", *[None] * 4),
]


def create_release_and_predictions(rows):
    samples = pd.DataFrame([row[:2] for row in rows], columns=["split", "taxon"])
    samples = samples.assign(record_id=samples.index.astype("str"), organ=None, family="F")
    samples["genus"] = samples["taxon"].map({"a": "A", "b": "A", "c": "C", "d": "D"})
    matrix = pd.DataFrame([row[2:] for row in rows], samples["record_id"], list("abcd"))
    predictions = matrix.rename_axis(columns="predicted_taxon").stack().rename("probability")
    return SimpleNamespace(samples=samples), predictions.dropna().reset_index()


def test_metrics_match_a_worked_example_with_ties():
    scores = species.compute_scores(*create_release_and_predictions(WORKED_EXAMPLE))
    columns = ["top_k", "macro_top_k", "threshold", "average_k", "macro_average_k", "set_size"]
    table = pd.DataFrame(scores).query("split == 'test'").set_index("k")[columns]
    # The hits are 1, 1/2, 0 and 1/4. The 2nd and 3rd probabilities of val are 0.4 and 0.3.
    assert table.loc[1].tolist() == pytest.approx([7 / 16, 3 / 8, 0.35, 1 / 2, 1 / 3, 5 / 4])
    # The hits are 1, 1, 0 and 3/4. The 6th and 7th probabilities of val are 0.1 and 0.06.
    assert table.loc[3].tolist() == pytest.approx([11 / 16, 17 / 24, 0.08, 3 / 4, 5 / 6, 3])
    assert table.loc[5].tolist() == pytest.approx([1, 1, 0, 1, 1, 4])


def test_accuracy_by_class_size_and_at_higher_ranks():
    breakdowns = species.compute_breakdowns(*create_release_and_predictions(WORKED_EXAMPLE))
    table = pd.DataFrame(breakdowns).query("split == 'test'")
    assert dict(table[["level", "top_1"]].to_numpy()) == pytest.approx(
        {"0": 1 / 4, "1-9": 1 / 2, "unknown": 7 / 16, "genus": 13 / 16, "family": 15 / 16}
    )


def test_average_k_needs_val_and_an_unlisted_label_is_a_miss():
    rows = [("test", "a", None, 1.0, None, None)]
    table = pd.DataFrame(species.compute_scores(*create_release_and_predictions(rows)))
    assert (table["top_k"].tolist(), "average_k" in table) == ([0] * 4, False)


def test_truncated_probabilities_give_the_scores_of_the_full_matrix(tmp_path, monkeypatch):
    rng, classes = np.random.default_rng(1), [f"s{index:02}" for index in range(60)]
    logits = (rng.normal(size=(90, 60)) * rng.uniform(0.2, 4, (90, 1))).astype(np.float32)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    samples = pd.DataFrame({"taxon": np.array(classes)[labels], "split": ["val", "test"] * 45})
    samples = samples.assign(
        record_id=samples.index.astype("str"), image_id=samples.index, organ=None
    )
    release = SimpleNamespace(
        samples=samples, withdrawn_image_ids=set(), get_image_path=int, require_complete=list
    )
    config = {"name": "m", "method": "dinov2-head", "budget": "cpu", "seed": 0, "options": {}}
    card = {"classes": classes, "setup": config} | run.calibrate_logits(logits[::2], labels[::2])
    weights_path = write_file(tmp_path / "weights", serialise_weights({}, card))
    backend = SimpleNamespace(predict=lambda weights, files, *_: np.array_split(logits[files], 4))
    monkeypatch.setattr(run, "load_classifier_backend", lambda config: backend)

    stored = run.predict_species(release, weights_path, paths=ModelPaths())["probabilities"]
    table = pd.DataFrame(species.compute_scores(release, stored)).query("split == 'test'")
    matrix = compute_probabilities(logits, run.Classifier.load(weights_path).card["temperature"])
    sorted_val, test_matrix = np.sort(matrix[::2].ravel())[::-1], matrix[1::2]
    label_probabilities = test_matrix[np.arange(45), labels[1::2]]
    assert len(stored) < matrix.size / 3
    for row in table.itertuples():
        threshold = sorted_val[45 * row.k - 1 : 45 * row.k + 1].mean()
        top_k = np.mean((test_matrix > label_probabilities[:, None]).sum(1) < row.k)
        average_k = np.mean(label_probabilities >= threshold)
        expected = top_k, average_k, np.sum(test_matrix >= threshold) / 45
        assert (row.top_k, row.average_k, row.set_size) == pytest.approx(expected)
