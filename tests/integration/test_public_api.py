"""Every name that a released manual documents stays importable at its documented path."""

import inspect
from importlib import import_module

import pytest

# By module under `phytoset.`. Removing an entry needs an upgrade step in CHANGELOG.md.
DOCUMENTED_NAMES = {
    "audit.findings": ["audit"],
    "counting.lending": ["Category"],
    "demo.project": ["write_demo"],
    "exports.counted": ["coco"],
    "exports.results": ["results"],
    "exports.torch_dataset": ["ClassificationDataset", "CountingDataset"],
    "exports.write": ["export"],
    "labels.methods": ["vote"],
    "lineage.diff": ["diff"],
    "lineage.images": ["why"],
    "lineage.trace": ["trace"],
    "operations.count": ["count"],
    "operations.counters": ["project_model"],
    "operations.gc": ["collect"],
    "operations.identify": ["identify"],
    "operations.inventory": ["accept_losses"],
    "operations.results": ["score"],
    "operations.status": ["status"],
    "operations.transfer": ["transfer"],
    "operations.verify": ["verify"],
    "operations.withdraw": ["withdraw"],
    "pipelines.instance": ["materialise"],
    "project": ["load_project"],
    "release": ["Release"],
    "sources.annotations": ["Annotation", "Facts", "point"],
    "sources.recognise": ["recognise"],
    "sources.survey": ["survey"],
    "splits.table": ["split_units"],
    "store.catalogue": ["connect"],
    "store": ["Store"],
    "taxonomy.backbones": ["open_backbones"],
    "taxonomy.resolve": ["resolve_names"],
    "taxonomy.settings": ["Taxonomy"],
    "training.batches": ["Examples"],
    "training.engine": ["Recipe", "cosine", "fit"],
}


@pytest.mark.parametrize(
    ("module_name", "name"),
    [(f"phytoset.{module}", name) for module, names in DOCUMENTED_NAMES.items() for name in names],
)
def test_documented_name_is_defined_at_its_path(module_name, name):
    definition = getattr(import_module(module_name), name)
    assert inspect.isfunction(definition) or inspect.isclass(definition)
    assert definition.__name__ == name, "the name is an alias"
    assert f"{definition.__module__}.".startswith(f"{module_name}."), "the name is a re-export"
