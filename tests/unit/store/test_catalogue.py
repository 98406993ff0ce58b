import pytest

from phytoset.errors import CheckFailedError
from phytoset.release import Release
from phytoset.schema import TABLES, create_frame
from phytoset.store import Store
from phytoset.store.catalogue import publish_catalogue, query_catalogue
from phytoset.store.objects import conform_to_schema, put_table
from phytoset.store.releases import check_invariant

RELEASE_ID = "ab" * 8


@pytest.mark.parametrize(
    "name", ["Maize, 2027", "Field%20trial", "which?", "[x]", "split=val", "50% #1 Ana's *"]
)
def test_catalogue_works_in_any_directory(tmp_path, monkeypatch, name):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    store = Store.open(tmp_path / name / ".phytoset", create=True)
    rows = {"samples": [{"record_id": "r", "split": "train"}], "records": [], "rejections": []}
    tables = {
        table: put_table(store, table, conform_to_schema(table, create_frame(table, table_rows)))
        for table, table_rows in rows.items()
    }
    release = Release(store.release(RELEASE_ID))
    release.directory.mkdir(parents=True)
    tables["samples"].path.copy(release.directory / "samples.parquet")
    publish_catalogue(store, RELEASE_ID, tables)

    assert query_catalogue(store, "FROM samples")[0] == list(TABLES["samples"].columns)
    sql = "SELECT release_id, split FROM release_samples JOIN samples USING (record_id, split)"
    assert query_catalogue(store, sql)[1] == [(RELEASE_ID, "train")]
    assert store.get_release().samples["split"].tolist() == ["train"]
    with pytest.raises(CheckFailedError):  # The sample has no record.
        check_invariant("nothing_disappears", tables)
