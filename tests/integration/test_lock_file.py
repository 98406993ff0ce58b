"""Rebuilding a release from `phytoset.lock`, without the store that made it."""

import json
import shutil
from dataclasses import replace

import dagster as dg
import pytest
from phytoset.pipelines.automation import build_sensors
from phytoset.pipelines.definitions import JOB_NAMES, build_definitions
from phytoset.pipelines.jobs import execute_job
from PIL import Image
from support.builds import build_project, query_rows
from support.factories import write_file, write_small_project

from phytoset.errors import InputError
from phytoset.execution.lock_file import get_lock_path, is_lock_current, read_lock_file
from phytoset.execution.lock_import import import_lock_file, load_history
from phytoset.operations.withdraw import withdraw
from phytoset.project import load_project
from phytoset.store import Store, ledgers

TAXA = ("Zea mays", "Malus domestica", "Vitis vinifera", "Acer rubrum")


def build_locked(project_file):
    project = replace(load_project(project_file), is_locked=True)
    definitions = build_definitions(project, project_file.parent / ".phytoset")
    execute_job(definitions.resolve_job_def(JOB_NAMES["release"]))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A project whose release depends on every kind of history."""
    directory = tmp_path_factory.mktemp("original")
    labels = {"corrections": "fixes.csv"}
    write_file(directory / "fixes.csv", "source,file,reviewer,exclude\nzea,images/0.png,Ana Ruiz,1")
    pins = {"Zea": "train", "Malus": "val", "Vitis": "test"}
    store, first = build_project(
        write_small_project(directory, labels=labels, splits={"pin": pins})
    )
    ledgers.append_rows(store, "tags", [{"tag": "v1", "release_id": first.id}])
    image_ids = first.samples.set_index(["source", "file"])["image_id"]
    withdraw(store, [image_ids["vitis", "images/3.png"]], "Private garden")
    withdrawn_path = directory / "vitis/images/3.png"
    Image.open(withdrawn_path).resize((200, 160)).save(withdrawn_path)
    for pattern in ("zea/images/{}.png", "zea/labels/{}.txt"):
        (directory / pattern.format(0)).rename(directory / pattern.format("renamed"))
        (directory / pattern.format(1)).rename(directory / pattern.format(0))
    project_file = write_small_project(directory, TAXA, labels=labels, splits={"freeze": "v1"})
    return project_file, *build_project(project_file)


@pytest.fixture
def clone(original, tmp_path):
    ignore = shutil.ignore_patterns(".phytoset")
    return shutil.copytree(original[0].parent, tmp_path / "clone", ignore=ignore) / "phytoset.yaml"


def test_copy_without_store_rebuilds_the_release_and_the_lock_file(original, clone):
    project_file, _, expected = original
    assert "images/0.png" in expected.samples.query("source == 'zea'")["file"].tolist()
    store, actual = build_project(clone)
    assert actual.id == expected.id
    assert query_rows(store, "SELECT source, reason FROM rejections ORDER BY ALL") == [
        ("vitis", "resembles-withdrawn"),
        ("zea", "excluded"),
    ]
    content = clone.with_name("phytoset.lock").read_text()
    assert content == project_file.with_name("phytoset.lock").read_text()
    assert not any(text in content for text in ("Ana", "garden", str(project_file.parent)))
    project = load_project(clone)
    assert is_lock_current(project, store)
    assert is_lock_current(replace(project, is_locked=True), store)
    clone.with_name("phytoset.lock").unlink()
    assert not is_lock_current(project, store)


def test_locked_build_names_the_difference_and_publishes_nothing(original, clone):
    lock_path, labels_path = clone.with_name("phytoset.lock"), clone.parent / "acer/labels/0.txt"
    lock, labels = lock_path.read_bytes(), labels_path.read_text()
    write_file(labels_path, labels + "0 0.8 0.8 0.1 0.1\n")
    with pytest.raises(InputError, match=r"What differs: the files of source 'acer'\. Restore"):
        build_locked(clone)
    store = Store.open(clone.parent / ".phytoset")
    assert store.get_current_release_id() is None
    write_file(labels_path, labels)
    build_locked(clone)
    assert store.get_current_release_id() == original[2].id
    assert lock_path.read_bytes() == lock


def test_lock_file_is_merged_and_moves_nothing_away_from_train(original, clone, tmp_path, caplog):
    store = Store.open(shutil.copytree(original[1].root, tmp_path / "store"))
    lock = read_lock_file(clone.with_name("phytoset.lock"))
    moved_id, omitted_id, *train_ids = lock.assignments["image_id"]["train"]
    test_id, *test_ids = lock.assignments["image_id"]["test"]
    lock.assignments["image_id"] = {
        "train": [*train_ids, test_id],
        "val": [moved_id],
        "test": test_ids,
    }
    lock.taxon_ids["genus"] = {"Poa": 1}
    write_file(clone.with_name("phytoset.lock"), lock.encode())
    import_lock_file(load_project(clone), store)
    history = load_history(store)
    splits = history["assignments"].read().set_index("member")["split"]
    assert splits[[moved_id, omitted_id, test_id]].tolist() == ["train"] * 3
    assert "holds out 1 images that this store has nearer to train" in caplog.text
    genera = history["taxon_ids"].read().query("rank == 'genus'").set_index("taxon")["taxon_id"]
    assert genera["Poa"] == 1
    assert genera.is_unique
    assert len(genera) == len(TAXA)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "format: .* Upgrade phytoset"),
        ({"withdrawn": ["../../file"]}, "withdrawn.0: String should match"),
        ({"descriptors": {"0" * 64: "AAAA"}}, "descriptor of 0+ is damaged"),
        ("<<<<<<< HEAD", "syntax: .* merge conflict"),
        (None, "cannot be read: No such file"),
    ],
)
def test_invalid_lock_file_is_reported(clone, changes, message):
    path = clone.with_name("phytoset.lock")
    if changes is None:
        path.unlink()
    else:
        write_file(
            path, changes if isinstance(changes, str) else json.loads(path.read_text()) | changes
        )
    store = Store.open(clone.parent / ".phytoset", create=True)
    with pytest.raises(InputError, match=f"phytoset.lock.*{message}"):
        import_lock_file(replace(load_project(clone), is_locked=True), store)
    assert ledgers.read_ledger(store, "withdrawn").empty


def test_second_project_file_has_its_own_lock_file(clone):
    other = load_project(shutil.copy(clone, clone.with_name("other.yaml")))
    assert get_lock_path(other).name == "other.yaml.phytoset.lock"
    clone.unlink()
    assert get_lock_path(other).name == "phytoset.lock"


def test_sensor_detects_a_changed_lock_file(tmp_path):
    project_file = write_small_project(tmp_path, ["Zea mays"])
    store, _ = build_project(project_file, "report")
    sensor, _ = build_sensors(load_project(project_file), store.root, "build_all")
    assert sensor(dg.build_sensor_context()).skip_message == "Nothing has changed."
    lock_path = project_file.with_name("phytoset.lock")
    write_file(lock_path, lock_path.read_text() + "\n")
    assert sensor(dg.build_sensor_context()).skip_message == "The inputs are changing."
