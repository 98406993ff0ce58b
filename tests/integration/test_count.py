import subprocess
import sys
from dataclasses import replace

import pytest
from support.builds import build_project, query_rows, run_assets, update_source
from support.factories import (
    write_file,
    write_random_image,
    write_small_project,
)

from phytoset.counting.inputs import CountPrediction, load_counting_inputs
from phytoset.counting.lending import Category
from phytoset.counting.run import restore_model
from phytoset.errors import InputError
from phytoset.execution.counting_model import CountingModel
from phytoset.execution.fingerprint import compute_fingerprint, is_build_current
from phytoset.execution.model_training import build_training_arguments, import_external_weights
from phytoset.operations.count import count
from phytoset.operations.counters import project_model
from phytoset.project import load_project
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.weights import serialise_weights
from phytoset.vocabulary import SPLITS


@pytest.fixture
def image_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("day/a.jpg", "day/late/b é.png", "c.jpg"):
        write_random_image(tmp_path / name)
    return tmp_path


@pytest.fixture(scope="module")
def built_project(tmp_path_factory):
    """A built project with an unlabelled source, whose folder was empty."""
    project = write_small_project(tmp_path_factory.mktemp("watched"))
    (project.parent / "flights").mkdir()
    update_source(
        project, "flights", path="flights", unlabelled=True, taxon="vitis", group="{group}/*"
    )
    return project, *build_project(project, "report")


def test_unlabelled_source_is_counted_once_and_not_released(built_project):
    project, store, release = built_project
    assert query_rows(store, "FROM counts") == []
    assert is_build_current(store, compute_fingerprint(load_project(project), store))
    flights = project.parent / "flights"
    write_random_image(flights / "monday/a.jpg")
    write_file(
        flights / "monday/cut.jpg",
        write_random_image(flights / "monday/cut.jpg").read_bytes()[:-400],
    )
    write_file(flights / "monday/empty.jpg", b"")
    assert not is_build_current(store, compute_fingerprint(load_project(project), store))
    run_assets(project, "sources/flights", "counts")
    [cache_path] = store.cache_directory.glob("counts/*/*/*")
    write_file(cache_path, {"predicted": 77})  # which a second count would overwrite
    write_random_image(flights / "tuesday/large.jpg", (400, 320))
    assert build_project(project, "report")[1].id == release.id
    actual = query_rows(
        store, "SELECT file, group_id, taxon, predicted, left(detail, 16) FROM counts"
    )
    assert actual == [
        ("monday/a.jpg", "flights/monday", "Vitis vinifera", 77, None),
        ("monday/cut.jpg", "flights/monday", "Vitis vinifera", None, "It cannot be dec"),
        ("monday/empty.jpg", None, None, None, "It cannot be ope"),
        ("tuesday/large.jpg", "flights/tuesday", "Vitis vinifera", 4.5, "It is 400×320, a"),
    ]
    assert query_rows(store, "FROM records WHERE source = 'flights'") == []


def test_category_is_selected_by_any_field_or_choices_are_listed(built_project):
    project, store, _ = built_project
    model = project_model(load_project(project), store)
    category = model.build_exemplar_index(Category("MALUS × domestica", "fruits")).category
    assert category == ("Malus domestica", "fruit", "unknown")
    with pytest.raises(InputError, match=r"(?s)several categories of fruit.*Zea mays / fruit"):
        model.build_exemplar_index(Category(organ="fruit"))
    with pytest.raises(InputError, match="no category of Zea / leaf"):
        model.build_exemplar_index(Category("Zea", "leaf"))


def test_boxes_can_name_project_category(built_project, image_directory):
    class CategoryEcho(CountingModel):
        def predict_counts(self, tasks):
            return (CountPrediction(0, task.category) for task in tasks)

    model = CategoryEcho(release=built_project[2])
    table = count("c.jpg", [(0, 0, 10, 20)], model=model, category=Category("Zea"))
    assert table["points"][0] in {
        task.category for task in load_counting_inputs(built_project[2], *SPLITS)
    }


def test_weights_from_another_backbone_are_refused(tmp_path):
    card = {
        "setup": ModelConfig("constant", "constant", "cpu", 0, {})._asdict(),
        "backbone": "another",
    }
    with pytest.raises(InputError, match="other pretrained weights"):
        restore_model(write_file(tmp_path / "w", serialise_weights({}, card)), ModelPaths())


def test_external_weights_are_used_until_settings_change(built_project):
    project, store, release = built_project
    loaded = load_project(project)
    previous_fingerprint = compute_fingerprint(loaded, store)
    arguments = [
        sys.executable,
        "-m",
        "phytoset.training",
        *build_training_arguments(loaded, release, "constant"),
    ]
    subprocess.run([*arguments, "--budget", "paper"], check=True, timeout=120)
    assert compute_fingerprint(loaded, store) != previous_fingerprint
    run_assets(project, "models/constant")
    assert query_rows(store, "SELECT variant FROM models ORDER BY time")[-1] == ("paper",)
    reseeded = replace(loaded, settings=loaded.settings.model_copy(update={"seed": 1}))
    assert import_external_weights(reseeded, store, release, "constant") is None


def test_model_without_verifier_refuses_negative_boxes(built_project, image_directory):
    project, store, _ = built_project
    model = project_model(load_project(project), store)
    with pytest.raises(InputError, match="constant cannot use negative exemplars"):
        count("c.jpg", ["0,0,9,9"], not_boxes=["20,20,30,30"], model=model)
