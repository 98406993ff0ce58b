import os
import shutil

import pytest
from hypothesis import settings
from support.factories import run_cli

from phytoset.store import Store

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
for variable in ("PHYTOSET_PROJECT", "PHYTOSET_STORE", "DAGSTER_HOME"):
    os.environ.pop(variable, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

BROWSER_TIMEOUT_MILLISECONDS = 120_000
TIERS = ("unit", "integration", "e2e")
SHARED_FIXTURES = ("demo", "changed_project")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark each test with its tier, and keep tests that share a costly fixture on one worker."""
    for item in items:
        path = item.path.relative_to(config.rootpath / "tests")
        if path.parts[0] in TIERS:
            item.add_marker(path.parts[0])
        group = next((name for name in SHARED_FIXTURES if name in item.fixturenames), str(path))
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's directory, built once by the real command with the real DINOv2."""
    directory = tmp_path_factory.mktemp("demo") / "my demo"
    result = run_cli("demo", directory)
    assert result.returncode == 0, result.stderr
    return directory


@pytest.fixture(scope="session")
def demo_store(demo):
    return Store.open(demo / ".phytoset")


@pytest.fixture(scope="session")
def changed_project(tmp_path_factory):
    from support.rebuilds import create_changed_project

    return create_changed_project(tmp_path_factory.mktemp("changed") / "project")


@pytest.fixture
def changed_project_file(changed_project, tmp_path):
    """The project file of a copy of `changed_project`."""
    return shutil.copytree(changed_project.directory, tmp_path / "project") / "phytoset.yaml"


@pytest.fixture(scope="session")
def httpserver_listen_address():
    return "127.0.0.1", 0


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[loopback_only])


@pytest.fixture
def page(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=BROWSER_TIMEOUT_MILLISECONDS)
    page = browser.new_page(viewport={"width": 2400, "height": 1300})
    page.set_default_timeout(BROWSER_TIMEOUT_MILLISECONDS)
    return page
