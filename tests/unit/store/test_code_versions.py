import pytest

from phytoset.store.code_versions import find_dependencies, get_code_version


def list_dependency_names(module):
    files, _ = find_dependencies([module])
    return {f"{path.parent.name}/{path.name}" for path in files}


@pytest.mark.parametrize(
    "module", ["phytoset.quality.measure", "phytoset.splits.assign", "phytoset.counting.run"]
)
def test_stage_does_not_depend_on_report_queries(module):
    assert not {name for name in list_dependency_names(module) if name.startswith("statistics/")}


def test_version_covers_named_queries_and_data_files():
    assert "checks/no_leak.sql" in list_dependency_names("phytoset.store.releases")
    assert "lineage/diff.sql" in list_dependency_names("phytoset.lineage.diff")
    assert "taxonomy/orders.csv" in list_dependency_names("phytoset.taxonomy.stages")
    assert "report/base.html" in list_dependency_names("phytoset.report.page")


def test_version_follows_relative_and_deferred_imports():
    assert "assets/failures.py" in list_dependency_names("phytoset.assets.runner")
    assert "great_expectations" in find_dependencies(["phytoset.schema.expectations"])[1]


def test_version_excludes_other_modules_of_the_package():
    assert "splits/milp.py" in list_dependency_names("phytoset.splits.assign")
    assert "splits/milp.py" not in list_dependency_names("phytoset.splits.leaks")
    assert get_code_version("phytoset.splits.assign") != get_code_version("phytoset.splits.leaks")
