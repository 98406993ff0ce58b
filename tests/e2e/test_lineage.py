"""Every lineage and maintenance command, on a store with two releases."""

import io
import json
import shutil

import pandas as pd
import pytest
from PIL import Image
from support.builds import build_project, query_rows, update_source
from support.factories import run_cli, write_file, write_random_image, write_small_project

from phytoset.errors import InputError
from phytoset.files import hash_file
from phytoset.lineage.diff import diff
from phytoset.lineage.images import why
from phytoset.lineage.trace import trace, trace_score_sources
from phytoset.operations.gc import collect
from phytoset.operations.verify import verify
from phytoset.operations.withdraw import withdraw
from phytoset.store import Store, ledgers


def to_frame(result):
    return pd.DataFrame(result[1], columns=result[0])


def read_cli_output(*arguments):
    result = run_cli(*arguments)
    assert result.returncode == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout), dtype=str)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    directory = tmp_path_factory.mktemp("history")
    project = write_small_project(directory, max_loss=0.5, openlineage={"file": "events.jsonl"})
    update_source(project, "zea", license="CC-BY-4.0")
    _, first = build_project(project, "report")
    (directory / "vitis/images/3.png").unlink()
    write_random_image(directory / "zea/images/new.png", seed=1)
    write_file(directory / "zea/labels/new.txt", "0 .5 .5 .1 .1")
    write_file(directory / "zea/labels/0.txt", "0 .5 .5 .1 .1\n0 .5 .5 .1 .1\n0 .2 .2 .1 .1")
    for kind, suffix in (("images", "png"), ("labels", "txt")):
        shutil.copy(directory / f"zea/{kind}/1.{suffix}", directory / f"zea/{kind}/copy.{suffix}")
    update_source(project, "malus", taxon="Malus fusca")
    store, second = build_project(project, "report")
    return directory, store, first, second


@pytest.fixture
def project_copy(history, tmp_path):
    """A copy of the project and its store, which a test may modify."""
    shutil.copytree(history[0], tmp_path / "p")
    return tmp_path / "p", Store.open(tmp_path / "p/.phytoset")


def test_diff_gives_each_change_with_its_cause(history):
    _, store, first, second = history
    changes = to_frame(diff(store, first.id, second.id[:8])).drop_duplicates("change").fillna("")
    assert changes[["change", "file", "after"]].to_numpy().tolist() == [
        ["added", "images/new.png", second.samples.query("source == 'zea'")["split"].iloc[0]],
        ["reannotated", "images/0.png", "2"],
        ["relabelled", "images/0.png", "Malus fusca / fruit"],
        ["removed", "images/3.png", ""],
    ]
    assert changes["cause"].tolist()[::2] == [
        "new file or target",
        "the name in the source changed",
    ]
    assert "Since release" in store.report_path.read_text("utf-8")


def test_why_finds_an_image_by_path_copy_name_or_id(history, tmp_path):
    directory, store, first, second = history
    original = directory / "zea/images/0.png"
    events = read_cli_output("why", shutil.copy(original, tmp_path / "x.png"), "-p", directory)
    assert list(events["topic"].unique()) == [
        *("file", "record", "repair", "name", "quality", "vote", "label", "split"),
        *("release", "model"),
    ]
    details = " ".join(events["detail"])
    assert all(fact in details for fact in (hash_file(original), first.id, second.id, "CC-BY-4.0"))
    Image.open(original).resize((200, 160)).save(tmp_path / "larger.jpg")
    for name in ("zea\\images\\0.png", hash_file(original)[:10], str(tmp_path / "larger.jpg")):
        assert to_frame(why(store, name))["detail"].tolist() == events["detail"].tolist()


def test_why_reports_rejected_and_removed_images(history):
    store = history[1]
    events = to_frame(why(store, "copy.png")).set_index("topic")["detail"]
    assert events["copy"] == "zea/images/1.png, which is kept"
    assert events["rejected"].startswith("duplicates, duplicate")
    assert history[2].id in " ".join(to_frame(why(store, "vitis/images/3.png"))["detail"])
    with pytest.raises(InputError, match="matches 3 files"):
        why(store, "0.png")
    with pytest.raises(InputError, match="No release contains"):
        why(store, "'; DROP VIEW samples; --")


def test_trace_follows_a_licence_forward_and_a_score_back(project_copy):
    directory, store = project_copy
    samples = query_rows(store, "SELECT image_id FROM samples")
    ledgers.record_export(store, store.find_release(), "coco", directory, [i for (i,) in samples])
    dependents = to_frame(trace(store, "cc-by-4.0"))
    assert dependents[["kind", "images"]].to_numpy().tolist() == [
        *(["release", 4], ["model", 4], ["release", 5], ["model", 5], ["export", 5])
    ]
    assert dependents.equals(to_frame(trace(store, "zea")))

    files = to_frame(trace_score_sources(store, "constant", "test"))
    for source, file, sha256 in files[["source", "label_file", "label_sha256"]].to_numpy():
        assert hash_file(directory / source / file) == sha256
    scored = files[files["part"] == "scored"]
    [(mae,)] = query_rows(store, "SELECT mae FROM benchmark WHERE split = 'test' AND shots = 3")
    assert (scored["predicted"] - scored["count"]).abs().mean() == pytest.approx(mae)


