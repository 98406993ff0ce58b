from support.format_1 import extract_project

from phytoset.store import Store
from phytoset.store.catalogue import publish_catalogue, query_catalogue


def test_catalogue_is_rewritten_from_tables_that_lack_a_newer_column(tmp_path):
    store = Store.open(extract_project(tmp_path).parent / ".phytoset")
    expected = query_catalogue(store, "FROM benchmark ORDER BY ALL")
    assert "budget" not in expected[0]
    for path in store.catalogue_directory.glob("*.duckdb"):
        path.unlink()
    publish_catalogue(store, store.find_release(), {})
    assert query_catalogue(store, "FROM benchmark ORDER BY ALL") == expected
