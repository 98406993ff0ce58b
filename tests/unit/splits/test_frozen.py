"""Assigning candidates while val and test are frozen."""

import pandas as pd
import pytest
from support.split_tables import build_candidates, build_related_pairs, run_splitter

from phytoset.errors import InputError
from phytoset.splits.assign import assign_splits
from phytoset.splits.frozen import FrozenSample, FrozenSplit
from phytoset.splits.settings import SplitSettings


def run_frozen(rows, release, ties=None, previous=None, **settings):
    """Return the split or rejection detail of each record, with `release` frozen."""
    held_out = release["splits"].query("split != 'train'")
    columns = ["split", "image_id", "record_id", "organ", "taxon", "count"]
    frozen = FrozenSplit(
        name="v1",
        release_id="0",
        protocol=release["partition"].loc[0, "protocol"],
        samples=[FrozenSample(*row) for row in held_out[columns].to_numpy()],
    )
    ties = build_related_pairs() if ties is None else ties
    assignments = (previous or release)["assignments"]
    tables = assign_splits(rows, ties, assignments, SplitSettings(**settings), frozen=frozen)
    assert len(tables["splits"]) + len(tables["rejections"]) == len(rows)
    assert set(tables["rejections"]["reason"]) <= {"frozen-split"}
    results = (
        tables["splits"][["record_id", "split"]],
        tables["rejections"][["record_id", "detail"]],
    )
    return {record_id: result for table in results for record_id, result in table.to_numpy()}


@pytest.fixture(scope="module")
def release():
    return run_splitter(build_candidates("ABC"), pin={"A": "train", "B": "val", "C": "test"})[0]


def test_new_images_go_to_train_unless_they_would_leak(release):
    ties = build_related_pairs([("D0", "C0"), ("D1", "D0")])
    results = run_frozen(build_candidates("ABCD", 5), release, ties, folds=2)
    assert [results[f"{genus}0"] for genus in "ABC"] == ["train", "val", "test"]
    assert {results[name] for name in ("A4", "D1", "D2", "D3", "D4")} == {"train"}
    assert results["B4"] == "It is in the unit of 0.jpg of B, which is frozen in val."
    assert results["D0"] == "It overlaps 0.jpg of C, which is frozen in test."


def test_renamed_or_relabelled_samples_stay_frozen(release):
    rows = build_candidates("ABC").replace({"record_id": {"C0": "renamed"}, "taxon": {"B": "B b"}})
    results = run_frozen(rows, release)
    assert (results["renamed"], results["B0"]) == ("test", "val")


def test_images_that_a_later_release_held_out_move_to_train(release):
    rows = build_candidates("ABCD")
    later, _ = run_splitter(rows, release, pin={"D": "test"})
    assert run_frozen(rows, release, previous=later)["D0"] == "train"


def test_conflicts_with_history_and_pins_are_errors(release):
    rows = build_candidates("ABCD")
    later, _ = run_splitter(rows, release, pin={"C": "train"})
    with pytest.raises(InputError, match="has been in train since"):
        run_frozen(rows, release, previous=later)
    assert run_frozen(rows, release, previous=later, keep_earlier=False)["C0"] == "test"
    with pytest.raises(InputError, match=r"splits\.pin would move"):
        run_frozen(rows, release, pin={"D": "test"})


def test_single_crop_is_frozen_by_group():
    release, before = run_splitter(build_candidates("A", 20, group_id=[*"abcdefghij" * 2]))
    results = run_frozen(build_candidates("A", 31, group_id=[*"abcdefghij" * 3, "k"]), release)
    assert {name: results[name] for name in before.index} == before.to_dict()
    assert results["A30"] == "train"
    for index in range(10):
        expected = "train" if before[f"A{index}"] == "train" else "It is in the group of"
        assert results[f"A{index + 20}"].startswith(expected)


def test_classification_keeps_its_species(release):
    rows = build_candidates("AB", 12).assign(species=lambda table: table["genus"])
    empty = release["assignments"][:0]
    first = assign_splits(
        rows[:10], build_related_pairs(), empty, SplitSettings(), "classification"
    )
    results = run_frozen(rows, first)
    assert results["A10"] == results["A11"] == "train"
    assert results["B0"] == "Its species is not in the frozen val or test."


def test_frozen_published_split_keeps_out_its_units():
    published = build_candidates("AB", published=True, source_split=["train"] * 4 + ["test"] * 4)
    release, _ = run_splitter(published)
    added = build_candidates("ABC", 5).query("file == '4.jpg'")
    results = run_frozen(pd.concat([published, added], ignore_index=True), release)
    assert (results["A4"], results["B0"], results["C4"]) == ("train", "test", "train")
    assert results["B4"].startswith("It is in the unit of")
