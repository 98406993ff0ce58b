"""A store that the first released version wrote opens whole, and gives that version's results."""

import json
import shutil

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.builds import build_project
from support.factories import write_file, write_yolo_source
from support.format_1 import EXPECTED, extract_project

from phytoset.counting.lending import Category
from phytoset.exports.write import export
from phytoset.lineage.diff import diff
from phytoset.lineage.images import why
from phytoset.lineage.trace import trace, trace_score_sources
from phytoset.operations.count import count
from phytoset.operations.counters import project_model
from phytoset.operations.status import status
from phytoset.operations.verify import verify
from phytoset.project import load_project
from phytoset.report.page import render_report
from phytoset.store import Store
from phytoset.store.catalogue import connect

RELEASES = EXPECTED["releases"]
SAMPLE_COLUMNS = ["source", "file", "organ", "taxon", "count", "split"]
# The expected values are from float32. A machine with native bfloat16 rounds differently.
MAX_TOTAL_COUNT_ERROR, MAX_POINT_ERROR_PIXELS = 1, 2
parametrize_releases = pytest.mark.parametrize("release_name", RELEASES)


@pytest.fixture
def project_file(tmp_path):
    return extract_project(tmp_path / "project")


@pytest.fixture
def store(project_file):
    return Store.open(project_file.parent / ".phytoset")


def assert_same_rows(result, expected_rows, column_names):
    """Compare `column_names` as the command line prints them. Prose columns may change."""
    columns, rows = result
    indexes = [columns.index(name) for name in column_names]
    actual = [["" if row[i] is None else str(row[i]) for i in indexes] for row in rows]
    assert sorted(actual) == sorted([row[name] for name in column_names] for row in expected_rows)


def get_samples(release):
    return sorted(release.samples[SAMPLE_COLUMNS].to_numpy().tolist())


def verify_all_releases(store):
    with connect(store) as catalogue:
        release_ids = catalogue.sql("SELECT release_id FROM releases").fetchall()
    assert len(release_ids) >= len(RELEASES)
    return [issue for (release_id,) in release_ids for issue in verify(store, release_id)]


@parametrize_releases
def test_every_view_has_its_rows(store, release_name):
    expected = RELEASES[release_name]
    assert store.find_release(release_name) == expected["id"]
    with connect(store, release_name) as catalogue:
        views = expected["row_counts"]
        assert {view: len(catalogue.table(view).fetchall()) for view in views} == views
        samples = catalogue.table("samples").select(*SAMPLE_COLUMNS).fetchall()
    assert sorted(map(list, samples)) == expected["samples"]


def test_why_reports_the_same_topics(store):
    for image, expected_rows in EXPECTED["why"].items():
        columns, rows = why(store, image)
        topics = {row[columns.index("topic")] for row in rows}
        assert topics >= {row["topic"] for row in expected_rows}, image
    assert "Asked by the owner." in str(why(store, "maize/images/3.jpg"))


def test_trace_and_diff_return_the_same_rows(store):
    for identifier, expected_rows in EXPECTED["trace"].items():
        assert_same_rows(
            trace(store, identifier), expected_rows, ["kind", "id", "release_id", "images"]
        )
    assert_same_rows(
        trace_score_sources(store, "phytocount", "test"),
        EXPECTED["trace_model"],
        ["source", "file", "sha256", "label_sha256", "count", "predicted", "weights_id"],
    )
    columns = ["change", "source", "file", "before", "after"]
    assert_same_rows(diff(store, "v1", "current"), EXPECTED["diff"], columns)


def test_status_names_the_release_and_the_last_run(store, project_file):
    details = dict(status(store, project_file))
    assert RELEASES["current"]["id"] in details["release"]
    assert details["last run"].startswith("succeeded")
    assert not details["inputs"].startswith("unknown")


@parametrize_releases
def test_export_writes_every_sample_that_is_not_withdrawn(store, tmp_path, release_name):
    expected_counts = [
        object_count
        for source, file, _, _, object_count, _ in RELEASES[release_name]["samples"]
        if (source, file) != ("maize", "images/3.jpg")
    ]
    result = export("coco", tmp_path / "export", store, release_name)
    assert result.sample_count == len(expected_counts)
    documents = [json.loads(f.read_bytes()) for f in tmp_path.glob("export/annotations/inst*.json")]
    assert sum(len(document["annotations"]) for document in documents) == sum(expected_counts)


def test_report_renders_without_a_rebuild(store, project_file):
    directories = load_project(project_file).source_directories
    page = render_report(
        store.get_release(), "", "", "", store=store, source_directories=directories
    )
    assert b"Predictions of phytocount" in page["report.html"]


def test_verify_passes_until_an_image_changes(store):
    assert verify_all_releases(store) == []
    image = next(store.root.glob("images/*/*"))
    image.write_bytes(b"changed")
    issues = verify_all_releases(store)
    assert {file for file, *_ in issues} == {image.relative_to(store.root).as_posix()}


@pytest.mark.parametrize("model_name", EXPECTED["counts"])
def test_trained_weights_give_the_same_counts_and_points(store, project_file, model_name):
    model = project_model(load_project(project_file), store, model_name)
    assert model.weights_id in {row["id"] for row in EXPECTED["trace"]["maize"]}
    expected = EXPECTED["counts"][model_name]
    total_count_error = 0
    for category in {tuple(result["category"]) for result in expected.values()}:
        files = [file for file in expected if tuple(expected[file]["category"]) == category]
        paths = [project_file.parent / file for file in files]
        counts = count(paths, model=model, category=Category(*category))
        for file, row in zip(files, counts.to_dict("records"), strict=True):
            count_error = abs(row["count"] - expected[file]["count"])
            total_count_error += count_error
            if expected[file]["points"]:
                distances = cdist(expected[file]["points"], row["points"]).min(axis=1)
                assert np.sum(distances > MAX_POINT_ERROR_PIXELS) <= count_error, file
    assert total_count_error <= MAX_TOTAL_COUNT_ERROR


def test_a_rebuild_keeps_splits_corrections_and_the_withdrawal(project_file):
    store, release = build_project(project_file)
    assert get_samples(release) == RELEASES["current"]["samples"]
    assert verify_all_releases(store) == []


def test_a_rebuild_with_added_images_keeps_the_splits(project_file):
    directory = project_file.parent
    # Soy becomes the largest unit, so a new solution would move it from test to train.
    write_yolo_source(directory / "soy/added", [10] * 30)
    withdrawn_copy = directory / "vineyard/images/renamed.jpg"
    shutil.copy(directory / "maize/images/3.jpg", withdrawn_copy)
    write_file(directory / "vineyard/labels/renamed.txt", "0 .5 .5 .1 .1")
    store, release = build_project(project_file)
    samples = get_samples(release)
    added = [sample for sample in samples if sample[1].startswith("added/")]
    assert [sample for sample in samples if sample not in added] == RELEASES["current"]["samples"]
    assert [split for *_, split in added] == ["test"] * 30
    assert verify_all_releases(store) == []
