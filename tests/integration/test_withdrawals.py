"""Builds in which images return under other names and bytes, and withdrawals."""

import json
import shutil
from functools import partial

import pytest
from PIL import ImageDraw, ImageOps
from support.builds import build_project, query_rows, update_source
from support.factories import write_file
from support.generated_images import generate_scene

from phytoset.execution import erasure
from phytoset.files import hash_file
from phytoset.operations.gc import collect
from phytoset.operations.verify import verify
from phytoset.operations.withdraw import withdraw
from phytoset.quality.image_descriptors import extend_descriptor_cache
from phytoset.sources.fetch import fetch_source
from phytoset.sources.settings import SourceSettings
from phytoset.store import ledgers

SOURCE = {"format": "points", "path": "ears", "taxon": "Zea mays", "organ": "seed"}


@pytest.fixture(autouse=True)
def isolate_user_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))


def add_image(directory, name, image):
    write_file(directory / f"ears/{name}.csv", "x,y\n20,20\n60,40\n100,60\n")
    return hash_file(write_file(directory / f"ears/{name}.jpg", image))


def remove_image(directory, name):
    for path in directory.glob(f"ears/{name}.*"):
        path.unlink()


def create_project(directory, image_count, max_loss=0.99, **keys):
    """Return the project file and the ids of its images, where `<n>.jpg` is `scene(n)`."""
    image_ids = [add_image(directory, seed, generate_scene(seed)) for seed in range(image_count)]
    settings = {"sources": {"ears": SOURCE | keys}, "models": ["constant"], "max_loss": max_loss}
    return write_file(directory / "phytoset.yaml", settings), image_ids


def get_splits(release):
    return {file[:-4]: split for file, split in release.samples[["file", "split"]].to_numpy()}


def find_copies(directory, image_id):
    paths = (path for path in directory.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in paths if hash_file(path) == image_id]


def test_edited_images_keep_their_split_after_absence_gc_and_cache_deletion(tmp_path):
    project, _ = create_project(tmp_path, 12)
    expected = get_splits(build_project(project)[1])
    assert set(expected.values()) == {"train", "val", "test"}
    for name in expected:
        remove_image(tmp_path, name)
    for seed in range(20, 24):
        add_image(tmp_path, f"other{seed}", generate_scene(seed))
    store, _ = build_project(project)
    store.get_ledger_path("descriptors").unlink()  # as in a store of format 1
    shutil.rmtree(store.cache_directory)
    collect(store, keep=0, delete=True)
    shutil.rmtree(store.cache_directory)
    edits = [ImageOps.mirror, lambda i: i.resize((300, 250)), lambda i: i.crop((90, 70, 330, 270))]
    for seed in range(12):
        add_image(tmp_path, f"new{seed}", edits[seed % 3](generate_scene(seed)))
    _, release = build_project(project)
    assert {name: get_splits(release)[f"new{name}"] for name in expected} == expected
    assert build_project(project)[1].id == release.id


def test_copies_and_crops_of_a_withdrawn_image_never_return(tmp_path, caplog):
    project, _ = create_project(tmp_path, 4, max_loss=0.1)
    field = generate_scene(9, (800, 400))
    original = field.crop((0, 0, 480, 400))
    image_id = add_image(tmp_path, "private", original)
    tile_id = add_image(tmp_path, "tile", original.crop((20, 70, 260, 270)))
    add_image(tmp_path, "adjacent", field.crop((240, 0, 720, 400)))
    store, release = build_project(project)
    assert release.get_image_path(tile_id).exists()
    withdraw(store, [image_id], "Requested.")
    assert release.withdrawn_image_ids == {image_id, tile_id}
    assert not release.get_image_path(tile_id).exists()
    assert "ears/adjacent.jpg overlaps a withdrawn image" in caplog.text

    remove_image(tmp_path, "private")
    shutil.rmtree(store.cache_directory)
    collect(store, keep=0, delete=True)
    add_image(tmp_path, "mirrored", ImageOps.mirror(original).resize((360, 300)))
    add_image(tmp_path, "crop", original.crop((200, 160, 460, 380)))
    _, release = build_project(project)
    assert set(get_splits(release)) == {"0", "1", "2", "3", "adjacent"}
    detail = f"It resembles the withdrawn image {image_id[:16]}: Requested."
    assert query_rows(store, "SELECT file, reason, detail FROM rejections ORDER BY file") == [
        ("crop.jpg", "resembles-withdrawn", detail),
        ("mirrored.jpg", "resembles-withdrawn", detail),
        ("tile.jpg", "withdrawn", "Requested."),
    ]
    with extend_descriptor_cache({}, store.cache_directory) as cache:
        assert cache.list_keys() == set(release.samples["image_id"])


