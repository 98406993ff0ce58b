import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

import grimp
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.factories import REPOSITORY_ROOT

from phytoset.schema import registry
from phytoset.schema.dictionary import render_data_dictionary

PYPROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))
TRAINING_NODE_PACKAGES = ("phytoset.classification", "phytoset.counting", "phytoset.training")
PACKAGE_DIRECTORIES = {
    "phytoset": "phytoset",
    "assets": "phytoset/assets",
    "pipelines": "phytoset/pipelines",
    "sql": "phytoset/sql",
}


def test_the_wheel_holds_every_source_file_under_one_name(tmp_path):
    expected = set()
    for directory, package in PACKAGE_DIRECTORIES.items():
        copy = tmp_path / directory
        shutil.copytree(
            REPOSITORY_ROOT / directory, copy, ignore=shutil.ignore_patterns("__pycache__")
        )
        files = (path.relative_to(copy) for path in copy.rglob("*") if path.is_file())
        expected |= {f"{package}/{file.as_posix()}" for file in files}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--wheel", tmp_path], check=True)
    [wheel] = tmp_path.glob("dist/*.whl")
    assert {name for name in zipfile.ZipFile(wheel).namelist() if "-info/" not in name} == expected


def test_no_column_or_table_is_declared_twice():
    assert sum(len(stage.COLUMNS) for stage in registry.STAGE_MODULES) == len(registry.COLUMNS)
    assert sum(len(stage.TABLES) for stage in registry.STAGE_MODULES) == len(registry.TABLES)


def test_the_data_dictionary_is_current():
    page = (REPOSITORY_ROOT / "docs/data-dictionary.md").read_text("utf-8")
    assert page.strip() == render_data_dictionary(), "run `make docs`"


def test_every_imported_library_is_a_declared_dependency(monkeypatch):
    monkeypatch.syspath_prepend(
        REPOSITORY_ROOT
    )  # where import-linter finds `assets` and `pipelines`
    project = PYPROJECT["project"]
    extras = project["optional-dependencies"]
    requirements = project["dependencies"] + [r for e in extras.keys() - {"dev"} for r in extras[e]]
    declared = {canonicalize_name(Requirement(text).name) for text in requirements}
    distributions = packages_distributions()
    packages = PYPROJECT["tool"]["importlinter"]["root_packages"]
    graph = grimp.build_graph(
        *packages,
        include_external_packages=True,
        exclude_type_checking_imports=True,
        cache_dir=None,
    )
    imported = {module.partition(".")[0] for module in graph.modules}
    undeclared = [
        name
        for name in imported - sys.stdlib_module_names - {*packages}
        if declared.isdisjoint(map(canonicalize_name, distributions.get(name, [])))
    ]
    assert undeclared == []


def test_ruff_targets_python_3_12_in_every_module_that_a_training_node_imports():
    targets = PYPROJECT["tool"]["ruff"]["per-file-target-version"]
    patterns = [pattern for pattern, target in targets.items() if target == "py312"]
    graph = grimp.build_graph("phytoset", exclude_type_checking_imports=True, cache_dir=None)
    modules = set()
    for package in TRAINING_NODE_PACKAGES:
        modules |= {package} | graph.find_upstream_modules(package, as_package=True)
    for module in modules:
        path = Path(find_spec(module).origin).relative_to(REPOSITORY_ROOT)
        assert any(map(path.full_match, expand_braces(patterns))), path


def expand_braces(patterns):
    for pattern in patterns:
        if match := re.fullmatch(r"(.*)\{(.*)\}(.*)", pattern):
            yield from (match[1] + name + match[3] for name in match[2].split(","))
        else:
            yield pattern
