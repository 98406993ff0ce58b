"""The 17 real sources, up to the release."""

import pandas as pd
import pytest
from support.builds import build_project
from support.factories import SHARED_DATA_DIRECTORY, requires_shared_data, run_cli, write_file

from phytoset.store import Store
from phytoset.store.catalogue import connect

pytestmark = requires_shared_data


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    store = tmp_path_factory.mktemp("field")
    project = SHARED_DATA_DIRECTORY / "field/counting.yaml"
    result = run_cli("build", "-p", project, "--store", store, "--until", "release")
    assert result.returncode == 0, result.stderr
    return connect(Store.open(store), result.stdout.strip())


def test_counts_agree_with_an_independent_reader(catalogue):
    expected = pd.read_csv(SHARED_DATA_DIRECTORY / "field/expected-counts.csv")
    actual = catalogue.sql("SELECT source, file, sum(count) FROM records GROUP BY ALL").fetchall()
    assert sorted(actual) == sorted(expected.itertuples(index=False, name=None))


def test_every_record_is_a_sample_or_a_rejection(catalogue):
    records, samples, rejections = (
        catalogue.table(view).df()["record_id"].dropna().tolist()
        for view in ("records", "samples", "rejections")
    )
    assert sorted(records) == sorted(samples + rejections)


def test_splits_share_no_genus_and_organ_and_each_has_every_scale(catalogue):
    samples = catalogue.table("samples").df()
    assert samples.groupby(["genus", "organ"], dropna=False)["split"].nunique().max() == 1
    assert samples.groupby("split")["scale"].nunique().tolist() == [3, 3, 3]


def test_one_crop_from_a_drone_builds_with_default_settings(tmp_path):
    source = {
        "format": "yolo",
        "path": str(SHARED_DATA_DIRECTORY / "counting/oilpalm-crowns"),
        "organ": "plant",
    }
    settings = {"sources": {"palms": source | {"taxon": "Elaeis guineensis"}}}
    _, release = build_project(write_file(tmp_path / "phytoset.yaml", settings))
    assert release.manifest["partition"]["protocol"] == "same species, held-out groups"
    assert release.samples["split"].value_counts().to_dict() == {"train": 21, "test": 6, "val": 3}
