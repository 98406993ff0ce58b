"""Assigning candidates to splits, over successive builds."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from support.split_tables import build_candidates, build_related_pairs, run_splitter

from phytoset.errors import InputError
from phytoset.schema import create_frame
from phytoset.splits.assign import assign_splits
from phytoset.splits.history import hash_group_ids
from phytoset.splits.leaks import find_leaks, summarise_leaks
from phytoset.splits.settings import SplitSettings

FRACTIONS = {"train": 0.7, "val": 0.1, "test": 0.2}


def test_units_that_share_an_image_share_a_split():
    rows = build_candidates("ABCDEFGH")
    rows.loc[rows["record_id"].isin(["B0", "C0", "D0", "E0", "F0"]), "image_id"] = "A0"
    _, split = run_splitter(rows)
    assert split[["A1", "B1", "C1", "D1", "E1", "F1"]].nunique() == 1
    assert split.nunique() == 3


def test_units_keep_their_split_when_data_changes():
    first, before = run_splitter(build_candidates("ABC"))
    without_a, _ = run_splitter(build_candidates("BCD", images=9), first)
    extended = pd.concat(
        [build_candidates("BCDEF", images=1), build_candidates("A", 40)], ignore_index=True
    )
    _, after = run_splitter(extended, without_a)
    assert after[["A0", "B0", "C0"]].tolist() == before[["A0", "B0", "C0"]].tolist()
    assert run_splitter(extended, without_a, keep_earlier=False)[1]["A0"] == "train"


def test_unsatisfiable_coverage_is_reported():
    rows = build_candidates("ABCDE", scale=np.repeat(["microscopy"] * 2 + ["close-range"] * 3, 4))
    [shortfall] = run_splitter(rows)[0]["partition"].loc[0, "shortfalls"]
    assert "2 microscopy units for 3 splits" in shortfall


def test_one_crop_is_split_by_its_groups():
    tables, split = run_splitter(
        build_candidates("A", 20, group_id=[f"plot{n // 2}" for n in range(20)])
    )
    assert tables["partition"].loc[0, "protocol"] == "same species, held-out groups"
    assert split.value_counts().to_dict() == {"train": 14, "test": 4, "val": 2}
    assert split.iloc[::2].tolist() == split.iloc[1::2].tolist()


@pytest.mark.parametrize(("unit", "units"), [("genus-organ", 4), ("species-organ", 8)])
def test_the_unit_is_a_setting(unit, units):
    rows = build_candidates("ABCD")
    rows["species"] = rows["genus"] + np.tile([" alba", " nigra"], 8)
    assert run_splitter(rows, unit=unit)[0]["splits"]["unit"].nunique() == units


def build_flight(columns, lines):
    """Frames that overlap the next two along a line, and their neighbours in the next line."""
    positions = [(x, y) for y in range(lines) for x in range(columns)]
    pairs = [
        (f"A{a}", f"A{b}")
        for (a, p), (b, q) in combinations(enumerate(positions), 2)
        if abs(p[0] - q[0]) <= 2 and abs(p[1] - q[1]) <= 1
    ]
    return build_candidates("A", len(positions)), build_related_pairs(pairs)


@pytest.mark.parametrize("shape", [(60, 1), (25, 12)])
def test_flight_is_cut_into_stable_regions_with_a_buffer(shape):
    rows, ties = build_flight(*shape)
    tables, split = run_splitter(rows, ties=ties)
    ends = ties[["image_id", "other_id"]].apply(lambda ids: ids.map(split)).dropna()
    assert (ends["image_id"] == ends["other_id"]).all()
    assert len(split) + len(tables["rejections"]) == len(rows)
    assert len(split) > 0.8 * len(rows)
    fractions = split.value_counts(normalize=True)
    assert fractions[list(FRACTIONS)].tolist() == pytest.approx(list(FRACTIONS.values()), abs=0.08)
    assert run_splitter(rows, tables, ties)[1].equals(split)


def test_views_of_one_spot_are_never_split():
    tables, split = run_splitter(
        build_candidates("A", 9),
        ties=build_related_pairs(list(combinations([f"A{n}" for n in range(9)], 2))),
    )
    assert split.tolist() == ["train"] * 9
    assert "test is empty" in tables["partition"].loc[0, "shortfalls"]


def test_new_image_that_connects_two_splits_is_rejected():
    first, before = run_splitter(build_candidates("ABC"))
    tables, after = run_splitter(
        build_candidates("ABC", 5), first, build_related_pairs([("A4", "B0")])
    )
    assert tables["rejections"][["record_id", "reason"]].to_numpy().tolist() == [
        ["A4", "ties-two-splits"]
    ]
    assert after[before.index].equals(before)


def test_replacement_copy_inherits_split():
    rows = build_candidates("A", 20)
    first, before = run_splitter(rows)
    renamed = rows.assign(image_id="new " + rows["image_id"]).iloc[::-1]
    ties = build_related_pairs([(f"new {name}", name) for name in rows["image_id"]], "copy")
    assert run_splitter(renamed, first, ties)[1][before.index].equals(before)


def test_pins_hold_and_conflicting_ones_are_named():
    rows = build_candidates("ABCDE")
    first, split = run_splitter(rows, pin={"a / leaf": "test", "B": "test", "C": "train"})
    assert split[["A0", "B0", "C0"]].tolist() == ["test", "test", "train"]
    assert run_splitter(rows, first, pin={"A": "train"})[1]["A0"] == "train"
    with pytest.raises(InputError, match="'C' cannot move to test"):
        run_splitter(rows, first, pin={"C": "test"})
    with pytest.raises(InputError, match=r"'A' \(test\) and 'B' \(val\)"):
        run_splitter(rows, ties=build_related_pairs([("A0", "B0")]), pin={"A": "test", "B": "val"})
    with pytest.raises(InputError, match="no unit, source, group or taxon is named 'Z'"):
        run_splitter(rows, pin={"Z": "test"})


def test_folds_are_even_and_hold_whole_units():
    assigned = run_splitter(build_candidates("ABCDEFGHIJ"), folds=5)[0]["splits"]
    assert assigned["fold"].value_counts().tolist() == [8] * 5
    assert assigned.groupby("unit")["fold"].nunique().max() == 1


def test_a_published_split_is_kept_and_its_leaks_are_reported():
    published = build_candidates(
        "AB", published=True, source_split=["train", "test", "test", "val"] * 2
    )
    published["species"] = published["genus"] + np.tile([" alba", " alba", " nigra", " rubra"], 2)
    ties = build_related_pairs([("A0", "B3")], "copy")
    tables, split = run_splitter(published, ties=ties)
    assert split.tolist() == published["source_split"].tolist()
    leaks = summarise_leaks(find_leaks(tables["splits"], ties))
    assert leaks[["finding", "split", "images"]].to_numpy().tolist() == [
        ["unit-leak", "test", 2],
        ["genus-organ-leak", "test", 4],
        ["genus-organ-leak", "val", 2],
        ["copy-leak", "val", 1],
    ]


def build_photos(species, observations):
    rows = [
        {"record_id": f"{species}{n}", "image_id": f"{n * 7 % 11}{species}{n}", "species": species}
        | {"group_id": f"{species}/{group}", "source": "lab", "file": str(n), "published": False}
        for n, group in enumerate(observations)
    ]
    return create_frame("candidates", rows)


def test_classification_puts_each_species_in_each_split_by_whole_observations():
    parts = {"common": range(40), "lumpy": [0, 0, 0, 1, 1, 2], "rare": range(4), "one-off": [0] * 9}
    rows = pd.concat([build_photos(*part) for part in parts.items()], ignore_index=True)
    rules = SplitSettings().for_task("classification")
    tables = assign_splits(
        rows, build_related_pairs(), create_frame("assignments"), rules, "classification"
    )
    sizes = tables["splits"].groupby(["species", "split"]).size().unstack()[list(FRACTIONS)]
    assert sizes.to_numpy().tolist() == [[32, 4, 4], [3, 2, 1]]
    assert tables["rejections"]["reason"].value_counts().to_dict() == {
        "too-few-observations": 9,
        "rare-species": 4,
    }
    extended = assign_splits(
        build_photos("common", range(70)),
        build_related_pairs(),
        tables["assignments"],
        rules,
        "classification",
    )
    assert len(extended["splits"].merge(tables["splits"], on=["record_id", "split"])) == 40


def test_genus_sample_is_seeded_and_stable():
    def split(genera, previous, seed=0):
        names = [(f"G{n}", f"G{n} {epithet}") for n in range(genera) for epithet in "ab"]
        parts = (build_photos(name, range(6)).assign(genus=genus) for genus, name in names)
        rules = SplitSettings(genus_share=0.3, seed=seed).for_task("classification")
        rows = pd.concat(parts, ignore_index=True)
        return assign_splits(rows, build_related_pairs(), previous, rules, "classification")

    first, reseeded = (split(10, create_frame("assignments"), seed) for seed in (0, 1))
    assert first["splits"]["genus"].value_counts().tolist() == [12] * 3
    assert first["rejections"]["reason"].tolist() == ["genus-not-sampled"] * 84
    assert set(first["splits"]["genus"]) != set(reseeded["splits"]["genus"])
    extended = split(30, first["assignments"], seed=1)["splits"]
    assert (len(extended), len(extended.merge(first["splits"], on=["record_id", "split"]))) == (
        108,
        36,
    )


def test_images_that_were_saved_again_keep_their_split():
    first, before = run_splitter(build_candidates("A", 20))
    rows = build_candidates("A", 26)
    _, after = run_splitter(rows.assign(image_id="new " + rows["image_id"]), first)
    assert after[before.index].equals(before)


def test_a_project_that_began_with_one_plot_gets_val_and_test_later():
    first, _ = run_splitter(build_candidates("A", 4, group_id="plot0"))
    _, split = run_splitter(
        build_candidates("A", 40, group_id=[f"plot{n // 4}" for n in range(40)]), first
    )
    assert split.value_counts().to_dict() == {"train": 28, "test": 8, "val": 4}


def test_what_a_published_split_trained_on_stays_in_train():
    first, _ = run_splitter(build_candidates("ABCD", published=True, source_split="train"))
    assert set(run_splitter(build_candidates("ABCDEF"), first)[1].filter(regex="[A-D]")) == {
        "train"
    }


def test_a_relabelled_source_moves_towards_train_and_is_not_lost():
    rows = build_candidates("ABCDE")
    rows["group_id"] = rows["genus"] + " plot"
    first, before = run_splitter(rows)
    held_out, trained = (before[before == split].index[0][0] for split in ("test", "train"))
    tables, after = run_splitter(rows.replace({"genus": {held_out: trained}}), first)
    assert tables["rejections"].empty
    assert after[f"{held_out}0"] == "train"


def test_hashed_groups_keep_their_split():
    groups = [f"lab/site {index}" for index in range(10)]
    first, before = run_splitter(build_candidates("A", 10, group_id=groups))
    hashed = hash_group_ids(first["assignments"])
    assert not hashed["member"].str.contains("site").any()
    assert hash_group_ids(hashed).equals(hashed)
    rows = build_candidates("B", 10, group_id=groups[::-1])
    assert run_splitter(rows, {"assignments": hashed})[1].tolist() == before.tolist()[::-1]
