import subprocess
import sys

import pytest
from support.factories import run_cli, write_file

VALID_PROJECT = """\
sources:
  lab:
    format: yolo
    path: data
    taxon: Zea mays
    organ: Kernels
"""


@pytest.fixture
def write_project(tmp_path):
    (tmp_path / "data").mkdir()
    return lambda text: write_file(tmp_path / "phytoset.yaml", text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            VALID_PROJECT + "    licence: CC0",
            "sources.lab: unknown key 'licence'. Did you mean 'license'?",
        ),
        (VALID_PROJECT.replace("yolo", "yollo"), "unknown format 'yollo'. Did you mean 'yolo'?"),
        (VALID_PROJECT.replace("path: data", "path: dta"), "there is no directory"),
    ],
)
def test_invalid_project_prints_one_message_and_exits_2(write_project, text, message):
    project = write_project(text)
    result = run_cli("build", "-p", project)
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert str(project) in line
    assert message in line
    assert not (project.parent / ".phytoset").exists()


@pytest.mark.parametrize(
    "settings", ["models: [phytocount, loca]", "task: classification\nmodels: resnet18"]
)
def test_loading_and_versioning_models_imports_no_pytorch(write_project, settings):
    script = f"""
import sys
sys.modules.update(torch=None, timm=None)
from pathlib import Path
from phytoset.execution.model_training import get_model_code_version
from phytoset.project import load_project
project = load_project(Path({str(write_project(VALID_PROJECT + settings))!r}))
print(len({{get_model_code_version(project, name) for name in project.settings.models}}))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == f"{settings.count(',') + 1}\n", result.stderr