def test_a_tombstone_without_a_descriptor_bars_copies_by_its_phash(tmp_path):
    project, image_ids = create_project(tmp_path, 5)
    store, release = build_project(project)
    ledgers.append_rows(store, "withdrawn", [{"image_id": image_ids[0], "detail": "Format 1."}])
    release.get_image_path(image_ids[0]).unlink()
    shutil.rmtree(store.cache_directory)
    remove_image(tmp_path, 0)
    assert verify(store, release.id) == []
    add_image(tmp_path, "again", ImageOps.mirror(generate_scene(0)).resize((360, 300)))
    assert set(get_splits(build_project(project)[1])) == {"1", "2", "3", "4"}


@pytest.mark.parametrize(
    ("step", "operation"),
    [
        ("find_image_files", "build"),
        ("erase_image_files", "gc"),
        ("erase_derived_files", "withdraw"),
    ],
)
def test_an_interrupted_withdrawal_is_reported_and_completed(tmp_path, step, operation):
    def interrupt(*_):
        raise KeyboardInterrupt

    project, image_ids = create_project(tmp_path, 4)
    store, release = build_project(project)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(erasure, step, interrupt)
        with pytest.raises(KeyboardInterrupt):
            withdraw(store, image_ids[:1], "Requested.")
    assert "pending" in [problem for _, problem, _ in verify(store, release.id)]
    {
        "build": partial(build_project, project),
        "gc": partial(collect, store, keep=5, delete=True),
        "withdraw": partial(withdraw, store, image_ids[1:2], "Requested."),
    }[operation]()
    assert verify(store, release.id) == []
    assert find_copies(store.root, image_ids[0]) == []
    with extend_descriptor_cache({}, store.cache_directory) as cache:
        assert image_ids[0] not in cache.list_keys()


def test_unpacked_copies_are_deleted_and_restored_only_for_other_projects(tmp_path):
    project, image_ids = create_project(tmp_path, 5, max_loss=0.1, path="ears.zip")
    create_archive = partial(shutil.make_archive, tmp_path / "ears", "zip", tmp_path / "ears")
    create_archive()
    store, release = build_project(project)
    withdraw(store, image_ids[:1], "Requested.")
    assert find_copies(tmp_path, image_ids[0]) == [tmp_path / "ears/0.jpg"]
    create_archive()  # a changed archive is unpacked again
    assert set(get_splits(build_project(project)[1])) == {"1", "2", "3", "4"}
    assert find_copies(tmp_path, image_ids[0]) == [tmp_path / "ears/0.jpg"]

    root = fetch_source(SourceSettings(**SOURCE | {"path": "ears.zip"}), tmp_path)
    assert hash_file(root / "0.jpg") == image_ids[0]
    assert [problem for _, problem, _ in verify(store, release.id)] == ["not deleted"]
    collect(store, keep=5, delete=True)
    assert verify(store, release.id) == []


