"""Dagster's UI in a real browser."""

import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect
from support.builds import query_rows
from support.dagster_server import run_server, save_screenshot, wait_for_run_statuses
from support.factories import REPOSITORY_ROOT, write_small_project

from phytoset.schema import COLUMNS
from phytoset.store import Store

BIN = Path(sys.executable).parent


def materialize_all(page):
    expect(page.get_by_text("results", exact=True).first).to_be_visible()
    page.get_by_role("button", name="Materialize all").click()
    expect(page.get_by_text("Launched run")).to_be_visible()


def test_materialize_all_rebuilds_the_demo(demo, tmp_path, page):
    store = Store.open(tmp_path / "store", create=True).root
    for name in ("dagster", "cache", "objects"):  # the history, and results that spare training
        shutil.copytree(demo / ".phytoset" / name, store / name)
    with run_server(
        [BIN / "phytoset", "ui", "-p", demo, "--store", store], tmp_path / "log"
    ) as url:
        page.goto(f"{url}/asset-groups")
        for group in ("inputs", "sources", "dataset", "models", "results"):
            expect(page.get_by_text(group, exact=True).first).to_be_visible()
        materialize_all(page)
        assert wait_for_run_statuses(store / "dagster", run_count=2) == ["SUCCESS", "SUCCESS"]
        page.keyboard.press("Alt+e")  # expands the groups
        save_screenshot(page, "graph.png")

        page.goto(f"{url}/assets/samples")
        expect(page.get_by_text("the rejections of all stages").first).to_be_visible()
        expect(page.get_by_text(COLUMNS["taxon_vector"].description).first).to_be_attached()
        expect(page.get_by_text("preview", exact=True).first).to_be_attached()
        page.get_by_text("[Show Markdown]").first.click()
        expect(page.locator("img[src^='data:image/png']").first).to_be_visible()
        page.goto(f"{url}/assets/samples?view=checks")
        expect(page.get_by_text("samples_expectations").first).to_be_visible()
    assert (
        Store.open(store).get_current_release_id()
        == Store.open(demo / ".phytoset").get_current_release_id()
    )
    assert (store / "report.html").exists()


def test_materialize_all_trains_a_counter_in_a_new_store(tmp_path, page):
    project = write_small_project(tmp_path, models=["phytocount"], budget="smoke")
    with run_server([BIN / "phytoset", "ui", "-p", project], tmp_path / "log") as url:
        page.goto(f"{url}/asset-groups")
        materialize_all(page)
        assert wait_for_run_statuses(tmp_path / ".phytoset/dagster", run_count=1) == ["SUCCESS"]
    store = Store.open(tmp_path / ".phytoset")
    assert query_rows(store, "SELECT state FROM runs") == [("succeeded",)]
    assert query_rows(store, "SELECT model, is_current FROM models") == [("phytocount", True)]
    assert query_rows(store, "SELECT max(step) > 0 AND min(loss) > 0 FROM training") == [(True,)]
    assert query_rows(store, "SELECT DISTINCT split FROM benchmark ORDER BY ALL") == [
        ("test",),
        ("val",),
    ]
    assert "phytocount" in store.report_path.read_text("utf-8")


def test_dagster_dev_builds_the_project_that_the_environment_names(tmp_path, page):
    home = tmp_path / "home"
    home.mkdir()
    shutil.copy(REPOSITORY_ROOT / "dagster.yaml", home)
    variables = {"PHYTOSET_PROJECT": str(write_small_project(tmp_path)), "DAGSTER_HOME": str(home)}
    command = [BIN / "dagster", "dev", "-w", "workspace.yaml"]
    with run_server(
        command, tmp_path / "log", cwd=REPOSITORY_ROOT, env=os.environ | variables
    ) as url:
        page.goto(f"{url}/asset-groups")
        materialize_all(page)
        assert wait_for_run_statuses(home, run_count=1) == ["SUCCESS"]
    store = Store.open(tmp_path / ".phytoset")
    assert query_rows(store, "SELECT count(*) FROM samples") == [(12,)]
    assert store.report_path.exists()
