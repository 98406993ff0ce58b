"""Loading a source as a build does, and a generated PlantCLEF table."""

import pytest

from phytoset.sources.fetch import fetch_source
from phytoset.sources.read import read_source
from phytoset.sources.recognise import recognise
from phytoset.sources.scan import scan_source
from phytoset.sources.settings import SourceSettings
from phytoset.store.objects import conform_to_schema
from support.factories import write_file


@pytest.fixture(autouse=True)
def isolated_user_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".user"))


def load_source(directory, expected_format=None, **keys):
    """Reads a source as a build does, with what is recognised unless a format is given."""
    if expected_format:
        keys = recognise(directory) | keys
        assert keys["format"] == expected_format
    source = SourceSettings(**{"path": ".", **keys})
    assert source.describe_missing_setting() is None
    root = fetch_source(source, directory)
    tables = read_source(
        "lab", source, scan_source("lab", root, directory / ".cache", source), root=root
    )
    return {name: conform_to_schema(name, rows).to_pandas() for name, rows in tables.items()}


def write_plantclef_table(folder, url="NULL"):
    header = "image_name;organ;species_id;obs_id;license;author;species;genus;family;url;learn_tag"
    photos = [
        ("a", "leaf", "cc-by-sa", "Zea mays L.;Zea;Poaceae"),
        ("b", "leaf", "cc-by-nc", "Zea mays L.;Zea;Poaceae"),
        ("c", "bark", "cc-by-sa", "Zea mays L.;Zea;Poaceae"),
        ("d", "leaf", "cc-by-sa", "Vitis vinifera L.;Vitis;Vitaceae"),
        ("e", "leaf", "cc-by-sa", "Zea mays L.;Zea;Poaceae"),
    ]
    lines = [f"{n}.jpg;{o};1;9;{terms};Ré;{taxon};{url}/{n};train" for n, o, terms, taxon in photos]
    write_file(folder / "PlantCLEF2024.csv", "\n".join([header, *lines]))
