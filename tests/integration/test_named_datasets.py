"""The named datasets: real index files where we have them, and generated ones for the rest."""

import shutil

import h5py
import numpy as np
import pytest
from scipy.io import savemat
from support.factories import (
    SHARED_DATA_DIRECTORY,
    get_counts_by_file,
    get_rejection_reasons,
    requires_shared_data,
    write_file,
    write_random_image,
)
from support.source_loading import (
    isolated_user_cache,  # noqa: F401
    load_source,
    write_plantclef_table,
)
from support.tool_exports import format_via_csv, get_boxes, get_rows

from phytoset.errors import InputError
from phytoset.sources.survey import survey

INDEXES = SHARED_DATA_DIRECTORY / "counting/named-source-metadata"
CORNERS = [[1.125, 2], [1.125, 9], [7, 9], [7, 2]]


@requires_shared_data
def test_tpc268_is_listed_from_its_lists_alone(tmp_path):
    listed = survey(SHARED_DATA_DIRECTORY / "tpc268", tmp_path)["listed"]
    assert listed["source_split"].value_counts().to_dict() == {
        "train": 7000,
        "test": 2000,
        "val": 1000,
    }
    assert len(listed.drop_duplicates(["name", "organ"])) == 269


@requires_shared_data
def test_mtc_is_listed_from_its_lists_alone(tmp_path):
    listed = survey(INDEXES / "maize_counting_dataset", tmp_path)["listed"]
    assert listed["source_split"].value_counts().to_dict() == {"train": 186, "test": 175}


@requires_shared_data
def test_tpc268_keeps_its_points_exemplars_and_ids_exactly(tmp_path):
    shutil.copytree(
        SHARED_DATA_DIRECTORY / "tpc268",
        tmp_path,
        dirs_exist_ok=True,
        copy_function=shutil.copyfile,
    )
    listed = survey(tmp_path, tmp_path / ".cache")["listed"].groupby("name")["file"].first()
    files = [listed["Acacia tortilis"], listed["Malus domestica"], "Zea_mays/seed/extra.jpg"]
    points = [[5.123, 5], [5.123, 5], [-3, 90]]
    entry = {"points": points, "box_examples_coordinates": [CORNERS] * 3}
    names = [write_random_image(tmp_path / "TPC-268" / file).name for file in files]
    write_file(tmp_path / "annotations/tpc268_annotations.json", dict.fromkeys(names, entry))
    tables = load_source(tmp_path, "tpc268")
    assert get_rows(tables["records"], "name", "count", "published", "scale", "license")[0] == [
        *("Acacia tortilis", 3, True, "", "CC-BY-NC-4.0")
    ]
    assert get_rows(tables["instances"], "x", "y") == points * 2
    assert get_boxes(tables["given_exemplars"]) == [[1.125, 2, 7, 9]] * 6
    assert get_rows(tables["given_taxa"], "family", "genus") == [
        ["", "Acacia"],
        ["Rosaceae", "Malus"],
    ]
    assert tables["given_taxa"]["taxon_vector"][1].tolist() == [1, 1, 1, 14, 39, 113, 136]
    assert get_rejection_reasons(tables)[f"TPC-268/{files[2]}"] == "no-published-split"
    assert set(get_counts_by_file(load_source(tmp_path, format="tpc268")).values()) == {1}


@requires_shared_data
def test_fsc147_has_categories_and_no_taxa(tmp_path):
    shutil.copytree(INDEXES / "fsc147", tmp_path / "data", copy_function=shutil.copyfile)
    entry = {"points": [[5, 5]], "box_examples_coordinates": [CORNERS] * 4, "H": 1065, "W": 1300}
    names = [write_random_image(tmp_path / f"images_384_VarV2/{n}.jpg").name for n in (2, 7)]
    write_file(tmp_path / "annotation_FSC147_384.json", dict.fromkeys(names, entry))
    tables = load_source(tmp_path, "fsc147")
    assert get_rows(tables["records"], "name", "category", "source_split", "count") == [
        ["", "sea shells", "test", 1],
        ["", "peppers", "train", 1],
    ]
    assert tables["given_exemplars"]["exemplar"].tolist() == [0, 1, 2, 3] * 2


