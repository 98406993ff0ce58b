import pytest
from support.factories import write_file

from phytoset.errors import InputError
from phytoset.operations.taxon_check import check_taxon
from phytoset.progress import logger
from phytoset.store_paths import StorePaths
from phytoset.taxonomy.settings import Taxonomy

CHECKLIST = "kingdom,family,genus,species\nPlantae,Poaceae,Zea,Zea mays\n"


@pytest.fixture
def run_check(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    caplog.set_level("INFO", logger.name)
    write_file(tmp_path / "checklist.csv", CHECKLIST)

    def run(name, **settings):
        check_taxon(name, Taxonomy(**settings), tmp_path, StorePaths(tmp_path / "store"))
        return caplog.text

    return run


@pytest.mark.parametrize(
    ("name", "backbone", "message"),
    [
        ("tomato", "checklist.csv", "unresolved.*common name.*Solanum lycopersicum"),
        ("dandelion", "checklist.csv", "unresolved.*may be a common name"),
        ("Quercus rubra", "checklist.csv", "'Quercus rubra' is unresolved"),
        ("Tomatoes", "wfo", "common name.*Solanum lycopersicum"),
        ("strawberries", "wfo", "common name.*Fragaria"),
    ],
)
def test_name_that_a_build_would_reject_is_refused(run_check, name, backbone, message):
    with pytest.raises(InputError, match=message):
        run_check(name, backbones=[backbone])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Zea mays L.", {"backbones": "checklist.csv"}, "resolves to Zea mays (accepted)"),
        ("corn", {"backbones": "wfo", "overrides": {"corn": "Zea mays"}}, "Zea mays (override)"),
        ("Quercus rubra", {"backbones": ["checklist.csv", "wfo"]}, "first build downloads wfo"),
        ("maize", {}, "no backbone. It looks like a common name"),
    ],
)
def test_other_names_are_reported(run_check, name, settings, message):
    assert message in run_check(name, **settings)
