"""The DuckDB catalogue: views over immutable Parquet files, so that no reader blocks a build."""

import re
from collections.abc import Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from phytoset.errors import InputError
from phytoset.files import get_user_cache_directory, hash_values, write_bytes
from phytoset.store.documents import CATALOGUE_ENTRY, CURRENT_RELEASE
from phytoset.store.layout import Store

if TYPE_CHECKING:
    from phytoset.store.objects import StoredObject

Connection = duckdb.DuckDBPyConnection
QueryResult = tuple[list[str], list[tuple[Any, ...]]]  # The column names and the rows.

# DuckDB splits its search path at a comma, and reads a directory `key=value` as a Hive partition.
DUCKDB_PATH_SYNTAX = re.compile("[,=]")


def load_sql(name: str) -> str:
    """Return the text of `sql/<name>.sql`."""
    return files("phytoset.sql").joinpath(f"{name}.sql").read_text(encoding="utf-8")


def connect(store: Store, release: str | None = None) -> Connection:
    """Return a read-only connection to a catalogue.

    Args:
        release: A tag, id or id prefix. The default is the current release.
    """
    release_id = store.find_release(release)
    path = store.root / CATALOGUE_ENTRY.require(store, release_id)["file"]
    connection = open_session(store)
    try:
        connection.execute(f"ATTACH {_quote(path)} AS catalogue (READ_ONLY); USE catalogue")
    except duckdb.Error:
        raise InputError(
            f"The catalogue {path} is damaged. Delete it, and run `phytoset build`."
        ) from None
    connection.execute(f"SET VARIABLE release_id = {_quote(release_id)}")
    return connection


def open_session(store: Store) -> Connection:
    """Return an in-memory database in which relative paths resolve against the store's root."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute(f"SET file_search_path = {_quote(_get_search_path(store))}")
    return connection


def fetch_rows(
    connection: Connection, sql: str, parameters: Mapping[str, Any] | None = None
) -> QueryResult:
    """Execute `sql` with the named `parameters`."""
    rows = connection.execute(sql, parameters).fetchall()
    return [column[0] for column in connection.description], rows


def query_catalogue(store: Store, sql: str, release: str | None = None) -> QueryResult:
    """Execute the single SELECT statement `sql` on the catalogue of `release`."""
    with connect(store, release) as connection:
        try:
            statement_types = [statement.type for statement in connection.extract_statements(sql)]
            if statement_types != [duckdb.StatementType.SELECT]:
                raise InputError("The catalogue is read-only. Pass one SELECT statement.")
            return fetch_rows(connection, sql)
        except duckdb.Error as error:
            raise InputError(f"{error}\n`SHOW TABLES` lists the views.") from None


def attach_views(connection: Connection, view_files: Mapping[str, str]) -> None:
    """Create a temporary view for each name in `view_files`. Files are relative to the store."""
    for name, file in view_files.items():
        connection.execute(f'CREATE TEMP VIEW "{name}" AS FROM {_quote(file)}')


def publish_catalogue(store: Store, release_id: str, tables: Mapping[str, StoredObject]) -> None:
    """Add or replace `tables` in a release's catalogue, and make that release current."""
    from phytoset.schema import TABLES, get_arrow_schema
    from phytoset.schema.stages.ledgers import LEDGERS
    from phytoset.store import ledgers
    from phytoset.store.objects import put_table

    table_files = store.get_catalogue_files(release_id)
    table_files |= {name: stored.file for name, stored in tables.items()}
    for name in TABLES.keys() - table_files.keys() - LEDGERS.keys():
        table_files[name] = put_table(store, name, get_arrow_schema(name).empty_table()).file
    ledger_files = {name: store.to_relative(store.get_ledger_path(name)) for name in LEDGERS}
    for name in LEDGERS:
        if not store.get_ledger_path(name).exists():
            ledgers.append_rows(store, name, [])
    path = store.catalogue_directory / f"{hash_values(table_files)}.duckdb"
    if not path.exists():
        write_bytes(path, _create_database(store, table_files | ledger_files))
    CATALOGUE_ENTRY.write(
        store, {"file": store.to_relative(path), "tables": table_files}, release_id
    )
    CURRENT_RELEASE.write(store, {"release": release_id})


def _create_database(store: Store, view_files: Mapping[str, str]) -> bytes:
    from phytoset.schema import COLUMNS, TABLES
    from phytoset.store.temporary import create_temporary_directory

    # Outside the store, because DuckDB cannot write to a path that contains `?`.
    with create_temporary_directory() as directory:
        path = directory / "catalogue.duckdb"
        with open_session(store) as connection:
            # This storage version lets clients from DuckDB 1.0 on open the file.
            connection.execute(f"ATTACH {_quote(path)} AS catalogue (STORAGE_VERSION 'v1.0.0')")
            connection.execute("USE catalogue; BEGIN")
            for name, table in TABLES.items():
                connection.execute(f'CREATE VIEW "{name}" AS FROM {_quote(view_files[name])}')
                connection.execute(f'COMMENT ON VIEW "{name}" IS {_quote(table.row_description)}')
                # A file that an earlier version wrote lacks the columns that were added since.
                file_columns, _ = fetch_rows(connection, f'FROM "{name}" LIMIT 0')
                for column in set(table.columns).intersection(file_columns):
                    description = _quote(COLUMNS[column].description)
                    connection.execute(f'COMMENT ON COLUMN "{name}"."{column}" IS {description}')
            query = load_sql("lineage/release_samples")
            connection.execute(f"CREATE VIEW release_samples AS {query}")
            # Closing would also checkpoint, but would not report a full disk.
            connection.execute("COMMIT; CHECKPOINT")
        return path.read_bytes()


def _get_search_path(store: Store) -> Path:
    """Return the store's root, or a symlink to it if DuckDB would misread its path."""
    if not DUCKDB_PATH_SYNTAX.search(str(store.root)):
        return store.root
    link_path = get_user_cache_directory() / "store-links" / hash_values(str(store.root))
    try:
        link_path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            link_path.symlink_to(store.root, target_is_directory=True)
    except OSError as error:
        raise InputError(
            f"The path {store.root} contains ',' or '=', so DuckDB needs the symlink {link_path}, "
            f"which cannot be created: {error.strerror}. Move the store to a path without them."
        ) from None
    return link_path


def _quote(value: str | Path) -> str:
    return "'" + str(value).replace("'", "''") + "'"