@pytest.mark.parametrize("whole", [0, 1])
@pytest.mark.parametrize("table", ["csv", pytest.param("workbook", marks=requires_shared_data)])
def test_a_stoma_counts_once_however_the_classes_are_numbered(tmp_path, whole, table):
    if table == "csv":
        text = "FileName,Species,ScientificName\nSTMHD0806,American elm,Ulmus americana Planch\n"
        write_file(tmp_path / "Labeled Stomatal Images.csv", text)
    else:
        shutil.copy(INDEXES / "tree-leaf-stomata/Hardwood_and_Populus_datasets.xlsx", tmp_path)
    write_random_image(tmp_path / "all/STMHD0806.jpg")
    lines = [f"{whole} .2 .5 .2 .2", f"{1 - whole} .2 .5 .1 .1", f"{whole} .7 .5 .2 .2"]
    write_file(tmp_path / "all/STMHD0806.txt", "\n".join(lines))
    write_file(tmp_path / "all/classes.txt", "whole_stomata\nstomata")
    records = load_source(tmp_path, "tree-leaf-stomata")["records"]
    assert get_rows(records, "name", "organ", "count") == [["Ulmus americana Planch", "stoma", 2]]


@requires_shared_data
def test_mtc_uav_takes_each_images_own_rows_and_its_lists(tmp_path):
    for name in ("train.txt", "val.txt"):
        shutil.copy(INDEXES / "maize_tassels_counting_uav_dataset" / name, tmp_path)
    point = {"name": "point", "cx": 5, "cy": 5}
    tables = {
        "DJI_0802 (2)": [("DJI_0802 (2).JPG", point), ("DJI_0397.JPG", point | {"cx": 9})],
        "DJI_0397": [("DJI_0397.JPG", {})],
    }
    for name, regions in tables.items():
        write_random_image(tmp_path / f"images/{name}.JPG")
        write_file(tmp_path / f"labels/{name}.csv", format_via_csv(regions))
    assert get_rows(
        load_source(tmp_path, "mtc-uav")["records"], "name", "scale", "source_split", "count"
    ) == [
        ["Zea mays", "remote-sensing", "val", 0],
        ["Zea mays", "remote-sensing", "train", 1],
    ]


def test_mtc_reads_boxes_points_and_empty_files(tmp_path):
    arrays = [[[10, 10, 5, 7]], [[3, 4], [30, 40]], np.zeros((0, 0)), None]
    for index, array in enumerate(arrays):
        name = f"T0001_XM_20120805120252_0{index}"
        write_random_image(tmp_path / f"trainval/images/{name}.jpg")
        path = write_file(tmp_path / f"trainval/labels/{name}.mat", b"damaged")
        if array is not None:
            savemat(path, {"annotation": {"filename": name, "bndbox": np.array(array)}})
    tables = load_source(tmp_path, "mtc")
    assert get_rows(tables["records"], "count", "source_split") == [[n, "train"] for n in (1, 2, 0)]
    assert get_rows(tables["instances"], "x", "y") == [[12, 13], [3, 4], [30, 40]]
    assert list(get_rejection_reasons(tables).values()) == ["unreadable-labels"]


