"""The report in a browser, before and after a model is scored."""

import shutil

import pytest
from support.builds import build_project, update_source
from support.factories import write_file, write_small_project

PHONE_VIEWPORT = {"width": 320, "height": 640}


@pytest.fixture(scope="module")
def report_paths(tmp_path_factory):
    """12 samples, one file that is rejected when read, and one duplicate."""
    directory = tmp_path_factory.mktemp("report")
    project = write_small_project(directory, name="a_long_project_name_" * 3)
    update_source(project, "zea", credit="https://example.org/" + "x" * 80)
    write_file(directory / "zea/images/damaged.png", b"not an image")
    shutil.copy(directory / "zea/images/1.png", directory / "zea/images/copy.png")
    for name in ("damaged", "copy"):
        shutil.copy(directory / "zea/labels/1.txt", directory / f"zea/labels/{name}.txt")
    return {
        until: build_project(project, until)[0].report_path.copy(directory / f"{until}.html")
        for until in ("release", "report")
    }


@pytest.mark.parametrize("until", ["release", "report"])
def test_report_is_navigable_consistent_and_fits_a_phone(report_paths, browser, until):
    page = browser.new_page(viewport=PHONE_VIEWPORT)
    page.goto(report_paths[until].as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(item => item.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]

    headings = page.locator("section > h2").all_inner_texts()
    assert headings[:2] == ["Rejections", "Benchmark"]
    targets = [link.get_attribute("href") for link in page.locator("nav a").all()]
    assert [page.locator(f"{target} > h2").inner_text() for target in targets] == headings

    assert page.locator(".totals b").all_inner_texts()[:3] == ["14", "2", "12"]
    funnel = page.locator("#rejections .chart img").get_attribute("alt")
    assert funnel == "Bar chart: found 14, after reading 13, after duplicates 12."
    assert all(page.locator(".chart figcaption").all_inner_texts())
    alt_texts = [image.get_attribute("alt") for image in page.locator("img").all()]
    assert len(set(filter(None, alt_texts))) == len(alt_texts) >= 6

    benchmark = page.locator("#benchmark")
    assert ("No model has been scored" in benchmark.inner_text()) == (until == "release")
    labels = {"split", "shots", "model", "variant", "budget", "images"}
    metrics = set(benchmark.locator("> .scroll th").all_inner_texts()) - labels
    assert metrics == set(benchmark.locator("> dl dt").all_inner_texts())
    assert ("MAE" in metrics) == (until == "report")