def test_tag_resolves_to_its_release_and_cannot_be_moved(project_copy, history):
    directory, first = project_copy[0], history[2]
    assert run_cli("tag", "v1", "--release", first.id, "-p", directory).returncode == 0
    assert run_cli("tag", "v1", "-p", directory).returncode == 2
    taxa = read_cli_output("sql", "FROM samples SELECT species", "--release", "v1", "-p", directory)
    assert "Malus domestica" in taxa["species"].tolist()
    listed = read_cli_output("releases", "-p", directory).fillna("")
    assert listed[["current", "tags"]].to_numpy().tolist() == [["True", ""], ["False", "v1"]]


def test_manifest_records_provenance(history):
    first, second = (release.manifest for release in history[2:])
    assert second["earlier_release"] == first["id"]
    is_unchanged = [
        old["files_id"] == new["files_id"]
        for old, new in zip(first["sources"], second["sources"], strict=True)
    ]
    assert is_unchanged == [True, False, False]
    assert second["packages"]["pandas"] == pd.__version__
    assert first["partition"]["optimal"]


def test_verify_names_what_changed(project_copy, history):
    (directory, store), release = project_copy, history[3]
    assert run_cli("verify", "-p", directory).returncode == 0
    image_id = release.samples["image_id"].iloc[0]
    write_file(store.get_image_path(image_id), b"corrupt")
    (store.root / release.manifest["tables"]["taxa"]).unlink()
    write_file(store.release(release.id) / "instances.parquet", b"corrupt")
    result = run_cli("verify", "-p", directory)
    assert result.returncode == 1
    assert pd.read_csv(io.StringIO(result.stdout))[["problem", "detail"]].to_numpy().tolist() == [
        ["changed", "the release's instances"],
        ["missing", "taxa"],
        ["changed", "malus: images/0.png"],
    ]
    (store.get_image_path(image_id)).unlink()
    assert verify(store, build_project(directory / "phytoset.yaml")[1].id) == []


def test_withdraw_deletes_image_and_flags_models(project_copy, history):
    (directory, store), first = project_copy, history[2]
    sample = first.samples.query("split == 'train'").iloc[1]
    affected_models = withdraw(store, [sample["image_id"]], "The author asked.")
    assert affected_models["withdrawn_images"].tolist() == [1, 1]
    assert not any(hash_file(p) == sample["image_id"] for p in store.root.rglob("*") if p.is_file())
    assert not store.report_path.exists()
    assert verify(store, first.id) == []
    _, third = build_project(directory / "phytoset.yaml", "report")
    assert sample["image_id"] not in third.samples["image_id"].tolist()
    assert set(query_rows(store, "SELECT detail FROM rejections WHERE reason = 'withdrawn'")) == {
        ("The author asked.",)
    }
    assert query_rows(store, "SELECT release_id FROM models WHERE is_current") == [(third.id,)]


def test_gc_deletes_only_listed_paths_and_keeps_lineage(project_copy, history):
    (_, store), (first, second) = project_copy, history[2:]
    ledgers.update_ledger(
        store, "models", lambda m: m.assign(is_current=m["release_id"] == second.id)
    )
    before = set(store.root.rglob("*"))
    assert not [garbage for garbage in collect(store, keep=2) if garbage.kind == "images"]
    unreferenced = collect(store, keep=1)
    assert set(store.root.rglob("*")) == before
    assert [garbage.kind for garbage in unreferenced].count("images") == 1
    collect(store, keep=1, delete=True)
    assert before - set(store.root.rglob("*")) == {garbage.path for garbage in unreferenced}
    assert verify(store, first.id) == verify(store, second.id) == []
    assert len(diff(store, first.id, second.id)[1]) == 7
    assert query_rows(store, "SELECT release_id FROM releases WHERE pruned") == [(first.id,)]


def test_openlineage_events_pair_up_and_link_columns(history):
    events = [json.loads(line) for line in (history[0] / "events.jsonl").read_text().splitlines()]
    states = pd.DataFrame([(e["run"]["runId"], e["eventType"]) for e in events]).groupby(0)[1]
    assert set(states.agg(" ".join)) == {"START COMPLETE"}
    written = {output["name"]: output for event in events for output in event["outputs"]}
    assert {dataset["name"] for event in events for dataset in event["inputs"]} <= written.keys()
    lineage = written["phytoset.benchmark.benchmark"]["facets"]["columnLineage"]["fields"]
    assert {field["field"] for field in lineage["mae"]["inputFields"]} == {"predicted", "count"}


def test_withdrawal_reaches_copies_in_other_releases_and_later_ones(project_copy):
    directory, store = project_copy
    png, jpeg = directory / "malus/images/3.png", directory / "malus/images/3.jpg"
    original, old_id = Image.open(png).convert("RGB"), hash_file(png)
    original.save(jpeg, quality=95)
    png.unlink()
    _, release = build_project(directory / "phytoset.yaml")
    withdraw(store, [hash_file(jpeg)], "Asked.")
    assert not release.get_image_path(old_id).exists()
    original.resize((200, 160)).save(directory / "malus/images/again.jpg")
    shutil.copy(directory / "malus/labels/3.txt", directory / "malus/labels/again.txt")
    assert (
        len(build_project(directory / "phytoset.yaml")[1].samples.query("source == 'malus'")) == 3
    )
