"""The `max_loss` guard, on real source tables."""

import json
import shutil

import pytest
from support.factories import write_file, write_random_image

from phytoset.errors import InputError
from phytoset.execution.inventory import compute_inventory
from phytoset.execution.shrinkage import BASELINES, check_source_shrinkage
from phytoset.files import hash_values
from phytoset.operations.inventory import accept_losses
from phytoset.project import load_project
from phytoset.schema import create_frame
from phytoset.sources.read import read_source
from phytoset.sources.scan import scan_source
from phytoset.store import Store
from phytoset.store.documents import CATALOGUE_ENTRY, CURRENT_RELEASE
from phytoset.store.stages import publish_results

IMAGE_COUNT = 12
ONLY_MAIZE = {"only": {"taxa": ["Zea"]}}


@pytest.fixture
def store(tmp_path):
    """A store with one release of 12 images, of which the first 4 are of maize."""
    rows = ["image,taxon"]
    for index in range(IMAGE_COUNT):
        write_random_image(tmp_path / f"ears/images/{'a' if index < 4 else 'b'}/{index}.png")
        labels = "0 .2 .2 .1 .1\n1 .5 .5 .1 .1\n1 .8 .8 .1 .1\n"
        write_file(tmp_path / f"ears/labels/{'a' if index < 4 else 'b'}/{index}.txt", labels)
        rows.append(f"{index}.png,{'Zea mays' if index < 4 else 'Vicia faba'}")
    write_file(tmp_path / "ears/taxa.csv", "\n".join(rows))
    store = Store.open(tmp_path / ".phytoset", create=True)
    release_source(store)
    return store


def release_source(store, name="ears", has_records=True, is_published=True, **keys):
    """Read the source, apply the guard, and record what a release would."""
    entry = {"format": "yolo", "path": "ears", "organ": "seed", "metadata": "taxa.csv"}
    content = {"sources": {name: entry | {"classes": ["0", "1"]} | keys}}
    project = load_project(write_file(store.root.with_name("phytoset.yaml"), content))
    source, root = project.settings.sources[name], project.source_directories[name]
    files = scan_source(name, root, store.cache_directory, source)
    tables = {"files": files, **read_source(name, source, files, root=root)}
    if not has_records:
        tables["records"] = create_frame("records")
    entries = {name: hash_values(source.model_dump_json())}
    tables |= compute_inventory(entries, tables["records"], files, create_frame("images"))
    names = ("sources", "records", "files", "rejections")
    outputs = publish_results(store, {table: tables[table] for table in names}, check=False)
    check_source_shrinkage(store, project.settings, outputs.objects, store.get_current_release_id())
    if is_published:
        CATALOGUE_ENTRY.write(store, {"tables": outputs.files}, outputs.version)
        manifest = {"settings": json.loads(project.settings_json)}
        write_file(store.release(outputs.version) / "manifest.json", manifest)
        CURRENT_RELEASE.write(store, {"release": outputs.version})
    return len(tables["records"])


def delete_images(store, indices):
    for index in indices:
        for path in list(store.root.parent.glob(f"ears/*/*/{index}.*")):
            path.unlink()


@pytest.mark.parametrize("has_baselines", [True, False])
@pytest.mark.parametrize(
    "keys",
    [
        {"credit": "A credit"},
        {"license": "CC0-1.0", "organ": "fruit"},
        {"path": "./ears"},
        {"name": "renamed"},
        {"classes": ["0"]},
        {"images": "images/a"},
        ONLY_MAIZE,
    ],
    ids=str,
)
def test_no_edit_hides_missing_files(store, keys, has_baselines):
    if not has_baselines:
        store.get_document_path(BASELINES.name).unlink()
    delete_images(store, range(2, IMAGE_COUNT))
    with pytest.raises(InputError, match=r"has 2 image\D*, down from 12"):
        release_source(store, **keys)


@pytest.mark.parametrize("has_baselines", [True, False])
@pytest.mark.parametrize(
    ("keys", "record_count"),
    [(ONLY_MAIZE, 4), ({"images": "images/a"}, 4), ({"classes": ["0"]}, 12)],
    ids=str,
)
def test_selection_edit_is_exempt_once(store, keys, record_count, has_baselines):
    if not has_baselines:
        store.get_document_path(BASELINES.name).unlink()
    for _ in range(2):
        assert release_source(store, **keys) == record_count
    delete_images(store, range(2, IMAGE_COUNT))
    with pytest.raises(InputError, match=f"has 2 images, down from {record_count}"):
        release_source(store, **keys)


def test_renamed_and_moved_source_is_matched_by_its_images(store, tmp_path):
    delete_images(store, range(6))
    shutil.move(tmp_path / "ears", tmp_path / "cobs")
    with pytest.raises(InputError, match="'cobs' has 6 images, down from 12"):
        release_source(store, "cobs", path="cobs")


def test_replacing_a_source_with_an_unrelated_one_is_no_loss(store, tmp_path):
    write_random_image(tmp_path / "pods/images/0.png")
    write_file(tmp_path / "pods/labels/0.txt", "0 .2 .2 .1 .1\n1 .5 .5 .1 .1")
    assert release_source(store, "pods", path="pods", metadata=None, taxon="Pisum") == 1


def test_source_without_records_is_a_loss(store):
    with pytest.raises(InputError, match="'ears' has 0 images, down from 12"):
        release_source(store, has_records=False)


def test_small_losses_add_up_until_accepted(store):
    delete_images(store, range(2))
    release_source(store)
    delete_images(store, range(4))
    with pytest.raises(InputError, match="has 8 images, down from 12"):
        release_source(store)
    accept_losses(store)
    release_source(store, is_published=False)
    release_source(store)
    delete_images(store, range(5))
    assert release_source(store) == 7


def test_unpublished_edit_does_not_lower_the_baseline(store):
    release_source(store, is_published=False, **ONLY_MAIZE)
    delete_images(store, range(6))
    with pytest.raises(InputError, match="has 6 images, down from 12"):
        release_source(store)
