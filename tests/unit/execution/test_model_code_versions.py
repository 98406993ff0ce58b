import pytest

from phytoset.counting.registry import BASELINE_LOADERS, COUNTER_SPECS
from phytoset.execution.model_training import get_model_code_version
from phytoset.project import Project, ProjectSettings
from phytoset.store import code_versions

MODELS = {"counting": list(COUNTER_SPECS), "classification": ["dinov2-head", "resnet18"]}


def get_code_versions(tmp_path):
    code_versions._hash_modules.cache_clear()
    return {
        name: get_model_code_version(
            Project(tmp_path, ProjectSettings(task=task, models=names)), name
        )
        for task, names in MODELS.items()
        for name in names
    }


@pytest.mark.parametrize(
    ("edited_file", "expected"),
    [
        ("counting/constant.py", {"constant"}),
        ("counting/phytocount/head.py", {"phytocount"}),
        ("counting/phytocount/shipped.safetensors", {"phytocount"}),
        ("counting/baselines/famnet.py", {"famnet"}),
        ("counting/baselines/loca.py", {"loca", "dave"}),  # DAVE extends LOCA.
        ("counting/baselines/counter.py", set(BASELINE_LOADERS)),
        ("counting/run.py", set(COUNTER_SPECS)),
        ("classification/head.py", {"dinov2-head"}),
        ("classification/finetune.py", {"resnet18"}),
        ("classification/published.py", {"resnet18"}),
        ("evaluation/counts.py", set()),
    ],
)
def test_edit_changes_only_the_versions_of_models_that_use_the_file(
    tmp_path, monkeypatch, request, edited_file, expected
):
    request.addfinalizer(code_versions._hash_modules.cache_clear)
    before, hash_source_file = get_code_versions(tmp_path), code_versions._hash_source_file
    monkeypatch.setattr(
        code_versions,
        "_hash_source_file",
        lambda path: "edited" if path.match(edited_file) else hash_source_file(path),
    )
    after = get_code_versions(tmp_path)
    assert {name for name in before if before[name] != after[name]} == expected
