import pandas as pd
import pytest

from phytoset.store import Store, stages
from phytoset.store.stages import run_stage


def multiply(value, factor, directory=None):
    return {"product.txt": str(value * factor).encode()}


@pytest.fixture
def store(tmp_path):
    return Store.open(tmp_path, create=True)


def test_every_input_is_hashed_by_name(store):
    calls = [{"value": 2, "factor": 2}, {"value": 2, "factor": 3}, {"factor": 3, "value": 2}]
    outputs = [run_stage(store, multiply, inputs=inputs) for inputs in calls]
    assert [result["product.txt"].path.read_text() for result in outputs] == ["4", "6", "6"]
    assert [result.is_cached for result in outputs] == [False, False, True]


def test_unhashed_arguments_do_not_change_the_key(store, tmp_path):
    inputs = {"value": 2, "factor": 2}
    run_stage(store, multiply, inputs=inputs, unhashed={"directory": tmp_path / "a"})
    assert run_stage(store, multiply, inputs=inputs, unhashed={"directory": tmp_path}).is_cached


def test_path_cannot_be_a_hashed_input(store, tmp_path):
    with pytest.raises(TypeError):
        run_stage(store, multiply, inputs={"value": 2, "factor": 2, "directory": tmp_path})


def test_suite_runs_once_for_each_content(store, monkeypatch):
    validated_splits = []

    def validate_table(name, rows):
        validated_splits.append(rows["split"].item())

    monkeypatch.setattr(stages, "validate_table", validate_table)
    monkeypatch.setattr(stages, "_passed_suites", {})
    for split in ("val", "test", "val"):
        stages.publish_results(store, {"splits": pd.DataFrame({"split": [split]})})
    assert validated_splits == ["val", "test"]
