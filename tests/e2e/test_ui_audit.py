"""A curator's work in Dagster's UI, in a real browser with the real web server and daemon."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.box_formats import write_coco, write_voc
from support.builds import query_rows, update_source
from support.dagster_server import run_server, save_screenshot, wait_for_run_statuses, wait_until
from support.factories import (
    add_yolo_image,
    write_file,
    write_random_image,
    write_small_project,
    write_yolo_source,
)

from phytoset.store import Store

PHYTOSET = Path(sys.executable).with_name("phytoset")
BOXES = [(10, 10, 30, 30), (40, 40, 60, 60), (70, 10, 90, 30)]
SEEDS = {"organ": "seed"}


@pytest.fixture
def project_file(tmp_path, httpserver):
    """YOLO and COCO sources, VOC with a truncated file, and a published split that leaks."""
    httpserver.expect_request("/hook").respond_with_data()
    hooks = {"webhook": httpserver.url_for("/hook")}
    file = write_small_project(tmp_path, watch_seconds=3, on_failure=hooks, seed=41)
    for name, write_labels, taxon in (
        ("coco", write_coco, "Vicia faba"),
        ("voc", write_voc, "Pisum sativum"),
    ):
        write_random_image(tmp_path / name / "a.png")
        update_source(
            file, name, path=name, taxon=taxon, **SEEDS, **write_labels(tmp_path / name, BOXES)
        )
    write_random_image(tmp_path / "voc/truncated.png")
    write_file(tmp_path / "voc/Annotations/truncated.xml", "<annotation><filename>truncated.png")
    write_yolo_source(tmp_path / "published/train", [3, 4])
    shutil.copytree(tmp_path / "published/train", tmp_path / "published/test")
    update_source(
        file,
        "published",
        format="yolo",
        path="published",
        taxon="Oryza sativa",
        split="published",
        **SEEDS,
    )
    return file


def launch_run(page, url, button_name="Materialize all"):
    page.goto(f"{url}/asset-groups")
    page.get_by_role("button", name=button_name).click()
    expect(page.get_by_text("Launched run")).to_be_visible()


def expect_texts(page, url, *texts):
    page.goto(url)
    for text in texts:
        expect(page.get_by_text(text).first).to_be_visible()
    save_screenshot(page, f"{url.rpartition('/')[2].replace('?', '-')}.png")


def check_audit_pages(page, url):
    expect_texts(page, f"{url}/assets/release", "unreadable-labels", "truncated", "test samples")
    expect_texts(page, f"{url}/assets/sources/voc?view=checks", "all_files_readable", "truncated")
    page.goto(f"{url}/assets/leaks?view=checks")
    page.get_by_text("published_split_has_no_leak").first.click()
    expect(page.get_by_text("copy-leak").first).to_be_visible()
    expect_texts(
        page, f"{url}/assets/benchmark", "test scores", "hash of files", "seed", "derived from"
    )
    page.goto(f"{url}/assets/report")
    with page.context.expect_page() as new_page:
        page.get_by_role("link", name="/phytoset/objects/report/").first.click()
    expect(new_page.value.get_by_role("heading", name="Benchmark")).to_be_visible()
    assert page.request.get(f"{url}/phytoset/current.json").status == 404


def materialise_unsynced(page, url):
    page.goto(f"{url}/asset-groups")
    page.get_by_role("button", name="Materialize all").locator("xpath=following::button[1]").click()
    page.get_by_text("Materialize unsynced", exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name="Materialize").click()
    expect(page.get_by_text("Launched run")).to_be_visible()


def is_unsynced(page, url, asset):
    query = "query($key: AssetKeyInput!) {assetNodeOrError(assetKey: $key) {%s}}"
    query %= "... on AssetNode {staleStatus}"
    request = {"query": query, "variables": {"key": {"path": asset.split("/")}}}
    response = page.request.post(f"{url}/graphql", data=request).json()
    return response["data"]["assetNodeOrError"].get("staleStatus") == "STALE"


def test_curator_builds_audits_and_updates_a_project(project_file, tmp_path, page, httpserver):
    store, log_path = Store.open(tmp_path / ".phytoset", create=True), tmp_path / "log"
    with run_server([PHYTOSET, "ui", "-p", project_file], log_path) as url:
        launch_run(page, url)
        assert wait_for_run_statuses(store.dagster_directory, run_count=1) == ["SUCCESS"]
        assert f"{url}/asset-groups" in log_path.read_text()
        check_audit_pages(page, url)
        assert not is_unsynced(page, url, "release")

        add_yolo_image(tmp_path / "zea", "new")
        wait_until(lambda: is_unsynced(page, url, "release"))
        assert is_unsynced(page, url, "sources/zea")
        assert not is_unsynced(page, url, "sources/malus")
        materialise_unsynced(page, url)
        assert wait_for_run_statuses(store.dagster_directory, run_count=2) == ["SUCCESS"] * 2
        assert query_rows(store, "SELECT count(*) FROM samples WHERE source = 'zea'") == [(5,)]
        assert not is_unsynced(page, url, "report")

        write_yolo_source(tmp_path / "prunus", [3, 4])
        update_source(
            project_file, "prunus", format="yolo", path="prunus", taxon="Prunus avium", **SEEDS
        )
        wait_until(lambda: is_unsynced(page, url, "sources/malus"))
        expect_texts(page, f"{url}/assets/sources/prunus", "Images with yolo labels")

        os.truncate(tmp_path / "coco/index.json", 60)
        launch_run(page, url)
        assert wait_for_run_statuses(store.dagster_directory, run_count=3)[0] == "FAILURE"
        [(run_id,)] = query_rows(store, "SELECT run_id FROM runs WHERE state = 'failed'")
        page.goto(f"{url}/runs/{run_id}?logs=type%3ASTEP_FAILURE")
        expect(page.get_by_text("index.json").first).to_be_visible()
        save_screenshot(page, "failure.png")

        write_file(project_file, json.loads(project_file.read_text()) | {"max_los": 0.5})
        launch_run(page, url)
        wait_until(lambda: len(httpserver.log) == 2)
    truncated, misspelt = (request.json["error"] for request, _ in httpserver.log)
    assert "index.json" in truncated
    assert "max_loss" in misspelt
