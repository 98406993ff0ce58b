import json
import shutil
import subprocess
import sys

import pytest
from support.export_project import build_export_project, convert_to_classification
from support.factories import (
    run_cli,
)

from phytoset.store import Store


@pytest.fixture(scope="module")
def built_project(tmp_path_factory):
    return build_export_project(tmp_path_factory.mktemp("project"))


def test_command_fills_empty_directory_and_prints_licences(built_project, tmp_path):
    store, release = built_project
    options = "--store", store.root, "--release", release.id[:6], "--shareable"
    result = run_cli("export", "TPC-268", tmp_path, *options)
    assert result.stdout == "license,images,shareable\nCC-BY-4.0,4,True\nCC0-1.0,4,True\n"
    assert "left out as not openly licensed: 9" in result.stderr
    assert run_cli("verify", tmp_path).returncode == 0
    (tmp_path / "croissant.json").unlink()
    result = run_cli("verify", tmp_path)
    assert (result.returncode, "croissant.json,missing" in result.stdout) == (1, True)


def test_classification_dataset_needs_no_pipeline_dependency(built_project, tmp_path):
    store = Store.open(shutil.copytree(built_project[0].root, tmp_path / "store"))
    store, release = convert_to_classification(store, store.get_release())
    script = f"""
import json, sys
sys.modules.update(dict.fromkeys("dagster duckdb great_expectations pydantic ruamel".split()))
from torch.utils.data import DataLoader
from phytoset.exports.torch_dataset import ClassificationDataset
data = ClassificationDataset({str(store.root)!r}, "test")
images, labels = next(iter(DataLoader(data, batch_size=99)))
print(json.dumps([images.shape[1:], [data.classes[label] for label in labels]]))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    taxa = release.samples.query("split == 'test'")["taxon"].tolist()
    assert json.loads(result.stdout) == [[3, 224, 224], taxa]
