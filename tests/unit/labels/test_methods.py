"""Vote aggregation methods."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.factories import write_file

from phytoset.errors import InputError
from phytoset.labels.methods import vote
from phytoset.votes import read_votes

COLUMNS = ["observation", "user", "label", "is_author"]


def run_plantnet(votes, **options):
    return vote(votes, "plantnet", **options).labels


def aggregate_by_reference(votes):
    """The published rule, a step at a time."""
    species, seen = dict.fromkeys((user for _, user in votes), 0), []
    while species not in seen:
        seen.append(species)
        support = defaultdict(lambda: defaultdict(float))
        for (observation, user), label in votes.items():
            n = species[user]
            support[observation][label] += n**0.5 - n**0.2 + math.log(2.1)
        result = {}
        for observation, weights in support.items():
            label = min(weights, key=lambda label: (-round(weights[label], 9), label))
            fraction = round(weights[label] / sum(weights.values()), 9)
            result[observation] = label, weights[label] >= 2 and fraction >= 0.7
        authored, voted = defaultdict(set), defaultdict(set)
        for (observation, user), label in votes.items():
            if user == observation % 2 and result[observation] == (label, True):
                authored[user].add(label)
            elif user != observation % 2 and result[observation][0] == label:
                voted[user].add(label)
        species = {u: len(authored[u]) + (len(voted[u] - authored[u]) + 5) // 10 for u in species}
    return result


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 3), st.integers(0, 7)), min_size=90))
def test_plantnet_matches_reference_implementation(draws):
    rows = [(o, user, o + (error == 0), user == o % 2) for o, user, error in draws]
    result = run_plantnet(pd.DataFrame(rows, columns=COLUMNS))
    actual = {row.observation: (row.label, row.valid) for row in result.itertuples()}
    assert actual == aggregate_by_reference({(o, user): label for o, user, label, _ in rows})


@pytest.mark.parametrize(
    ("species", "is_author", "valid"), [(74, False, False), (75, False, True), (200, True, False)]
)
def test_when_a_lone_user_validates(species, is_author, valid):
    votes = pd.DataFrame([(n, "u", n, is_author) for n in range(species)], columns=COLUMNS)
    assert set(run_plantnet(votes)["valid"]) == {valid}


def test_seven_equal_votes_in_ten_are_valid():
    votes = pd.DataFrame([("o", n, n < 7, False) for n in range(10)], columns=COLUMNS)
    assert run_plantnet(votes)["valid"].item()


@pytest.mark.parametrize(("dissenters", "valid"), [(0, True), (1, True), (2, False)])
def test_a_trusted_voter_validates_alone_but_can_be_disputed(dissenters, valid):
    rows = [("o", "curator", "a", True), *(("o", f"u{n}", "b", False) for n in range(dissenters))]
    result = run_plantnet(pd.DataFrame(rows, columns=[*COLUMNS[:3], "trusted"]))
    assert result[["label", "valid"]].iloc[0].tolist() == ["a", valid]


def test_latest_vote_replaces_previous_vote(tmp_path):
    rows = "observation,user,label,time\no,u,late,2026-06-01\no,u,early,2026-05-31 23:00\n"
    assert vote(read_votes(write_file(tmp_path / "v.csv", rows))).labels["label"].item() == "late"
    with pytest.raises(InputError, match="row 2: the time '01/06/2026'"):
        read_votes(write_file(tmp_path / "v.csv", rows.replace("2026-06-01", "01/06/2026")))


@pytest.mark.parametrize(
    ("mode", "model_label", "score", "label", "confidence", "valid"),
    [
        ("fixed", "a", 0.1, "a", 3.18, True),
        ("fixed", "b", 0.1, "b", 1.7, False),
        ("confident", "a", 0.7, "a", 3.18, True),
        ("confident", "a", 0.6, "a", 1.48, False),
        ("invalidating", "a", 0.9, "a", 1.48, False),
        ("invalidating", "b", 0.9, "a", 1.48, False),
        ("user", "a", 0.1, "a", 2.23, True),
        ("ignored", "a", 0.9, "a", 1.48, False),
    ],
)
def test_model_vote_modes_with_two_new_users(mode, model_label, score, label, confidence, valid):
    votes = pd.DataFrame(
        {"observation": "o", "user": ["u", "v", "m"], "label": ["a", "a", model_label]}
    )
    votes = votes.assign(is_model=[False, False, True], score=score)
    result = run_plantnet(votes, models=mode).iloc[0]
    assert (result["label"], round(result["confidence"], 2), result["valid"]) == (
        label,
        confidence,
        valid,
    )


def test_an_invalidating_model_removes_validity():
    votes = pd.DataFrame({"observation": "o", "user": [*"uvwm"], "label": [*"aaab"]})
    result = run_plantnet(votes.assign(is_model=votes["user"] == "m"), models="invalidating")
    assert result[["label", "valid"]].iloc[0].tolist() == ["a", False]


@pytest.mark.parametrize(
    ("method", "labels", "valid"),
    [
        ("majority", "aaac", [1, 1, 0, 1]),
        ("two-thirds", "aaac", [1, 1, 0, 0]),
        ("wawa", "aabc", [1, 1, 1, 1]),
    ],
)
def test_the_simple_methods(method, labels, valid):
    cast = ["1ua", "1va", "1wb", "2ua", "2va", "2wb", "3ub", "3wa", "4vc"]
    result = vote(pd.DataFrame(map(list, cast), columns=COLUMNS[:3]), method).labels
    assert ("".join(result["label"]), result["valid"].tolist()) == (labels, valid)


@pytest.mark.parametrize("classes", [2, 6, 300])
def test_default_method_estimates_user_reliability(classes):
    rng = np.random.default_rng(classes)
    truth, skill = rng.integers(classes, size=900), rng.choice([0.1, 0.9], 30)
    observation = np.repeat(np.arange(900), 4)
    user = rng.integers(30, size=len(observation))
    is_correct = rng.random(len(user)) < skill[user]
    label = np.where(is_correct, truth[observation], rng.integers(classes, size=len(user)))
    votes = pd.DataFrame({"observation": observation, "user": user, "label": label})
    selected, majority = vote(votes), vote(votes, "majority")
    assert selected.method == "reliability"
    assert (selected.labels["label"] != truth).sum() < 0.7 * (
        majority.labels["label"] != truth
    ).sum()
    assert (selected.labels["label"] == truth)[selected.labels["valid"]].mean() > 0.97


def test_crowdswe_is_read_with_its_names_authors_and_model(tmp_path):
    write_file(tmp_path / "answers/answers.json", {"0": {"7": 1, "8": 0}, "1": {"8": 0}})
    write_file(tmp_path / "aggregation/authors.txt", "7\n8\n")
    write_file(tmp_path / "converters/tasks.json", {"1001": 0, "1002": 1})
    write_file(tmp_path / "converters/classes.json", {"Acer rubrum": 0, "Ilex opaca": 1})
    write_file(tmp_path / "aggregation/ai_answers.json", {"0": 5})
    write_file(tmp_path / "aggregation/ai_scores.json", {"0": 0.8})
    write_file(tmp_path / "aggregation/ai_classes.json", {"Ilex opaca": 5})
    assert read_votes(tmp_path).fillna(0).to_numpy().tolist() == [
        ["1001", "7", "Ilex opaca", True, False, 0],
        ["1001", "8", "Acer rubrum", False, False, 0],
        ["1002", "8", "Acer rubrum", True, False, 0],
        ["1001", "model", "Ilex opaca", False, True, 0.8],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [("observation,label\no,a", "no column 'user'"), ("observation,user,label", "no rows")],
)
def test_invalid_vote_file_is_reported(tmp_path, text, message):
    with pytest.raises(InputError, match=f"v.csv has {message}"):
        read_votes(write_file(tmp_path / "v.csv", text))
