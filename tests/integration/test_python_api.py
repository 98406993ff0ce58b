"""The top-level API, and the manual's own model."""

import re
import sys

import pytest
from support.builds import query_rows
from support.factories import REPOSITORY_ROOT, write_file, write_small_project, write_yolo_source

import phytoset
from phytoset.execution.fingerprint import compute_fingerprint
from phytoset.execution.model_training import get_model_code_version

MANUAL = (REPOSITORY_ROOT / "docs/python.md").read_text("utf-8")
[AREA_COUNTER] = [
    code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "class Area" in code
]
PRIOR_CLASSIFIER = """
import numpy as np, torch, phytoset

class Prior(phytoset.ClassifierBackend):
    def train(self, train, val, config, paths):
        return {"counts": torch.from_numpy(np.bincount(train.labels))}, []

    def predict(self, weights, files, class_count, config, paths):
        yield np.tile(weights["counts"].log().numpy(), (len(files), 1))
"""


@pytest.fixture(autouse=True)
def restore_module_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


def test_manual_counter_is_trained_scored_and_used(tmp_path):
    assert len(AREA_COUNTER.splitlines()) < 40
    module_path = write_file(tmp_path / "area_counter.py", AREA_COUNTER)
    options = {"area": {"method": "area_counter:AreaCounter", "quantile": 0, "budget": "cpu"}}
    write_small_project(tmp_path, models=["area"], options=options)
    release, store = phytoset.build(str(tmp_path)), phytoset.open_store(str(tmp_path))
    assert store.get_release() == release
    assert f"{release.id}" in release._repr_html_()
    # Every box covers 1 % of its image, and the smallest of the counts 3 to 6 is predicted.
    sql = "SELECT variant, mae FROM benchmark WHERE split = 'test' AND shots = 3"
    assert query_rows(store, sql) == [("cpu: quantile 0", pytest.approx(1.5, abs=1e-3))]
    assert query_rows(store, "SELECT model, release_id FROM models") == [("area", release.id)]
    image = str(tmp_path / "zea/images/0.png")
    counts = phytoset.count(image, [(0, 0, 5, 8)], project=str(tmp_path / "phytoset.yaml"))
    assert counts["count"].tolist() == [6]
    assert phytoset.export("yolo", str(tmp_path / "out"), tmp_path).release_id == release.id

    project = phytoset.load_project(tmp_path)
    fingerprint, version = (
        compute_fingerprint(project, store),
        get_model_code_version(project, "area"),
    )
    module_path.write_text(f"{AREA_COUNTER}# edited\n")
    assert compute_fingerprint(project, store) != fingerprint
    assert get_model_code_version(project, "area") != version


def test_entry_point_classifier_is_trained_and_used(tmp_path, request):
    from phytoset.training.plugins import list_plugins

    site = tmp_path / "site"
    write_file(site / "prior_model/__init__.py", PRIOR_CLASSIFIER)
    write_file(site / "prior-1.0.dist-info/METADATA", "Name: prior\nVersion: 1.0\n")
    entry_points = "[phytoset.classifiers]\nprior = prior_model:Prior\n"
    write_file(site / "prior-1.0.dist-info/entry_points.txt", entry_points)
    sys.path.append(str(site))
    list_plugins.cache_clear()
    request.addfinalizer(list_plugins.cache_clear)
    for name in ("zea", "malus", "vitis"):
        write_yolo_source(tmp_path / name, [1] * 8)
    settings = {"task": "classification", "quality": {"content_filter": False}}
    project = write_small_project(tmp_path, models=["prior"], **settings)
    release = phytoset.build(project)
    assert query_rows(phytoset.open_store(project), "SELECT DISTINCT model FROM benchmark") == [
        ("prior",)
    ]
    species = phytoset.identify(str(tmp_path / "zea/images/0.png"), project)
    assert set(species["species"]) == set(release.samples["taxon"])
    assert species["probability"].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("absent_module:Counter", "options.mine: .*No module named 'absent_module'"),
        ("json:Absent", "cannot be loaded: .*no attribute 'Absent'"),
        ("json:JSONDecoder", "not a subclass of phytoset.CounterBackend"),
        ("partial_counter:Counter", "abstract method.* 'predict'"),
    ],
)
def test_invalid_model_class_is_rejected_before_any_stage_runs(tmp_path, method, message):
    code = "import phytoset\nclass Counter(phytoset.CounterBackend):\n    train = None\n"
    write_file(tmp_path / "partial_counter.py", code)
    write_small_project(tmp_path, models=["mine"], options={"mine": {"method": method}})
    with pytest.raises(phytoset.InputError, match=message):
        phytoset.build(tmp_path)
    assert not list(tmp_path.glob(".phytoset/releases/*"))


def test_code_version_follows_imported_sibling_modules_only(tmp_path):
    for name, code in {"main_model": "import helper", "helper": "", "unrelated": ""}.items():
        write_file(tmp_path / f"{name}.py", code)
    write_small_project(tmp_path, models=["mine"], options={"mine": {"method": "main_model:A"}})
    project = phytoset.load_project(tmp_path)
    versions = [get_model_code_version(project, "mine")]
    for name in ("unrelated", "helper"):
        write_file(tmp_path / f"{name}.py", "# edited")
        versions.append(get_model_code_version(project, "mine"))
    assert versions[0] == versions[1] != versions[2]
    assert "main_model" not in sys.modules


def test_audit_is_both_a_function_and_a_package(tmp_path):
    import phytoset.audit.findings

    write_small_project(tmp_path)
    write_file(tmp_path / "zea/images/1.png", (tmp_path / "zea/images/0.png").read_bytes())
    findings = phytoset.audit(str(tmp_path / "zea")).findings
    assert not findings.empty
    assert findings.equals(phytoset.audit.findings.audit(tmp_path / "zea").findings)


def test_every_exported_name_exists_and_is_documented():
    for name in phytoset.__all__:
        assert callable(getattr(phytoset, name))
        assert name in MANUAL