def test_cvppp_reads_from_hdf5_and_a3_is_tobacco(tmp_path):
    label = np.zeros((20, 30), np.uint8)
    label[2:6, 2:6], label[2:6, 6:9] = 1, 2
    with (
        h5py.File(tmp_path / "CVPPP2017_training_images.h5", "w") as images,
        h5py.File(tmp_path / "CVPPP2017_training_truth.h5", "w") as truth,
    ):
        for plant in ("A1/plant001", "A3/plant001"):
            images[f"{plant}/rgb"] = np.full((20, 30, 4), ord(plant[1]), np.uint8)
            images[f"{plant}/rgb_filename"] = b"plant001_rgb.png"
            truth[f"{plant}/label"], truth[f"{plant}/count"] = label, 2
    assert get_rows(
        load_source(tmp_path, "cvppp")["records"], "file", "name", "organ", "count"
    ) == [
        ["training/A1/plant001_rgb.png", "Arabidopsis thaliana", "leaf", 2],
        ["training/A3/plant001_rgb.png", "Nicotiana tabacum", "leaf", 2],
    ]


@requires_shared_data
def test_plantnet300k_version_1(tmp_path):
    shutil.copy(
        SHARED_DATA_DIRECTORY / "taxonomy/plantnet300k/plantnet300K_species_id_2_name.json",
        tmp_path,
    )
    write_random_image(tmp_path / "images_val/1355868/ab.jpg")
    assert get_rows(load_source(tmp_path, "plantnet300k")["records"], "name", "source_split") == [
        ["Lactuca virosa L.", "val"]
    ]
    entry = {"species_id": "1355868", "obs_id": 4, "organ": "bark", "license": "cc-by-sa"}
    write_file(
        tmp_path / "plantnet300K_metadata.json", {"ab": entry | {"author": "A", "split": "val"}}
    )
    records = load_source(tmp_path, "plantnet300k")["records"]
    assert get_rows(records, "group_id", "organ", "license", "credit", "count", "published") == [
        ["lab/4", "bark", "CC-BY-SA", "A", "", True]
    ]


def test_plantnet300k_version_2(tmp_path):
    write_random_image(tmp_path / "images/test/0000/ab.jpg")
    header = "species_id,PN_observation_id,organ,author,license,split,PN_hash"
    write_file(tmp_path / "plantnet300K_metadata.csv", f"{header}\n0,4,leaf,A,cc-by-nc,test,ab\n")
    species = "species_id,full_species,species,genus,family\n0,Zea mays L.,Zea mays,Zea,Poaceae\n"
    write_file(tmp_path / "species_metadata.csv", species)
    tables = load_source(tmp_path, "plantnet300k")
    assert get_rows(tables["records"], "name", "source_split") == [["Zea mays L.", "test"]]
    assert get_rows(tables["given_taxa"], "family", "species") == [["Poaceae", "Zea mays"]]


def test_plantclef_fetches_only_what_passes_the_filters_and_only_once(tmp_path, httpserver):
    directory = tmp_path / "clef"
    content = write_random_image(tmp_path / "a.jpg").read_bytes()
    httpserver.expect_request("/a").respond_with_data(content)
    httpserver.expect_request("/e").respond_with_data("<html>gone</html>")
    only = {"taxa": "poaceae", "organs": "leaves", "licenses": "CC BY-SA"}
    write_plantclef_table(directory, httpserver.url_for("").rstrip("/"))
    load_source(directory, "plantclef", fetch=True, only=only)
    tables = load_source(directory, "plantclef", fetch=True, only=only)
    assert sorted(request.path for request, _ in httpserver.log) == ["/a", "/e", "/e"]
    assert get_rows(tables["records"], "file", "name", "credit", "group_id", "count") == [
        ["fetched/a.jpg", "Zea mays L.", "Ré", "lab/9", ""]
    ]
    assert get_rejection_reasons(tables) == {"e.jpg": "missing-image"}
    assert get_rows(tables["given_taxa"], "family", "species") == [["Poaceae", "Zea mays"]]


