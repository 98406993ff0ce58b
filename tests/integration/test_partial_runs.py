"""No selection of assets publishes a release that a full build would not."""

import json
import random
import shutil
from contextlib import suppress

import dagster as dg
import pytest
from phytoset.pipelines.definitions import build_definitions
from phytoset.pipelines.instance import materialise
from phytoset.pipelines.jobs import execute_job
from support.builds import build_project, update_source
from support.factories import add_yolo_image, write_file, write_small_project

from phytoset.errors import InputError
from phytoset.project import load_project

SOURCES = ["zea", "malus", "vitis"]
ROOTS = [*(f"sources/{name}" for name in SOURCES), "corrections", "backbones", "earlier_release"]
STAGES = ["settings", "records", "inventory", "candidates", "splits", "samples", "release"]
CORRECTIONS_HEADER = "source,file,reviewer,exclude\n"


def materialise_selection(project_file, query):
    """Run the assets up to the release that match `query`, in Dagster's selection syntax."""
    definitions = build_definitions(load_project(project_file), project_file.parent / ".phytoset")
    selection = dg.AssetSelection.from_string(query) & dg.AssetSelection.from_string("*release")
    keys = selection.resolve(definitions.resolve_asset_graph())
    execute_job(definitions.resolve_implicit_global_asset_job_def(), asset_keys=[*keys])


def delete_images(directory, source, image_count):
    for image in sorted(directory.glob(f"{source}/images/*"))[-image_count:]:
        image.unlink()
        (directory / f"{source}/labels/{image.stem}.txt").unlink()


def apply_random_edit(project_file, rng):
    directory, source = project_file.parent, rng.choice(SOURCES)
    match rng.choice(["add", "add", "add", "delete", "exclude", "credit", "max_loss"]):
        case "add":
            add_yolo_image(directory / source, f"new{rng.getrandbits(32)}")
        case "delete" if len(list(directory.glob(f"{source}/images/*"))) > 2:
            delete_images(directory, source, rng.choice([1, 2]))
        case "exclude":
            row = f"{source},images/0.png,reviewer,1\n"
            write_file(directory / "corrections.csv", CORRECTIONS_HEADER + row)
        case "credit":
            update_source(project_file, source, credit=f"Lab {rng.getrandbits(8)}")
        case "max_loss":
            settings = json.loads(project_file.read_text())
            write_file(project_file, settings | {"max_loss": rng.choice([0, 1])})


def sample_selection(rng):
    """Return a query for one input with its descendants, or for a few arbitrary assets."""
    if rng.random() < 0.7:
        return f'key:"{rng.choice(ROOTS)}"+'
    assets = rng.sample(ROOTS + STAGES, rng.randint(1, 3))
    return " or ".join(f'key:"{asset}"{rng.choice(["", "+"])}' for asset in assets)


@pytest.fixture
def project_file(tmp_path):
    write_file(tmp_path / "project/corrections.csv", CORRECTIONS_HEADER)
    return write_small_project(tmp_path / "project", labels={"corrections": "corrections.csv"})


def test_downstream_selection_applies_the_loss_guard(project_file):
    store, first = build_project(project_file)
    delete_images(project_file.parent, "zea", 2)
    with pytest.raises(InputError, match="down from 4"):
        materialise_selection(project_file, "sources/zea*")
    assert store.get_current_release_id() == first.id


def test_downstream_selection_keeps_the_splits(project_file):
    store, first = build_project(project_file)
    test_source = first.samples.query("split == 'test'")["source"].iloc[0]
    for index in range(20):  # A new partition would put the largest source in train.
        add_yolo_image(project_file.parent / test_source, f"new{index}")
    materialise_selection(project_file, f"sources/{test_source}*")
    partial_id = store.get_current_release_id()
    _, second = build_project(project_file)
    assert partial_id == second.id != first.id
    assert set(second.samples.query("source == @test_source")["split"]) == {"test"}


def test_release_is_rejected_while_an_unselected_input_has_changed(project_file):
    store, first = build_project(project_file)
    materialise_selection(project_file, "splits*")
    for source in ("zea", "malus"):
        add_yolo_image(project_file.parent / source, "new")
    with pytest.raises(InputError, match="input of 'sources/malus' has changed"):
        materialise_selection(project_file, "sources/zea*")
    assert store.get_current_release_id() == first.id


def test_outputs_of_another_version_are_rejected(project_file, monkeypatch):
    build_project(project_file)
    monkeypatch.setattr("phytoset.store.heads.get_package_version", lambda: "upgraded")
    with pytest.raises(InputError, match="another version of phytoset"):
        materialise_selection(project_file, 'key:"settings" or key:"release"')


@pytest.mark.parametrize("seed", range(2))
def test_random_selections_publish_only_what_a_full_build_would(project_file, tmp_path, seed):
    rng = random.Random(seed)
    store, _ = build_project(project_file)
    published_count = 0
    for round_index in range(3):
        for _ in range(2):
            apply_random_edit(project_file, rng)
        clone = shutil.copytree(project_file.parent, tmp_path / f"clone{round_index}")
        previous_id = expected_id = store.get_current_release_id()
        with suppress(InputError):
            expected_id = build_project(clone / project_file.name)[1].id
        for _ in range(2):
            with suppress(InputError):
                materialise_selection(project_file, sample_selection(rng))
            assert store.get_current_release_id() in (previous_id, expected_id)
        with suppress(InputError):
            materialise_selection(project_file, "settings*")
        assert store.get_current_release_id() == expected_id
        published_count += expected_id != previous_id
    assert published_count > 0


def test_build_is_not_skipped_after_a_store_image_is_overwritten(project_file):
    store, release = build_project(project_file)
    image_id = release.samples["image_id"].iloc[0]
    content = release.get_image_path(image_id).read_bytes()
    release.get_image_path(image_id).write_bytes(content[:100])
    materialise(load_project(project_file), store, "release")
    assert release.get_image_path(image_id).read_bytes() == content
