"""Vote aggregation on real votes."""

import numpy as np
import pandas as pd
from support.factories import SHARED_DATA_DIRECTORY, requires_shared_data

from phytoset.labels.methods import vote
from phytoset.votes import read_votes


def run_plantnet(votes, **options):
    return vote(votes, "plantnet", **options).labels


@requires_shared_data
def test_the_worked_example_is_reproduced():
    result = run_plantnet(read_votes(SHARED_DATA_DIRECTORY / "votes/example_votes.csv"))
    expected = pd.read_csv(
        SHARED_DATA_DIRECTORY / "votes/example_expected.csv", dtype={"valid": bool}
    )
    pd.testing.assert_frame_equal(result[expected.columns], expected, atol=1e-6)


@requires_shared_data
def test_the_default_beats_dawid_skene_on_real_votes():
    accuracies = []
    for name in ("leaves", "music", "labelme", "web", "dog"):
        truth = pd.read_csv(SHARED_DATA_DIRECTORY / f"votes/{name}/truth.csv", dtype=str)
        labels = vote(read_votes(SHARED_DATA_DIRECTORY / f"votes/{name}/votes.csv")).labels
        accuracies.append(len(truth.merge(labels)) / len(truth))
    assert np.mean(accuracies) >= 0.774
