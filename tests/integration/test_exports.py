import csv
import hashlib
import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from ruamel.yaml import YAML
from support.builds import query_rows
from support.export_project import (
    CREDIT,
    SECRET,
    build_export_project,
    convert_to_classification,
)
from support.factories import (
    read_source_tables,
    write_file,
)

from phytoset.errors import InputError
from phytoset.exports import contents, huggingface
from phytoset.exports.checksums import verify_export
from phytoset.exports.write import EXPORT_FORMATS, export
from phytoset.images import decode_image
from phytoset.sources.recognise import recognise
from phytoset.sources.survey import survey
from phytoset.store import Store, ledgers


@pytest.fixture(scope="module")
def built_project(tmp_path_factory):
    return build_export_project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="module")
def export_directories(built_project, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    return {
        format: export(format, directory / format, built_project[0]).output_directory
        for format in EXPORT_FORMATS
    }


@pytest.fixture
def copied_store(built_project, tmp_path):
    """A copy that a test may modify."""
    store = Store.open(shutil.copytree(built_project[0].root, tmp_path / "store"))
    return store, store.get_release()


@pytest.fixture
def load_dataset(tmp_path, monkeypatch):
    for variable in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"):
        monkeypatch.setenv(variable, "1")
    import datasets

    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return lambda directory: datasets.load_dataset(
        str(directory), cache_dir=str(tmp_path / "cache")
    )


def read_export_table(directory, name="samples"):
    return pd.read_parquet(directory / f"tables/{name}.parquet")


def get_sorted_points(instances, record_id):
    actual = instances.loc[instances["record_id"] == record_id, ["x", "y"]]
    return sorted(actual.round(2).to_numpy().tolist())


def has_same_pixels(image, release, image_id):
    return np.array_equal(image.convert("RGB"), decode_image(release.get_image_path(image_id)))


@pytest.mark.parametrize("format", ["tpc268", "fsc147", "coco", "yolo"])
def test_reader_round_trips_counts_points_and_splits(
    built_project, export_directories, format, tmp_path
):
    release, directory = (
        built_project[1],
        shutil.copytree(export_directories[format], tmp_path / "export"),
    )
    samples = read_export_table(directory)
    assert recognise(directory)["format"] == format
    keys = {}
    if by_class := format in ("coco", "yolo"):
        names = sorted(set(samples["taxon"] + " " + samples["organ"]))
        keys = {"targets": [{"classes": [name]} for name in names]}
    tables = read_source_tables(directory, format, **keys)
    assert tables["rejections"].empty
    assert set(samples["record_id"]) == set(release.samples["record_id"])
    assert tables["records"]["count"].sum() == release.samples["count"].sum()
    records = tables["records"].set_index(["file", "target"])
    for sample in release.samples.merge(samples[["record_id", "path", "label"]]).itertuples():
        record = records.loc[sample.path, sample.label if by_class else 0]
        assert (record["count"], record["source_split"]) == (sample.count, sample.split)
        expected = get_sorted_points(release.instances, sample.record_id)
        assert np.allclose(get_sorted_points(tables["instances"], record["record_id"]), expected)
        assert has_same_pixels(Image.open(directory / sample.path), release, sample.image_id)
        if format == "tpc268":
            assert (record["name"], record["organ"]) == (sample.taxon, sample.organ)


def test_tpc268_has_the_taxon_ids_and_vectors_of_the_release(built_project, export_directories):
    directory = export_directories["tpc268"] / "annotations"
    ids = json.loads((directory / "tpc268_taxonomy_ids.json").read_text())
    vectors = json.loads((directory / "tpc268_taxonomy_vectors.json").read_text())
    for sample in built_project[1].samples.itertuples():
        assert vectors[sample.taxon] == list(sample.taxon_vector)
        assert ids["Species"][sample.species] == vectors[sample.taxon][6]


def test_borrowed_exemplars_are_listed_separately(built_project, export_directories):
    directory = export_directories["fsc147"]
    names = read_export_table(directory).set_index("source")["file_name"]
    entry = json.loads((directory / "annotation_FSC147_384.json").read_text())[names["few"]]
    assert len(entry["box_examples_coordinates"]) == 1
    assert [box["image"] for box in entry["borrowed_examples"]] == [names["many"]] * 2
    assert "borrow exemplars from another image: 1." in (directory / "README.md").read_text()


def test_pycocotools_loads_one_image_for_all_its_targets(built_project, export_directories):
    for split, samples in built_project[1].samples.groupby("split"):
        coco = COCO(export_directories["coco"] / f"annotations/instances_{split}.json")
        assert len(coco.imgs) == samples["image_id"].nunique()
        for taxon, count in samples.groupby("taxon")["count"].sum().items():
            assert len(coco.getAnnIds(catIds=coco.getCatIds([f"{taxon} fruit"]))) == count
        for image in coco.imgs.values():
            pixels = cv2.imread(
                str(export_directories["coco"] / "images" / split / image["file_name"])
            )
            assert pixels.shape[:2] == (image["height"], image["width"])


def test_datasets_loads_every_shard(built_project, load_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface, "SHARD_BYTES", 1)
    monkeypatch.setattr(huggingface, "ROW_GROUP_PIXELS", 20_000)
    monkeypatch.setattr(contents, "OBJECT_BATCH_SIZE", 70)
    store, release = built_project
    directory = export("huggingface", tmp_path / "out", store).output_directory
    assert len(list(directory.glob("data/train-*"))) > 1
    actual = {}
    for split, part in load_dataset(directory).items():
        for row in part:
            actual[row["record_id"]] = split.removesuffix("idation")
            assert sorted(row["points"]) == get_sorted_points(release.instances, row["record_id"])
            assert (len(row["boxes"]), len(row["exemplars"])) == (row["count"], 3)
            assert part.features["label"].int2str(row["label"]) == f"{row['taxon']} fruit"
            assert has_same_pixels(row["image"], release, row["image_id"])
    assert actual == dict(release.samples[["record_id", "split"]].to_numpy())


@pytest.mark.parametrize("format", EXPORT_FORMATS)
@pytest.mark.filterwarnings("ignore:The inplace keyword")  # in mlcroissant
def test_mlcroissant_loads_samples_with_their_images(built_project, export_directories, format):
    import mlcroissant

    release = built_project[1]
    dataset = mlcroissant.Dataset(export_directories[format] / "croissant.json")
    records = list(dataset.records("samples"))
    actual = {r["samples/record_id"].decode(): r["samples/count"] for r in records}
    assert actual == dict(release.samples[["record_id", "count"]].to_numpy())
    for record in records:
        assert has_same_pixels(
            record["samples/image"], release, record["samples/image_id"].decode()
        )
    assert len(list(dataset.records("instances"))) == len(release.instances)


def test_a_classification_release_keeps_names_status_and_splits(
    copied_store, load_dataset, tmp_path
):
    store, release = convert_to_classification(*copied_store)
    directory = export("plantnet300k", tmp_path / "folders", store).output_directory
    columns = ["taxon", "split", "license", "organ"]
    expected = sorted(release.samples[columns].to_numpy().tolist())
    records = read_source_tables(directory, "plantnet300k")["records"]
    actual = records[["name", "source_split", "license", "organ"]]
    assert sorted(actual.to_numpy().tolist()) == expected
    species = pd.read_csv(directory / "species_metadata.csv").set_index("full_species")
    assert species["iucn_status"].dropna().to_dict() == {"Zea mays": "EN"}
    assert len(list(directory.glob("images/*/*"))) == release.samples["split"].nunique() * len(
        species
    )

    splits = load_dataset(export("huggingface", tmp_path / "hub", store).output_directory)
    loaded = pd.concat(part.to_pandas() for part in splits.values())
    assert sorted(loaded[columns].to_numpy().tolist()) == expected
    assert set(loaded["conservation_status"].dropna()) == {"EN"}
    assert "latitude" not in loaded
    with pytest.raises(InputError, match="is for classification"):
        export("yolo", tmp_path / "boxes", store)


@pytest.mark.parametrize("format", EXPORT_FORMATS)
def test_export_contains_no_location(built_project, export_directories, format):
    for path in export_directories[format].rglob("*.*"):
        assert SECRET not in str(path)
        parquet = path.suffix == ".parquet"
        content = str(pd.read_parquet(path).to_dict()).encode() if parquet else path.read_bytes()
        assert SECRET.encode() not in content
        assert str(built_project[0].root.parent).encode() not in content


def test_keep_metadata_keeps_tags_and_names_but_no_orientation(built_project, tmp_path):
    store, release = built_project
    directory = export("yolo", tmp_path / "out", store, keep_metadata=True).output_directory
    for sample in read_export_table(directory).query("source == 'mixed'").itertuples():
        image = Image.open(directory / sample.path)
        assert SECRET in sample.file
        assert image.getexif().get_ifd(0x8825)[1] == "N"
        assert has_same_pixels(ImageOps.exif_transpose(image), release, sample.image_id)
        assert has_same_pixels(image, release, sample.image_id)


def test_credits_and_card_escape_user_text(export_directories):
    directory = export_directories["huggingface"]
    with (directory / "CREDITS.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {row["credit"] for row in csv.DictReader(file)} == {"", f"'{CREDIT}"}
    assert set(read_export_table(directory)["credit"].dropna()) == {CREDIT}
    _, front_matter, card = (directory / "README.md").read_text().split("---\n", 2)
    assert YAML().load(front_matter)["license"] == ["cc-by-4.0", "cc0-1.0", "other", "unknown"]
    assert 'pretty_name: "no"' in front_matter
    assert "<" not in card
    assert r'("x") \| &lt;script&gt;alert(1)&lt;/script&gt; \# \[a\](b) |' in card
    assert "| academic use only | 4 | no |" in card


def test_shareable_export_has_no_exemplar_on_excluded_images(built_project, tmp_path):
    result = export("tpc268", tmp_path / "out", built_project[0], shareable=True)
    assert result.licenses == {"CC-BY-4.0": 4, "CC0-1.0": 4}
    assert result.left_out == {"not openly licensed": 9}
    samples, exemplars = (
        read_export_table(result.output_directory),
        read_export_table(result.output_directory, "exemplars"),
    )
    assert set(exemplars["record_id"]) == set(samples["record_id"])
    assert set(exemplars["image_id"]) == set(samples["image_id"])
    assert set(read_export_table(result.output_directory, "instances")["record_id"]) == set(
        samples["record_id"]
    )
    sql = f"SELECT image_id FROM exports WHERE folder = '{result.output_directory}'"
    assert {image_id for (image_id,) in query_rows(built_project[0], sql)} == set(
        samples["image_id"]
    )


def test_exemplars_on_a_withdrawn_image_are_reassigned(copied_store, tmp_path):
    store, release = copied_store
    samples = release.samples.set_index("source")
    few, many = samples.loc["few"], samples.loc["many"]
    is_selected = release.samples["source"].isin(["zea", "few"])
    new_values = {"taxon": "Zea mays", "split": "train"}
    changed = {
        name: release.samples[name].mask(is_selected, value) for name, value in new_values.items()
    }
    release.samples.assign(**changed).to_parquet(release.directory / "samples.parquet")
    ledgers.append_rows(store, "withdrawn", [{"image_id": many["image_id"], "detail": "asked"}])
    release.get_image_path(many["image_id"]).unlink()
    result = export("coco", tmp_path / "out", store)
    assert result.left_out == {"withdrawn": 1}
    exemplars = (
        read_export_table(result.output_directory, "exemplars")
        .set_index("record_id")
        .loc[few["record_id"]]
    )
    assert exemplars["borrowed"].tolist() == [False, True, True]
    assert exemplars["derived"].tolist() == [True, False, False]
    assert set(exemplars["image_id"][1:]) <= set(samples.loc["zea", "image_id"])


def test_failed_export_leaves_no_files_and_reports_the_cause(copied_store, tmp_path):
    store, release = copied_store
    user_file = write_file(tmp_path / "taken/notes.txt", "mine")
    for occupied_path in (user_file.parent, user_file):
        with pytest.raises(InputError, match="not an empty directory"):
            export("coco", occupied_path, store)
    with pytest.raises(InputError, match="Did you mean 'coco'"):
        export("cocoa", tmp_path / "out", store)
    image = write_file(release.get_image_path(release.samples["image_id"].iloc[-1]), b"rot")
    with pytest.raises(InputError, match="is damaged"):
        export("coco", tmp_path / "out", store)
    image.unlink()
    with pytest.raises(InputError, match=r"lacks 1 images .* `gc`"):
        export("coco", tmp_path / "out", store)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["store", "taken"]
    assert user_file.read_text() == "mine"


def test_a_counting_release_is_a_torch_dataset(built_project):
    from torch.utils.data import DataLoader

    from phytoset.exports.torch_dataset import CountingDataset

    store, release = built_project
    for split, samples in release.samples.set_index("record_id").groupby("split"):
        loader = DataLoader(CountingDataset(store.root, split), batch_size=4, collate_fn=list)
        items = [item for batch in loader for item in batch]
        assert [item["record_id"] for item in items] == samples.index.tolist()
        for item, sample in zip(items, samples.itertuples(), strict=True):
            assert item["image"].shape == (3, sample.height, sample.width)
            assert item["exemplars"].shape == (3, 3, 64, 64)
            assert len(item["exemplar_boxes"]) == min(3, sample.count)
            expected = get_sorted_points(release.instances, sample.Index)
            assert np.allclose(sorted(item["points"].tolist()), expected)


def test_reader_round_trips_the_hugging_face_export(
    built_project, export_directories, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tables = survey(export_directories["huggingface"], tmp_path)
    records = tables["records"].rename(columns={"name": "taxon", "source_split": "split"})
    columns = ["taxon", "organ", "split", "count", "license"]
    assert sorted(records[columns].to_numpy().tolist()) == sorted(
        built_project[1].samples[columns].to_numpy().tolist()
    )
    geometry = ["x", "y", "x0", "y1"]
    actual, expected = (
        rows[geometry].to_numpy().tolist()
        for rows in (tables["instances"], built_project[1].instances)
    )
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize("format", EXPORT_FORMATS)
def test_checksums_cover_every_file(export_directories, format):
    directory = export_directories[format]
    lines = (directory / "SHA256SUMS").read_text("utf-8").splitlines()
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != "SHA256SUMS")
    assert sorted(lines) == sorted(
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.relative_to(directory).as_posix()}"
        for path in files
    )
    assert verify_export(directory) == []


def test_coco_masks_are_the_boxes(export_directories):
    coco = COCO(export_directories["coco"] / "annotations/instances_train.json")
    assert coco.anns
    for annotation in coco.anns.values():
        rows, columns = np.nonzero(coco.annToMask(annotation))
        x, y, width, height = annotation["bbox"]
        extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert extent == pytest.approx([x, y, x + width, y + height], abs=1)


CITATION = {
    "title": "Fruit & seeds",
    "authors": [{"name": "Family, Given", "orcid": "0000-0000-0000-000X"}, "Fruit and Seed Lab"],
    "version": "1.10.0",
    "doi": "https://doi.org/10.5555/12345678",
    "date": "2026-03-04",
}


def export_with_citation(store, tmp_path, **settings):
    write_file(tmp_path / "phytoset.yaml", {"citation": CITATION} | settings)
    directory = export("yolo", tmp_path / "out", store).output_directory
    return directory, YAML(typ="safe").load(directory / "CITATION.cff")


def test_citation_reaches_the_card_croissant_and_cff(copied_store, tmp_path):
    import mlcroissant

    store, release = copied_store
    directory, cff = export_with_citation(store, tmp_path)
    taxa = sorted(release.samples["taxon"].unique())
    orcid = "https://orcid.org/0000-0000-0000-000X"
    assert cff["authors"] == [
        {"family-names": "Family", "given-names": "Given", "orcid": orcid},
        {"name": "Fruit and Seed Lab"},
    ]
    keys = ["version", "doi", "date-released", "keywords"]
    assert [cff[key] for key in keys] == ["1.10.0", "10.5555/12345678", "2026-03-04", taxa]
    metadata = mlcroissant.Dataset(directory / "croissant.json").metadata
    assert [creator.name for creator in metadata.creators] == [
        "Family, Given",
        "Fruit and Seed Lab",
    ]
    assert (metadata.url, metadata.version) == ("https://doi.org/10.5555/12345678", "1.10.0")
    assert (metadata.date_published.year, metadata.keywords) == (2026, taxa)
    assert "author = {Family, Given and {Fruit and Seed Lab}}" in metadata.cite_as
    card = (directory / "README.md").read_text("utf-8")
    assert r"title = {{Fruit \& seeds}}" in card
    assert all(f"| {taxon} |" in card for taxon in taxa)


def test_export_without_citation_has_the_required_fields(built_project, export_directories):
    directory, release = export_directories["yolo"], built_project[1]
    croissant = json.loads((directory / "croissant.json").read_text())
    assert (directory / croissant["url"]).is_file()
    assert croissant["creator"] == [{"@type": "sc:Organization", "name": "The no project"}]
    assert croissant["datePublished"] == release.manifest["created"][:10]
    cff = YAML(typ="safe").load(directory / "CITATION.cff")
    assert (cff["title"], cff["version"]) == ("no", release.id)


def test_doi_of_another_release_is_not_cited(copied_store, tmp_path):
    store, release = copied_store
    ledgers.append_rows(store, "tags", [{"tag": "v1", "release_id": "f" * 16}])
    _, cff = export_with_citation(store, tmp_path, citation=CITATION | {"release": "v1"})
    assert ("doi" in cff, cff["version"], len(cff["authors"])) == (False, release.id, 2)


def test_citation_of_another_project_is_not_used(copied_store, tmp_path):
    _, cff = export_with_citation(copied_store[0], tmp_path, sources={"unrelated": {}})
    assert ("doi" in cff, cff["authors"]) == (False, [{"name": "The no project"}])


@pytest.mark.parametrize(
    ("citation", "message"),
    [({"version": 1.10}, "quotation marks"), ({"doi": "zenodo.1"}, "doi: 'zenodo.1' is not a DOI")],
)
def test_invalid_citation_is_rejected(copied_store, tmp_path, citation, message):
    with pytest.raises(InputError, match=message):
        export_with_citation(copied_store[0], tmp_path, citation=citation)
