"""The exports of iNaturalist and GBIF, which list each observation's images by URL."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from phytoset.errors import InputError
from phytoset.sources.annotations import Annotation, Rejection
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.filters import matches_filter
from phytoset.sources.formats.table import parse_row_facts
from phytoset.sources.formats.url_names import create_file_names
from phytoset.tabular import TABLE_SUFFIXES, MissingColumnError, read_columns

ALL_RIGHTS_RESERVED = "All rights reserved"
# iNaturalist serves openly licensed photos from its open-data bucket, and the others from here.
_UNLICENSED_PHOTO_PATTERN = r"https?://static\.inaturalist\.org/"
_RANKS = ("kingdom", "phylum", "class", "order", "family", "genus")
_INATURALIST_HEADERS = {
    "observation": ["id"],
    "url": ["image_url"],
    "taxon": ["scientific_name"],
    "license": ["license"],
    "credit": ["user_name"],
    "login": ["user_login"],
    **{rank: [f"taxon_{rank}_name"] for rank in _RANKS},
}
# Roles by column name.
_OCCURRENCE_ROLES = {
    "gbifID": "observation",
    "scientificName": "taxon",
    "iucnRedListCategory": "conservation",
    **{rank: rank for rank in _RANKS},
}
_MULTIMEDIA_ROLES = {
    "gbifID": "observation",
    "identifier": "url",
    "type": "type",
    "format": "format",
    "license": "license",
    "creator": "credit",
    "rightsHolder": "rights_holder",
}


def read_inaturalist(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield the photo of each observation in iNaturalist's CSV exports."""

    def parse_file(file: str) -> Iterator[Annotation]:
        required, identifiers = ["observation", "url"], ["credit", "login"]
        try:
            rows = read_columns(directory.root / file, _INATURALIST_HEADERS, required, identifiers)
        except MissingColumnError:
            if directory.source.labels:
                raise
            return  # An unrelated table.
        rows = rows.reindex(columns=list(_INATURALIST_HEADERS)).astype("str")
        rows["credit"] = rows["credit"].fillna(rows["login"])
        is_reserved = rows["license"].isna() | rows["url"].str.match(_UNLICENSED_PHOTO_PATTERN)
        rows["license"] = rows["license"].mask(is_reserved, ALL_RIGHTS_RESERVED)
        yield from _annotate_rows(directory, file, rows)

    _require_images(directory)
    return directory.read_each(directory.label_files(*TABLE_SUFFIXES), parse_file)


def read_gbif(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield each image in GBIF's Darwin Core Archive downloads, with its own licence and author."""

    def parse_file(file: str) -> Iterator[Annotation]:
        occurrence_file = file.removesuffix("multimedia.txt") + "occurrence.txt"
        if occurrence_file not in directory.files:
            raise InputError(f"{occurrence_file}, which names the taxa, is missing")
        directory.mark_used(occurrence_file)
        media = _read_gbif_table(directory.root / file, _MULTIMEDIA_ROLES)
        media_types = media["type"].fillna(media["format"]).fillna("StillImage")
        is_image = media_types.str.match("(?i)StillImage|image")
        if skipped_count := (~is_image).sum():
            directory.ignore(file, "not-an-image", f"{skipped_count} rows are sounds or videos.")
        media["credit"] = media["credit"].fillna(media["rights_holder"])
        occurrences = _read_gbif_table(directory.root / occurrence_file, _OCCURRENCE_ROLES)
        rows = media[is_image].merge(occurrences, how="left", on="observation")
        yield from _annotate_rows(directory, file, rows)

    if not (files := directory.match_file_names(r"multimedia\.txt")):
        raise InputError(
            "it has no multimedia.txt. Download the occurrences from GBIF as a Darwin Core "
            "Archive, as the simple format lists no images."
        )
    _require_images(directory)
    return directory.read_each(files, parse_file)


def _require_images(directory: SourceDirectory) -> None:
    if not (directory.source.fetch or directory.images):
        raise InputError("it lists its images by URL. Set `fetch: true`, or use `add --fetch`.")


def _read_gbif_table(path: Path, roles: dict[str, str]) -> pd.DataFrame:
    """Read the columns of `roles`. The file is UTF-8, tab-separated and never quoted."""
    parse_options = csv.ParseOptions(delimiter="\t", quote_char=False)
    convert_options = csv.ConvertOptions(
        column_types=dict.fromkeys(roles, pa.string()),
        include_columns=list(roles),
        include_missing_columns=True,
        strings_can_be_null=True,
        null_values=[""],
    )
    table = csv.read_csv(path, parse_options=parse_options, convert_options=convert_options)
    if table["gbifID"].null_count:
        raise InputError(f"{path.name} lacks values of gbifID")
    return pd.DataFrame(table.to_pandas()).rename(columns=roles).astype("str")


def _annotate_rows(
    directory: SourceDirectory, file: str, rows: pd.DataFrame
) -> Iterator[Annotation]:
    """Yield an annotation for each row of `rows`, whose columns are named by role."""
    if skipped_count := rows["url"].isna().sum():
        directory.ignore(file, "no-image-url", f"{skipped_count} rows have no image URL.")
    rows = rows.dropna(subset="url")
    rows = rows.assign(url=rows["url"].str.replace(" ", "%20"))
    names = create_file_names(rows["url"], rows["observation"])
    has_one_image = ~rows["observation"].duplicated(keep=False)
    row_facts = parse_row_facts(directory.root / file, rows)
    for name, is_only_image, facts in zip(names, has_one_image, row_facts, strict=True):
        # Other download tools name an observation's only image after its id.
        if is_only_image and facts.group and directory.find_image_by_name(facts.group, file):
            name = facts.group
        if matches_filter(facts, directory.source) or directory.find_image_by_name(name, file):
            yield Annotation(file, None, image=name, paired=False, facts=facts)
