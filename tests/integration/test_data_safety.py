"""phytoset deletes only what it wrote, and repairs damaged images."""

import os
import shutil

import pandas as pd
import pytest
import typer
from phytoset.pipelines.commands.audit import audit
from phytoset.pipelines.commands.count import count
from support.builds import build_project
from support.factories import write_file, write_random_image, write_small_project

from phytoset import integrity
from phytoset.demo import project as demo_project
from phytoset.errors import InputError
from phytoset.operations.gc import collect
from phytoset.operations.verify import verify
from phytoset.report.overlays import render_overlay
from phytoset.store import Store
from phytoset.store.ownership import delete_rendered_images, replace_generated_file
from phytoset.store.review_sheets import SHEET_HASHES, write_review_csv

HEX_NAME = "0123456789abcdef"
USER_FILES = [
    "images/ears/img0.jpg",
    "images/01/img0.jpg",
    "images/ears/nested/img0.csv",
    f"objects/cars/{HEX_NAME}.jpg",
    "objects/report/notes.html",
    "catalogues/seeds.duckdb",
    "catalogues/seeds.json",
    "releases/v1/manifest.json",
    "heads/wheat/labels.json",
    "trained/yolo/best.pt",
    f"trained/{HEX_NAME}/loca/notes.txt",
    "cache/files/first.txt",
    "cache/files/second.txt",
    "cache/maps/field.tif",
    "cache/images/ear.jpg",
    "previews/ear.jpg",
    "report.html",
    f"photos/.{HEX_NAME * 2}.jpg",
]


@pytest.fixture(scope="module")
def built_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("built")
    build_project(write_small_project(directory, taxa=["Zea mays"]))
    return directory


@pytest.fixture
def store(built_directory, tmp_path):
    return Store.open(shutil.copytree(built_directory, tmp_path / "project") / ".phytoset")


def test_deletion_keeps_user_files_in_shared_store(store, tmp_path):
    user_paths = [write_file(store.root / name, "{}") for name in USER_FILES]
    user_paths += [write_random_image(store.root / "previews/plot.jpg")]
    user_paths += [write_file(tmp_path / "linked" / ("ee" * 32), "{}")]
    (store.root / "images/ee").symlink_to(tmp_path / "linked")
    (store.cache_directory / "maps" / HEX_NAME).symlink_to(tmp_path / "linked")
    preview = render_overlay(store.root / "previews/plot.jpg", [], [], [])
    owned_paths = [
        write_file(store.root / "images/ff" / ("ff" * 32), "unreferenced"),
        write_file(store.root / f"images/ff/.{HEX_NAME * 2}", "partial"),
        write_file(store.root / f"trained/{HEX_NAME}/loca/weights.safetensors", "unreferenced"),
        write_file(store.root / "previews/zea.jpg", preview),
        store.root / "review.html",
        *store.root.glob("objects/review/*.html"),
        *store.cache_directory.glob("images/*.sqlite"),
    ]
    collect(store, keep=0, delete=True)
    delete_rendered_images(store)
    assert [path for path in user_paths if not path.exists()] == []
    assert [path for path in owned_paths if path.exists()] == []
    assert verify(store, store.get_current_release_id()) == []


def test_gc_keeps_temporary_file_of_active_writer(store):
    checkpoint = write_file(
        store.cache_directory / f"checkpoints/key/.{HEX_NAME * 2}.pt", "partial"
    )
    collect(store, keep=1, delete=True)
    assert checkpoint.exists()
    os.utime(checkpoint, (0, 0))
    collect(store, keep=1, delete=True)
    assert not checkpoint.exists()


def test_user_page_is_renamed_and_generated_page_is_replaced(store):
    page = (store.root / "review.html").read_bytes()
    write_file(store.report_path, "<title>Field notes</title>")
    for suffix in (b"", b"\n"):
        replace_generated_file(store.report_path, page + suffix)
    [saved_path] = store.root.glob("report.saved-*.html")
    assert saved_path.read_text() == "<title>Field notes</title>"
    assert store.report_path.read_bytes() == page + b"\n"


@pytest.mark.parametrize("has_hashes", [True, False])
@pytest.mark.parametrize("is_edited", [True, False])
def test_review_sheet_is_replaced_only_if_unedited(store, has_hashes, is_edited):
    path = store.root / "review.csv"
    if is_edited:
        sheet = pd.read_csv(path, dtype="str").reindex([0]).assign(file="0.png", reviewer="r1")
        sheet.to_csv(path, index=False)
    if not has_hashes:
        store.get_document_path(SHEET_HASHES.name).unlink()
    previous_content = path.read_bytes()
    for content in (b"first", b"second"):
        written_path = write_review_csv(store, content)
        assert written_path.name == ("review-2.csv" if is_edited else "review.csv")
        assert written_path.read_bytes() == content
    assert (path.read_bytes() == previous_content) == is_edited


def test_commands_refuse_to_overwrite_user_files(tmp_path):
    image = write_random_image(tmp_path / "photos/0.png")
    content = image.read_bytes()
    with pytest.raises(InputError, match="phytoset did not write it"):
        audit(image.parent, page=image)
    assert image.read_bytes() == content
    for _ in range(2):
        with pytest.raises(typer.Exit):
            audit(image.parent, page=tmp_path / "audit.html")
    with pytest.raises(InputError, match="two outputs"):
        count([str(image)], points=tmp_path / "out", coco=tmp_path / "out")


def test_interrupted_demo_leaves_its_directory_empty(tmp_path, monkeypatch):
    def interrupt(directory, _):
        write_random_image(directory / "data/0.png")
        raise KeyboardInterrupt

    monkeypatch.setattr(demo_project, "write_classification_source", interrupt)
    with pytest.raises(KeyboardInterrupt):
        demo_project.write_demo(tmp_path, "classification")
    assert list(tmp_path.iterdir()) == []


def test_build_repairs_damaged_images_and_hashes_no_others(store, monkeypatch):
    project = store.root.with_name("phytoset.yaml")
    _, release = build_project(project)
    assert integrity.are_images_unchanged(release)
    truncated, missing, overwritten, _ = map(release.get_image_path, release.samples["image_id"])
    os.truncate(truncated, 10)
    missing.unlink()
    stat = overwritten.stat()
    overwritten.write_bytes(bytes(stat.st_size))
    os.utime(overwritten, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert not integrity.are_images_unchanged(release)
    with pytest.raises(InputError, match=r"damaged images \(3\)"):
        integrity.require_intact_images(release)

    hashed_paths, hash_file = [], integrity.hash_file
    monkeypatch.setattr(integrity, "hash_file", lambda p: hashed_paths.append(p) or hash_file(p))
    assert build_project(project)[1].id == release.id
    assert sorted(hashed_paths) == sorted([truncated, overwritten])
    assert (verify(store, release.id), integrity.are_images_unchanged(release)) == ([], True)


def test_training_finds_corruption_that_keeps_the_stat_signature(store):
    release = store.get_release()
    image_ids = release.samples["image_id"]
    release.get_image_path(image_ids[0]).write_bytes(b"corrupt")
    integrity.save_verified(release, integrity.read_signatures(release, image_ids))
    project = store.root.with_name("phytoset.yaml")
    with pytest.raises(InputError, match=r"damaged images \(1\)"):
        build_project(project, "report")
    build_project(project)
    assert verify(store, release.id) == []
