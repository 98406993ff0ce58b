"""A source may contain the project's directory, where each build rewrites the lock file."""

from phytoset.sources.listing import list_entries


def test_lock_files_are_not_listed(tmp_path):
    for name in ("phytoset.lock", "other.yaml.phytoset.lock", "labels.csv"):
        (tmp_path / name).touch()
    assert [entry.file for entry in list_entries(tmp_path, ("",))] == ["labels.csv"]
