"""Whole builds of small projects, through Dagster."""

import os
import shutil

import pandas as pd
import pytest
from phytoset.pipelines.definitions import build_definitions
from phytoset.pipelines.instance import materialise
from support.builds import build_project, query_rows, run_assets, update_source
from support.factories import run_cli, write_file, write_small_project, write_yolo_source

from phytoset.errors import CheckFailedError, InputError
from phytoset.project import load_project
from phytoset.schema import create_frame
from phytoset.store import Store
from phytoset.store.catalogue import connect, query_catalogue
from phytoset.store.releases import check_invariant
from phytoset.store.stages import publish_results


def test_release_id_is_independent_of_location_and_a_moved_store_opens(tmp_path, monkeypatch):
    project = write_small_project(tmp_path / "here")
    shutil.copytree(tmp_path / "here", tmp_path / "it's elsewhere")
    _, release = build_project(project)
    monkeypatch.setattr(os, "cpu_count", lambda: 7)
    assert build_project(tmp_path / "it's elsewhere/phytoset.yaml")[1].id == release.id
    (tmp_path / "here/.phytoset").rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "here")
    assert query_rows(Store.open(tmp_path / "moved"), "SELECT count(*) FROM samples") == [(12,)]
    assert len(list((tmp_path / "moved/images").glob("*/*"))) == 12


def test_unchanged_stages_are_cached_and_an_edit_with_the_old_mtime_is_detected(tmp_path):
    project = write_small_project(tmp_path)
    store, first = build_project(project, "report")
    assert build_project(project, "report")[1].id == first.id
    events = run_assets(project).get_asset_materialization_events()
    recomputed = {
        e.asset_key.path[0] for e in events if not e.materialization.metadata["reused"].value
    }
    assert recomputed == {
        "settings",
        "corrections",
        "earlier_release",
        "release",
        "counts",
    }

    labels = tmp_path / "zea/labels/0.txt"
    before = labels.stat()
    labels.write_text(labels.read_text().replace("0.1 0.1\n", "0.2 0.1\n"))
    os.utime(labels, ns=(before.st_atime_ns, before.st_mtime_ns))
    with connect(store) as notebook:
        assert build_project(project)[1].id != first.id
        assert notebook.sql("SELECT DISTINCT release_id FROM benchmark").fetchall() == [(first.id,)]
    assert query_rows(store, "FROM benchmark") == []
    assert query_catalogue(store, "SELECT count(*) FROM benchmark", first.id)[1] == [(4,)]


def test_damaged_caches_and_tables_are_recomputed(tmp_path):
    project = write_small_project(tmp_path)
    store, first = build_project(project)
    for path in [*store.cache_directory.rglob("*.json"), *store.root.glob("objects/records/*")]:
        path.write_bytes(path.read_bytes()[:20])
    assert build_project(project)[1].id == first.id
    assert query_rows(store, "SELECT count(*) FROM records") == [(12,)]


def test_partial_run_rejects_stale_inputs(tmp_path):
    project = write_small_project(tmp_path)
    build_project(project)
    write_yolo_source(tmp_path / "zea", [1, 2])
    run_assets(project, "sources/zea", "records")
    with pytest.raises(InputError, match="built from an older"):
        run_assets(project, "candidates")
    update_source(project, "zea", organ="seed")
    with pytest.raises(InputError, match="has changed"):
        run_assets(project, "images")


def test_copies_are_kept_once_and_conflicting_labels_are_voted_on(tmp_path):
    project = write_small_project(tmp_path)
    for source, original, objects in (
        ("zea", "zea/images/0.png", 7),
        ("vitis", "malus/images/0.png", 1),
    ):
        shutil.copy(tmp_path / original, tmp_path / source / "images/copy.png")
        lines = (f"0 0.{n + 1} 0.5 0.1 0.1\n" for n in range(objects))
        write_file(tmp_path / source / "labels/copy.txt", "".join(lines))
    store, _ = build_project(project)
    assert query_rows(store, "SELECT source, file, reason FROM rejections ORDER BY ALL") == [
        ("malus", "images/0.png", "disputed-label"),
        ("vitis", "images/copy.png", "duplicate"),
        ("zea", "images/0.png", "duplicate"),
    ]
    assert query_rows(store, "SELECT count(*), count(DISTINCT cluster) FROM duplicates") == [(4, 2)]