def test_a_withdrawn_download_is_deleted_and_not_requested_again(tmp_path, httpserver):
    image_ids = [add_image(tmp_path / "server", seed, generate_scene(seed)) for seed in range(4)]
    names = [f"{seed}.jpg" for seed in range(4)]
    for name in names:
        content = (tmp_path / "server/ears" / name).read_bytes()
        httpserver.expect_request(f"/{name}").respond_with_data(content, content_type="image/jpeg")
    lines = (f"{name},10,10,{httpserver.url_for(name)}\n" for name in names)
    write_file(tmp_path / "ears/points.csv", "file,x,y,url\n" + "".join(lines))
    project, _ = create_project(tmp_path, 0, format="table", fetch=True)
    store, _ = build_project(project)
    withdraw(store, image_ids[:1], "Requested.")
    _, release = build_project(project)
    assert sorted(request.path for request, _ in httpserver.log) == [f"/{name}" for name in names]
    assert set(release.samples["image_id"]) == set(image_ids[1:])
    assert find_copies(tmp_path, image_ids[0]) == [tmp_path / "server/ears/0.jpg"]


def test_a_descriptor_match_is_a_rejection_that_a_correction_reverses(tmp_path):
    project, image_ids = create_project(tmp_path, 5)
    store, _ = build_project(project)
    withdraw(store, image_ids[:1], "Requested.")
    next_frame = generate_scene(0)
    ImageDraw.Draw(next_frame).ellipse((200, 200, 203, 203), "red")
    frame_id = add_image(tmp_path, "frame", next_frame)
    # The withdrawn file is saved again with a JPEG comment, under its own name.
    content = (tmp_path / "ears/0.jpg").read_bytes()
    write_file(tmp_path / "ears/0.jpg", content[:2] + b"\xff\xfe\x00\x05tag" + content[2:])
    _, release = build_project(project)
    assert query_rows(store, "SELECT file, reason FROM rejections ORDER BY file") == [
        ("0.jpg", "resembles-withdrawn"),
        ("frame.jpg", "resembles-withdrawn"),
    ]
    assert release.withdrawn_image_ids == {image_ids[0]}
    assert b"data:image/jpeg" not in store.report_path.read_bytes()

    write_file(tmp_path / "fixes.csv", "source,file,reviewer,exclude\nears,frame.jpg,r1,0\n")
    settings = json.loads(project.read_text()) | {"labels": {"corrections": "fixes.csv"}}
    _, release = build_project(write_file(project, settings))
    assert set(get_splits(release)) == {"1", "2", "3", "4", "frame"}
    withdraw(store, image_ids[1:2], "An unrelated request.")
    assert release.get_image_path(frame_id).exists()


def test_withdraw_keeps_a_later_frame_that_is_in_another_release(tmp_path):
    project, image_ids = create_project(tmp_path, 3)
    build_project(project)
    remove_image(tmp_path, 0)
    frame = generate_scene(0)
    ImageDraw.Draw(frame).circle((200, 150), 2, (255, 0, 0))
    frame_id = add_image(tmp_path, "frame", frame)
    store, _ = build_project(project)
    withdraw(store, image_ids[:1], "requested")
    assert erasure.read_withdrawn_ids(store) == {image_ids[0]}
    assert store.get_image_path(frame_id).exists()


def test_unlabelled_sources_are_screened(tmp_path):
    project, image_ids = create_project(tmp_path, 5)
    store, _ = build_project(project)
    withdraw(store, image_ids[:1], "Requested.")
    write_file(tmp_path / "new/exact.jpg", (tmp_path / "ears/0.jpg").read_bytes())
    write_file(tmp_path / "new/mirrored.jpg", ImageOps.mirror(generate_scene(0)))
    write_file(tmp_path / "new/other.jpg", generate_scene(30))
    update_source(project, "new", path="new", unlabelled=True, taxon="Zea mays", organ="seed")
    build_project(project, "report")
    sql = "SELECT file, predicted IS NOT NULL, detail LIKE '%Requested.' FROM counts ORDER BY file"
    exact, mirrored, other = query_rows(store, sql)
    assert (exact, mirrored) == (("exact.jpg", False, True), ("mirrored.jpg", False, True))
    assert other[:2] == ("other.jpg", True)
