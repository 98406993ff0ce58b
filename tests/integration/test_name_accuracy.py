import json

import pytest
from support import name_accuracy as name_accuracy
from support.backbones import open_test_backbones
from support.factories import requires_shared_data
from support.flora import resolve_name

from phytoset.taxonomy import darwin_core
from phytoset.taxonomy.orders import DEFAULT_PARENT_TAXA
from phytoset.taxonomy.resolve import resolve_names


@requires_shared_data
@pytest.mark.parametrize(
    ("file", "raw_name", "accepted"),
    [
        ("wfo/native/classification.txt", "Aster persaliens", "Aster persaliens"),
        ("wfo/native/classification.csv", "Cyperus violifolia", "Cyperus violifolia"),
        ("wfo/from-r/WFO.example.csv", "Acacia albida", "Faidherbia albida"),
        (
            "other-backbones/wcvp/wcvp_names_extract.csv",
            "Poa controversa Balansa",
            "Poa longifolia",
        ),
        ("other-backbones/wcvp/wcvp_taxon.csv", "Paederia brasiliensis", "Paederia brasiliensis"),
        ("other-backbones/col/Acacia-Taxon.tsv", "Racosperma blayanum", "Acacia blayana"),
        ("other-backbones/col/NameUsage.tsv", "Ozyptila schusteri", "Ozyptila yosemitica"),
    ],
)
def test_streamed_and_eager_reads_give_the_same_index(
    tmp_path, monkeypatch, file, raw_name, accepted
):
    (eager_backbone,) = open_test_backbones(
        tmp_path / "whole", name_accuracy.TAXONOMY_DATA_DIRECTORY / file
    )
    monkeypatch.setattr(darwin_core, "STREAMING_THRESHOLD_BYTES", 0)
    (streamed_backbone,) = open_test_backbones(
        tmp_path / "pieces", name_accuracy.TAXONOMY_DATA_DIRECTORY / file
    )
    assert resolve_name(raw_name, [streamed_backbone])[1] == accepted
    assert eager_backbone.index.to_table().equals(streamed_backbone.index.to_table())


@requires_shared_data
def test_wcvp_names_resolve_to_accepted_species(tmp_path):
    file = "other-backbones/wcvp/wcvp_names_extract.csv"
    rows = name_accuracy.read_cases(file).astype(str).set_index("plant_name_id")
    species = rows["genus"] + " " + rows["species"]
    rows = rows[rows["accepted_plant_name_id"].isin(rows.index)]
    expected = species[rows["accepted_plant_name_id"]].to_numpy()
    raw_name = rows["taxon_name"] + " " + rows["taxon_authors"]
    actual = resolve_names(
        raw_name, open_test_backbones(tmp_path, name_accuracy.TAXONOMY_DATA_DIRECTORY / file)
    )["species"]
    is_correct = actual.str.replace("× ", "") == expected
    assert is_correct.mean() > 0.99
    assert (actual.notna() & ~is_correct).mean() < 0.001


@requires_shared_data
def test_default_classes_agree_with_plantclef():
    classes, orders = (
        json.loads(
            (name_accuracy.TAXONOMY_DATA_DIRECTORY / f"plantclef/2022/{rank}.json").read_bytes()
        )
        for rank in ("class", "order")
    )
    assert all(
        species[0] in classes[DEFAULT_PARENT_TAXA["class"][order]]
        for order, species in orders.items()
    )


@requires_shared_data
def test_tpc268_vectors_are_reproduced():
    actual, expected = name_accuracy.compute_tpc268_vectors()
    assert len(actual) == 242
    assert actual == expected


@requires_shared_data
def test_parsing_agrees_with_other_parsers():
    assert (name_accuracy.evaluate_parser().groupby("suite")["agrees"].mean() >= 0.98).all()


@requires_shared_data
@pytest.mark.parametrize("with_authors", [True, False])
def test_real_misspellings_are_corrected_and_absent_species_are_not(with_authors):
    taxa = name_accuracy.evaluate_red_list(with_authors)
    assert taxa["wrong"].mean() <= 0.01
    assert taxa["right"].sum() / taxa["has_answer"].sum() >= 0.85
    assert name_accuracy.evaluate_absent_species(with_authors)["wrong"].mean() <= 0.002


@requires_shared_data
def test_plantnet300k_names_merge_into_its_binomials():
    taxa, merged = name_accuracy.resolve_plantnet300k()
    assert (len(taxa), taxa["accepted_name"].nunique()) == (1081, 1019)
    assert len(merged) - merged["accepted_name"].nunique() == 1081 - 1019