def test_two_organs_of_one_image_are_not_copies_and_share_a_split(tmp_path):
    project = write_small_project(tmp_path)
    update_source(project, "Zéa leaves", format="yolo", path="zea", taxon="Zea mays", organ="leaf")
    store, _ = build_project(project)
    assert query_rows(
        store, "SELECT count(*), count(DISTINCT split) FROM samples WHERE genus = 'Zea'"
    ) == [(8, 1)]


def test_failed_build_names_the_cause_and_keeps_the_current_release(tmp_path):
    store, first = build_project(write_small_project(tmp_path))
    result = run_cli("build", "-p", write_small_project(tmp_path, quality={"min_instances": 50}))
    assert result.returncode == 2
    assert "Every record was rejected: 12 too-few-instances" in result.stderr
    assert "Traceback" not in result.stderr
    assert store.get_current_release_id() == first.id


def test_single_source_builds_to_a_report(tmp_path):
    store, release = build_project(write_small_project(tmp_path, ["Zea mays"]), "report")
    assert len(release.samples) == 4
    assert "same species" in release.manifest["partition"]["protocol"]
    assert store.report_path.exists()


def test_report_escapes_text_from_the_data(tmp_path):
    project = write_small_project(tmp_path, name="<b>mine</b>")
    update_source(project, "zea", credit="<script>alert(1)</script>")
    page = build_project(project, "report")[0].report_path.read_text("utf-8")
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page
    assert "<b>mine" not in page


@pytest.mark.parametrize(
    "invalid_rows",
    [
        {"record_id": ["a", "a"], "unit": ["u", "u"], "split": ["val", "val"]},
        {"record_id": ["a"], "unit": ["u"], "split": ["holdout"]},
        {"record_id": ["a"], "unit": [None], "split": ["val"]},
    ],
)
def test_table_that_fails_its_suite_is_not_published(tmp_path, invalid_rows):
    with pytest.raises(CheckFailedError, match="splits_expectations"):
        publish_results(
            Store(tmp_path),
            {"rejections": create_frame("rejections"), "splits": pd.DataFrame(invalid_rows)},
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("check", ["nothing_disappears", "no_leak", "counts_match_points"])
def test_release_checks_reject_invalid_tables(tmp_path, check):
    samples = [
        {"record_id": s, "unit": "u", "split": s, "count": 1, "published": False}
        for s in ("train", "test")
    ]
    records = [{"record_id": name} for name in ("train", "test", "lost")]
    tables = {"samples": samples, "records": records, "rejections": [], "instances": [], "ties": []}
    stored = publish_results(
        Store(tmp_path), {n: create_frame(n, t) for n, t in tables.items()}, check=False
    )
    with pytest.raises(CheckFailedError, match=check):
        check_invariant(check, stored.objects)


def test_store_of_a_newer_format_is_rejected(tmp_path):
    write_file(tmp_path / "phytoset-store.json", {"format": 99})
    with pytest.raises(InputError, match="Upgrade phytoset"):
        Store.open(tmp_path)


def test_invalid_dagster_settings_are_named(tmp_path):
    Store.open(tmp_path / ".phytoset", create=True)
    write_file(tmp_path / ".phytoset/dagster/dagster.yaml", "storage: [")
    result = run_cli("build", "-p", write_small_project(tmp_path))
    assert result.returncode == 2
    assert "dagster.yaml" in result.stderr


def test_project_directory_may_contain_url_characters(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    project = write_small_project(tmp_path / "Maize, 2027 Field%20trial #1 which?")
    store = Store.open(project.parent / ".phytoset", create=True)
    assert len(materialise(load_project(project), store, "release").samples) == 12
    assert (store.dagster_directory / "history/runs.db").exists()
    assert {path.name for path in tmp_path.iterdir()} == {"cache", project.parent.name}


def test_every_asset_has_a_code_version(tmp_path):
    definitions = build_definitions(load_project(write_small_project(tmp_path)), tmp_path / "store")
    graph = definitions.resolve_asset_graph()
    assert len(graph.materializable_asset_keys) > 20
    assert all(graph.get(key).code_version for key in graph.materializable_asset_keys)