def test_plantclef_2022_and_the_older_xml(tmp_path):
    write_random_image(tmp_path / "new/images/7/a.jpg")
    write_random_image(tmp_path / "old/1.jpg")
    header = "classid;image_path;species;genus;family;order;class;gbif_occurrence_id"
    write_file(
        tmp_path / "new/t.csv", f"{header}\n7;7/a.jpg;Zea mays L.;Zea;Poaceae;Poales;Liliopsida;"
    )
    fields = "<Species>Zea mays L.</Species><Content/><Vote>4</Vote><ClassId>7</ClassId>"
    write_file(tmp_path / "old/1.xml", f"<Image>{fields}<LearnTag>Train</LearnTag></Image>")
    assert get_rows(load_source(tmp_path / "new", "plantclef")["given_taxa"], "class") == [
        ["Liliopsida"]
    ]
    records = load_source(tmp_path / "old", "plantclef")["records"]
    assert get_rows(records, "name", "organ", "rating", "source_split") == [
        ["Zea mays L.", "", 0.8, "train"]
    ]


def test_plantclef_gives_taxon_and_credit_to_annotations_on_its_images(tmp_path):
    write_plantclef_table(tmp_path)
    for name in "dz":
        write_random_image(tmp_path / f"1/{name}.jpg")
        write_file(tmp_path / f"1/{name}.txt", "0 .5 .5 .1 .1")
    tables = load_source(tmp_path, format="yolo", metadata="PlantCLEF2024.csv", organ="fruit")
    assert get_rows(tables["records"], "name", "organ", "credit", "license", "count") == [
        ["Vitis vinifera L.", "fruit", "Ré", "CC-BY-SA", 1]
    ]
    assert get_rejection_reasons(tables) == {"1/z.jpg": "no-taxon"}


def test_a_damaged_index_is_an_error_that_names_it(tmp_path):
    write_file(tmp_path / "tpc268_annotations.json", "[" * 100_000)
    with pytest.raises(InputError, match=r"tpc268_annotations.json.*nested too deeply"):
        load_source(tmp_path, "tpc268")


def test_plantclef_2013_ties_the_photos_of_one_plant(tmp_path):
    for index, plant_id in enumerate([7, 7, 8]):
        write_random_image(tmp_path / f"{index}.jpg")
        fields = f"<IndividualPlantId>{plant_id}</IndividualPlantId><ClassId>Acer negundo</ClassId>"
        write_file(tmp_path / f"{index}.xml", f"<Image>{fields}</Image>")
    assert get_rows(load_source(tmp_path, "plantclef")["records"], "name", "group_id") == [
        ["Acer negundo", f"lab/plant-{plant_id}"] for plant_id in (7, 7, 8)
    ]


def test_inaturalist_2021_is_read_from_its_json_or_from_its_directories(tmp_path):
    lineages = ["Fagales_Fagaceae_Quercus_rubra", "Asterales_Asteraceae_Bellis_perennis"]
    document = {"images": [], "annotations": [], "categories": []}
    for index, lineage in enumerate(lineages):
        file = f"train_mini/0700{index}_Plantae_Tracheophyta_Magnoliopsida_{lineage}/a.jpg"
        write_random_image(tmp_path / file)
        _, family, genus, epithet = lineage.split("_")
        category = {"id": index, "name": f"{genus} {epithet}", "family": family}
        image = {"id": index, "file_name": file, "license": 1, "rights_holder": "A"}
        document["categories"].append(category)
        document["images"].append(image)
        document["annotations"].append({"image_id": index, "category_id": index})
    from_directories = load_source(tmp_path, "species-folders")
    license = {"id": 1, "url": "http://creativecommons.org/licenses/by-nc/4.0/"}
    write_file(tmp_path / "train_mini.json", document | {"licenses": [license]})
    from_json = load_source(tmp_path, "inaturalist-2021")
    for tables in (from_directories, from_json):
        assert get_rows(tables["records"], "name", "source_split", "count") == [
            ["Quercus rubra", "train", ""],
            ["Bellis perennis", "train", ""],
        ]
        assert tables["given_taxa"]["family"].tolist() == ["Fagaceae", "Asteraceae"]
    assert get_rows(from_json["records"], "license", "credit") == [["CC-BY-NC-4.0", "A"]] * 2
