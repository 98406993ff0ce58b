"""Reading Darwin Core tables and archives, and the similar layouts of WCVP and ColDP."""

import csv
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pandas as pd

from phytoset.errors import InputError
from phytoset.tabular import SEPARATORS, MissingColumnError, normalise_header, read_table
from phytoset.vocabulary import RANKS

# A smaller table may have been saved by a person, so `read_table` reads it.
STREAMING_THRESHOLD_BYTES = 5_000_000
CHUNK_ROWS = 100_000
DIALECT_SAMPLE_BYTES = 200_000

MemberPath = Path | zipfile.Path
COLUMN_TERMS = {
    "id": "taxon_id plant_name_id",
    "row_id": "id",
    "name": "scientific_name scientfiic_name taxon_name",  # The misspelling is WCVP's.
    "authors": "scientific_name_authorship scientfiic_name_authorship taxon_authors authorship",
    "rank": "taxon_rank rank",
    "status": "taxonomic_status taxon_status status",
    "parent": "parent_name_usage_id parent_plant_name_id parent_id",
    "accepted": "accepted_name_usage_id accepted_plant_name_id",
    "accepted_name": "accepted_name_usage accepted_scientific_name",
    "synonyms": "synonyms",
    **{rank: rank for rank in RANKS[:-1]},
}
_COLUMN_BY_HEADER = {
    prefix + spelling: column
    for column, terms in COLUMN_TERMS.items()
    for term in terms.split()
    for spelling in (term, term.replace("_", ""))
    for prefix in ("", "dwc_", "col_")
}


class CoreTable(NamedTuple):
    """The table of names: its files, options for `read_csv`, and default values by column."""

    paths: list[MemberPath]
    csv_options: dict[str, Any]
    defaults: dict[str, str]


def read_usages(path: Path) -> Iterator[pd.DataFrame]:
    """Yield the name usages of a table, zip or directory in chunks, with `COLUMN_TERMS` columns.

    Raises:
        MissingColumnError: If `path` has no Darwin Core table.
    """
    if not _should_stream(path):
        aliases = _COLUMN_BY_HEADER | {"name": "other"}  # A plain `name` is not Darwin Core.
        yield read_table(path, ["name"], [c for c in COLUMN_TERMS if c != "name"], aliases)
        return
    try:
        core = _find_core_table(path)
        for member in core.paths:
            with member.open("rb") as file:
                for chunk in pd.read_csv(
                    file, dtype="str", header=None, index_col=False, chunksize=CHUNK_ROWS,
                    encoding_errors="replace", keep_default_na=False, na_values=["", "NA", "\\N"],
                    **core.csv_options,
                ):  # fmt: skip
                    usages = chunk.reindex(columns=list(COLUMN_TERMS)).astype("str")
                    yield usages.fillna(core.defaults)
    except (zipfile.BadZipFile, ElementTree.ParseError, LookupError, ValueError, OSError) as error:
        raise InputError(f"{path} cannot be read: {error}. Download it again.") from None


def read_archive_version(path: Path) -> str | None:
    """Return the version, or else the publication date, in an archive's eml.xml."""
    for member in _list_members(path):
        if member.name == "eml.xml":
            text = member.read_bytes().decode(errors="replace")
            matches = (re.search(rf"<{tag}>\s*(.+?)\s*<", text) for tag in ("version", "pubDate"))
            return next((match[1] for match in matches if match), None)
    return None


def _should_stream(path: Path) -> bool:
    suffix = path.suffix.lower()
    is_text = suffix not in (".xlsx", ".parquet")
    is_large = path.stat().st_size > STREAMING_THRESHOLD_BYTES
    return path.is_dir() or suffix == ".zip" or (is_text and is_large)


def _list_members(path: Path) -> list[MemberPath]:
    if path.is_dir():
        return [file for file in sorted(path.rglob("*")) if file.is_file()]
    if path.suffix.lower() != ".zip":
        return [path]
    archive = zipfile.ZipFile(path)
    return [zipfile.Path(archive, name) for name in sorted(archive.namelist()) if name[-1] != "/"]


def _find_core_table(path: Path) -> CoreTable:
    members = _list_members(path)
    for member in members:
        if member.name == "meta.xml":
            return _parse_meta_xml(path, member, members)
    tables = [table for member in members if (table := _detect_table(member))]
    if not tables:
        raise MissingColumnError(
            f"{path} has no table with a column 'scientificName'. "
            "Use a Darwin Core archive or table."
        )
    return max(tables, key=lambda table: len(table.csv_options["usecols"]))


def _parse_meta_xml(path: Path, meta_path: MemberPath, members: list[MemberPath]) -> CoreTable:
    core = ElementTree.fromstring(meta_path.read_bytes()).find("{*}core")
    locations = [] if core is None else core.findall("{*}files/{*}location")
    paths = [_find_member(meta_path, (tag.text or "").strip(), members) for tag in locations]
    if core is None or not paths or None in paths:
        raise InputError(f"{path} lacks a table that its meta.xml names. Download it again.")
    terms, defaults = {}, {}
    for field in [*core.findall("{*}id"), *core.findall("{*}field")]:
        term = field.get("term", "id").rpartition("/")[2]
        if "index" in field.attrib:
            terms[int(field.attrib["index"])] = term
        if field.get("default") and (column := _COLUMN_BY_HEADER.get(normalise_header(term))):
            defaults[column] = field.attrib["default"]
    quote_character = core.get("fieldsEnclosedBy", '"')
    csv_options = _select_columns(terms) | {
        "sep": core.get("fieldsTerminatedBy", ",").replace("\\t", "\t"),
        "quotechar": quote_character[:1] or '"',
        "quoting": csv.QUOTE_MINIMAL if quote_character else csv.QUOTE_NONE,
        "skiprows": int(core.get("ignoreHeaderLines", 0)),
        "encoding": core.get("encoding", "utf-8"),
    }
    return CoreTable([member for member in paths if member], csv_options, defaults)


def _find_member(meta: MemberPath, location: str, members: list[MemberPath]) -> MemberPath | None:
    """Return the member at `location`, relative to `meta`, or else one with its file name."""
    candidates = [member for member in members if member.name == Path(location).name]
    expected_path = Path(str(meta)).parent / location
    return max(candidates, key=lambda member: Path(str(member)) == expected_path, default=None)


def _detect_table(member: MemberPath) -> CoreTable | None:
    with member.open("rb") as file:
        header, *lines = file.read(DIALECT_SAMPLE_BYTES).decode(errors="replace").split("\n")
    separator = max(SEPARATORS, key=header.count)
    columns = _select_columns(dict(enumerate(header.split(separator))))
    # WFO quotes cells in most rows. GBIF and WCVP never do, but their values contain quotes.
    quoted_line_count = sum(f'{separator}"' in line for line in lines)
    is_quoted = separator in ",;" or quoted_line_count > len(lines) / 4
    quoting = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    csv_options = columns | {"sep": separator, "quoting": quoting, "skiprows": 1}
    return CoreTable([member], csv_options, {}) if "name" in columns["names"] else None


def _select_columns(terms: dict[int, str]) -> dict[str, Any]:
    """Return the `read_csv` options that read the known `terms`, which are keyed by index."""
    indexes: dict[str, int] = {}
    for index, term in sorted(terms.items()):
        if column := _COLUMN_BY_HEADER.get(normalise_header(term)):
            indexes.setdefault(column, index)
    return {"usecols": list(indexes.values()), "names": list(indexes)}
