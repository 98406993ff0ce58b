"""The differences between two releases, with their causes."""

from phytoset.store import Store
from phytoset.store.catalogue import QueryResult, attach_views, connect, fetch_rows, load_sql

COMPARED_TABLES = (
    "samples",
    "records",
    "rejections",
    "sources",
    "instances",
    "corrections",
    "files",
)


def diff(store: Store, before: str, after: str) -> QueryResult:
    """Return `change, source, file, before, after, cause` for each change of a sample.

    Args:
        before: The tag, id or id prefix of the older release.
        after: That of the newer release.
    """
    with connect(store, after) as catalogue:
        files = store.get_catalogue_files(store.find_release(before))
        attach_views(catalogue, {f"old_{table}": files[table] for table in COMPARED_TABLES})
        return fetch_rows(catalogue, load_sql("lineage/diff"))
