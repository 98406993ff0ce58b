"""A table in CSV, xlsx or Parquet, with a row for each image or for each object."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import pandas as pd

from phytoset.errors import InputError
from phytoset.progress import track_progress
from phytoset.schema.licenses import normalise_license
from phytoset.settings import parse_choice
from phytoset.sources.annotations import Annotation, Facts, Rejection, UnknownGeometryError
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.filters import matches_filter
from phytoset.sources.formats.headerless import read_headerless_rows
from phytoset.sources.formats.table_geometry import (
    GEOMETRY_COLUMNS,
    UNREAD_GEOMETRY_HEADERS,
    parse_shapes,
    rename_numbered_corners,
)
from phytoset.sources.formats.url_names import create_file_names
from phytoset.sources.headers import COLUMN_HEADERS
from phytoset.sources.ranks import build_lineage
from phytoset.sources.settings import SourceSettings
from phytoset.sources.split_names import parse_split_name
from phytoset.tabular import (
    CHUNK_ROWS,
    MISSING_MARKERS,
    TABLE_SUFFIXES,
    MissingColumnError,
    parse_booleans,
    parse_numbers,
    read_columns,
)
from phytoset.vocabulary import RANKS, SCALES, normalise_organ

ANNOTATION_COLUMNS = {"taxon", "class", "x", "x0"}  # A label table has at least one of these.
MAX_STARS = 5
MAX_REPORT_COUNT = 1e9
_IDENTIFIERS = ("image", "group", "observation", "class")
_IMAGE_ID_HEADERS = ["image_id", "imageid", "img_id"]


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield the annotations of each table that has an image column."""

    def parse_file(file: str) -> Iterator[Annotation | Rejection]:
        try:
            yield from parse_table(directory, file)
        except MissingColumnError:
            if directory.source.labels:  # Otherwise it is an unrelated table.
                raise

    return directory.read_each(directory.label_files(*TABLE_SUFFIXES), parse_file)


def parse_table(
    directory: SourceDirectory, file: str, with_objects: bool = True
) -> Iterator[Annotation | Rejection]:
    """Yield an annotation for each image and distinct set of facts in a table.

    Args:
        directory: The source.
        file: The table's path, relative to the source.
        with_objects: False for a `metadata` table, whose coordinates are not read.
    """
    path = directory.root / file
    table = read_rows(path, directory.source)
    if with_objects and not (directory.source.labels or ANNOTATION_COLUMNS & {*table}):
        return
    if (has_no_image := table["image"].isna()).any():
        detail = f"row {has_no_image.idxmax()} names no image. Fill it in"
        if with_objects and {"x", "x0"} & {*table}:  # An image would lose these objects.
            raise InputError(f"{path}, {detail}")
        yield Rejection(file, "missing-image", f"Its {detail}. Such rows: {has_no_image.sum()}.")
        table = table[~has_no_image]
    if with_objects and "model-labelled" in table:
        model_labelled = table.loc[parse_booleans(path, table["model-labelled"]), "image"].unique()
        hint = "clear `model_labelled` in its rows"
        yield from (directory.reject_model_labelled(image, file, hint) for image in model_labelled)
        table = table[~table["image"].isin(model_labelled)].drop(columns="model-labelled")
    if with_objects and (rejections := _reject_unread_geometry(directory, file, table)):
        yield from rejections.values()
        table = table[~table["image"].isin(rejections)]
    table = table.filter(list(COLUMN_HEADERS))
    shapes_by_image = parse_shapes(path, table, directory.source) if with_objects else None
    if shapes_by_image is None and "taxon" not in table and with_objects:
        table = table.rename(columns={"class": "taxon"})
    if shapes_by_image is not None or "order" not in table:  # Otherwise `class` is the rank.
        table = table.drop(columns="class", errors="ignore")
    fact_rows = table.drop(columns=[*GEOMETRY_COLUMNS, "width", "height"], errors="ignore")
    if shapes_by_image is not None:  # An image's facts may be in only one of its rows.
        fact_rows = _mask_placeholders(fact_rows)
        fact_rows = fact_rows.fillna(
            fact_rows.groupby(table["image"].to_numpy()).transform("first")
        )
    fact_rows = fact_rows.drop_duplicates()
    rows = zip(fact_rows["image"], parse_row_facts(path, fact_rows), strict=True)
    for image, facts in track_progress(rows, len(fact_rows), f"reading {file}"):
        # A table may list millions of images that are neither selected nor present.
        is_selected = with_objects and (
            directory.source.metadata or matches_filter(facts, directory.source)
        )
        if is_selected or directory.find_image_by_name(image, file):
            shapes = None if shapes_by_image is None else shapes_by_image.get(image, [])
            yield Annotation(file, shapes, image=image, paired=False, facts=facts)


def read_rows(path: Path, source: SourceSettings, required: str = "image") -> pd.DataFrame:
    """Return the columns that `source.columns` maps or that have known headers, by role.

    A column that looks like geometry and has no role is named by its `UNREAD_GEOMETRY_HEADERS`.
    """
    configured = {
        **source.columns,
        **({"group": source.group_column} if source.group_column else {}),
    }
    headers = {role: [header] if header else [] for role, header in configured.items()}
    headers |= {
        role: names.split() for role, names in COLUMN_HEADERS.items() if role not in headers
    }
    headers |= {pattern: [pattern] for pattern in UNREAD_GEOMETRY_HEADERS if pattern not in headers}
    try:
        table = read_columns(path, headers, [required], _IDENTIFIERS)
    except MissingColumnError:
        can_infer = required == "image" and "image" not in configured
        if not can_infer or (inferred_table := _infer_image_column(path, headers)) is None:
            raise MissingColumnError(
                f"{path} has no column '{configured.get(required, required)}'. "
                f"Name the right one with `columns: {{{required}: ...}}`."
            ) from None
        table = inferred_table
    if missing_headers := [
        header for role, header in configured.items() if header and role not in table
    ]:
        raise MissingColumnError(
            f"{path} has no column '{missing_headers[0]}'. Correct `columns` or `group`."
        )
    for role in {"taxon", "class", "group"} & {*table}:
        table[role] = (
            table[role]
            .map({t: _normalise_text(t) for t in table[role].dropna().unique()})
            .astype("str")
        )
    return table if "x1" in configured else rename_numbered_corners(table)


