"""Published datasets through the whole graph, with generated images under their real names."""

import json
import shutil

import pandas as pd
from support.builds import build_project, query_rows
from support.factories import (
    SHARED_DATA_DIRECTORY,
    requires_shared_data,
    write_file,
    write_random_image,
)

CORNERS = [[[x, 2], [x, 19], [x + 17.125, 19], [x + 17.125, 2]] for x in (1, 30, 60, 70)]
POINTS = [[5.123, 5], [5.123, 5], [-3, 90], [40, 9]]


def write_published_project(directory, format, **settings):
    source = {"format": format, "path": "data", "split": "published"}
    return write_file(directory / "phytoset.yaml", {"sources": {"given": source}, **settings})


@requires_shared_data
def test_tpc268_stays_as_published_and_its_leaks_are_reported(tmp_path):
    data = shutil.copytree(
        SHARED_DATA_DIRECTORY / "tpc268", tmp_path / "data", copy_function=shutil.copyfile
    )
    lists = {
        s: (data / f"splits/tpc268_{s}.txt").read_text().split() for s in ("train", "val", "test")
    }
    selected_taxa = ("Quercus", "Malus_domestica", "Acacia_tortilis")
    entries = pd.DataFrame(
        [(line.replace("\\", "/"), split) for split, lines in lists.items() for line in lines],
        columns=["path", "split"],
    )
    entries = entries[entries["path"].str.contains("|".join(selected_taxa))]
    entries = entries.groupby(entries["path"].str.rpartition("/")[0]).head(2)
    paths = [write_random_image(data / "TPC-268" / path) for path in entries["path"]]
    shutil.copy(paths[0], paths[-1])
    entry = {"points": POINTS, "box_examples_coordinates": CORNERS[:3]}
    write_file(data / "annotations/tpc268_annotations.json", {path.name: entry for path in paths})
    checklist = {"backbones": [str(SHARED_DATA_DIRECTORY / "field/checklist.csv")]}
    settings = {"taxonomy": checklist, "quality": {"min_instances": 9}, "budget": "smoke"}
    store, release = build_project(
        write_published_project(tmp_path, "tpc268", **settings), "report"
    )

    samples = release.samples
    assert dict(samples[["file", "split"]].to_numpy()) == {
        f"TPC-268/{path}": split for path, split in entries.to_numpy()
    }
    vectors = json.loads((data / "annotations/tpc268_taxonomy_vectors.json").read_bytes())
    published_samples = samples[samples["taxon"].isin(vectors)]
    assert (
        published_samples["taxon_vector"].map(list).tolist()
        == published_samples["taxon"].map(vectors).tolist()
    )
    assert {"Acacia tortilis", "Malus domestica"} <= set(samples["taxon"])
    assert release.instances[["x", "y"]].to_numpy().tolist() == POINTS * len(samples)
    assert set(release.exemplars["x1"]) == {18.125, 47.125, 77.125}
    assert query_rows(store, "SELECT DISTINCT protocol FROM benchmark") == [("published split",)]
    assert {"genus-organ-leak", "copy-leak"} <= {
        f for (f,) in query_rows(store, "SELECT finding FROM leaks")
    }


@requires_shared_data
def test_fsc147s_categories_are_the_units(tmp_path):
    indexes = SHARED_DATA_DIRECTORY / "counting/named-source-metadata/fsc147"
    data = shutil.copytree(indexes, tmp_path / "data", copy_function=shutil.copyfile)
    splits = json.loads((data / "Train_Test_Val_FSC_147.json").read_bytes())
    names = {name: split for split in ("train", "val", "test") for name in splits[split][:2]}
    for name in names:
        write_random_image(data / "images_384_VarV2" / name)
    entry = {"points": POINTS, "box_examples_coordinates": CORNERS}
    write_file(data / "annotation_FSC147_384.json", dict.fromkeys(names, entry))
    _, release = build_project(
        write_published_project(tmp_path, "fsc147", models=["constant"]), "report"
    )
    samples = release.samples.set_index(release.samples["file"].str.rpartition("/")[2])
    assert samples["split"].to_dict() == names
    assert samples.loc["2.jpg", ["unit", "genus"]].fillna("").tolist() == [
        "sea shells / object",
        "",
    ]
    assert len(release.exemplars) == 4 * len(names)


def test_plantnet300k_keeps_classes_that_share_a_binomial(tmp_path):
    species = ["Zea mays L.", "Zea mays subsp. mexicana (Schrad.) Iltis"]
    table = "".join(f"{n},{name},Zea mays,Zea,Poaceae,LC\n" for n, name in enumerate(species))
    header = "species_id,full_species,species,genus,family,iucn_status\n"
    write_file(tmp_path / "data/species_metadata.csv", header + table)
    lines = ["species_id,PN_observation_id,organ,author,license,split,PN_hash"]
    for index, split in enumerate(["train", "train", "val", "test"]):
        write_random_image(tmp_path / f"data/images/{split}/000{index % 2}/h{index}.jpg")
        lines.append(f"{index % 2},{index},habit,A,cc-by-sa,{split},h{index}")
    write_file(tmp_path / "data/plantnet300K_metadata.csv", "\n".join(lines))
    settings = {"task": "classification", "quality": {"content_filter": False}}
    store, release = build_project(
        write_published_project(tmp_path, "plantnet300k", **settings), "report"
    )
    assert release.samples["taxon"].value_counts().to_dict() == dict.fromkeys(species, 2)
    assert set(release.samples["conservation_status"]) == {"LC"}
    assert set(query_rows(store, "SELECT model, split, protocol FROM benchmark")) == {
        ("dinov2-head", split, "published split") for split in ("val", "test")
    }
    assert "dinov2-head" in store.report_path.read_text("utf-8").partition("<h2>Benchmark</h2>")[2]
