import pytest
from phytoset.pipelines.instance import materialise
from support.factories import write_file, write_small_project

from phytoset.counting import constant
from phytoset.errors import InputError
from phytoset.project import load_project
from phytoset.store import Store, ledgers
from phytoset.training.engine import TrainingFailedError


def test_failed_model_stops_no_other_and_keeps_its_checkpoints(tmp_path, monkeypatch):
    options = {name: {"method": "constant"} for name in "abc"}
    project = load_project(write_small_project(tmp_path, models=list("abc"), options=options))
    store, train = Store.open(tmp_path / ".phytoset", create=True), constant.train

    def fail_once(inputs, val, config, paths):
        if config.name == "a" and not paths.get_checkpoint_path().exists():
            write_file(paths.get_checkpoint_path(), b"")
            raise TrainingFailedError("NaN")
        return train(inputs, val, config, paths)

    monkeypatch.setattr(constant, "train", fail_once)
    with pytest.raises(TrainingFailedError):
        materialise(project, store)
    assert set(ledgers.read_ledger(store, "models")["model"]) == {"b", "c"}
    assert ledgers.read_ledger(store, "runs")["detail"].tolist() == ["models/a: NaN"]

    materialise(project, store)
    assert set(ledgers.read_ledger(store, "models")["model"]) == {"a", "b", "c"}
    assert not list(store.cache_directory.glob("checkpoints/*"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("resnet-18", "models: unknown classifier 'resnet-18'. Did you mean 'resnet18'"),
        ("resnet18.tv_in1", "Did you mean 'resnet18.tv_in1k'"),
    ],
)
def test_unknown_timm_name_is_rejected_before_any_stage_runs(tmp_path, model, message):
    project = load_project(write_small_project(tmp_path, task="classification", models=[model]))
    store = Store.open(tmp_path / ".phytoset", create=True)
    with pytest.raises(InputError, match=message):
        materialise(project, store)
    assert store.get_current_release_id() is None