def _infer_image_column(path: Path, headers: dict[str, list[str]]) -> pd.DataFrame | None:
    """Read a table without a column of file names: one with no header, or with ids or URLs."""
    if (table := read_headerless_rows(path)) is not None:
        return table
    with suppress(MissingColumnError):
        table = read_columns(path, headers | {"image": _IMAGE_ID_HEADERS}, ["image"], _IDENTIFIERS)
        if "url" not in table:
            return table
    with suppress(MissingColumnError):
        url_headers = [header for header in headers["url"] if header != "url"]  # It may be a page.
        table = read_columns(path, headers | {"url": url_headers}, ["url"], _IDENTIFIERS)
        return table.assign(image=create_file_names(table["url"].dropna()))
    return None


def _reject_unread_geometry(
    directory: SourceDirectory, file: str, table: pd.DataFrame
) -> dict[str, Rejection]:
    """Report the columns that look like geometry, and reject the images that need them."""
    unread = table.filter([name for name in UNREAD_GEOMETRY_HEADERS if name not in COLUMN_HEADERS])
    unread = unread.dropna(axis="columns", how="all")
    if unread.empty:
        return {}
    patterns = ", ".join(unread.columns)
    detail = f"Columns that match {patterns} are not read. Map any coordinates with `columns`."
    directory.ignore(file, "unread-geometry-column", detail)
    if not {"x", "x0"} & {*table}:
        return {}
    has_no_coordinates = table.filter(GEOMETRY_COLUMNS).isna().all(axis="columns")
    # An id such as `bbox_id` is no geometry, whereas a list of numbers is.
    has_outline = unread.apply(lambda column: column.str.contains(r"\d[\s,;]+\d")).any(
        axis="columns"
    )
    names = table.loc[has_no_coordinates & has_outline, "image"].unique()
    error = UnknownGeometryError(patterns)
    return {name: directory.reject_invalid_entry(name, file, error) for name in names}


def parse_row_facts(path: Path, table: pd.DataFrame) -> Iterator[Facts]:
    """Yield the facts of each row of `table`, from `read_rows`. `path` is for error messages."""
    ranks = [rank for rank in RANKS if rank in table]
    table = table.reindex(columns=list(COLUMN_HEADERS)).astype("str")
    table["class"] = table["class"].mask(table["class"].isin(MISSING_MARKERS))  # The rank.

    def map_column(role: str, parse_value: Callable[[str], str | None]) -> pd.Series:
        try:
            return table[role].map(
                {text: parse_value(text) for text in table[role].dropna().unique()}
            )
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None

    stars = _parse_bounded_numbers(path, table["stars"], MAX_STARS)
    taxa = table.dropna(subset="taxon").drop_duplicates("taxon").set_index("taxon")[ranks]
    ranks_by_taxon = taxa.to_dict("index") if ranks else {}
    columns = {
        "name": table["taxon"],
        "organ": map_column("organ", normalise_organ),
        "scale": map_column("scale", _parse_scale),
        "license": map_column("license", normalise_license),
        "credit": table["credit"],
        "group": table["group"].fillna(table["observation"].str.removesuffix(".0")),
        "split": map_column("split", parse_split_name),
        "rating": _parse_bounded_numbers(path, table["rating"], 1).fillna(
            stars.where(stars > 0) / MAX_STARS
        ),
        "reports": _parse_bounded_numbers(path, table["reports"], MAX_REPORT_COUNT)
        .round()
        .astype("Int64"),
        "conservation_status": table["conservation"],
        "url": table["url"].fillna("").str.cat(table["backup-url"].fillna(""), sep=" "),
    }
    lineages: dict[object, Mapping[str, str]] = {
        name: build_lineage(str(name), taxon_ranks) for name, taxon_ranks in ranks_by_taxon.items()
    }
    facts = pd.DataFrame(columns).reindex(columns=Facts._fields[:-1])
    for start in range(0, len(facts), CHUNK_ROWS):
        rows = facts.iloc[start : start + CHUNK_ROWS].astype(object)
        for row in rows.where(rows.notna(), None).itertuples(index=False, name=None):
            yield Facts._make((*row, lineages.get(row[0], {})))


def _mask_placeholders(table: pd.DataFrame) -> pd.DataFrame:
    """A marker is missing where another row of the same image names its group or observation."""
    identifiers = table.filter(["group", "observation"])
    is_marker = identifiers.isin(MISSING_MARKERS)
    is_named = (identifiers.notna() & ~is_marker).groupby(table["image"]).transform("any")
    return table.assign(**identifiers.mask(is_marker & is_named))


def _normalise_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _parse_scale(text: str) -> str | None:
    scale = parse_choice("scale", text, (*SCALES, "unknown"))
    return None if scale == "unknown" else scale


def _parse_bounded_numbers(path: Path, column: pd.Series, maximum: float) -> pd.Series:
    values = parse_numbers(path, column)
    if (is_invalid := (values < 0) | (values > maximum)).any():
        raise InputError(
            f"{path}, row {is_invalid.idxmax()}: {column.name} is not between 0 and {maximum:g}. "
            "Correct it, or set the column's role in `columns`"
        )
    return values
