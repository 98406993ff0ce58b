"""Matching of each annotation with its image and its metadata."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from phytoset import images
from phytoset.sources.annotations import Annotation, Facts, Rejection
from phytoset.sources.classes import extract_exemplars
from phytoset.sources.directory import (
    ImageMatch,
    SourceDirectory,
    filter_by_suffix,
    get_normalised_stem,
)
from phytoset.sources.facts import build_metadata_enricher, read_metadata, read_split_lists
from phytoset.sources.filters import matches_filter, matches_license_filter
from phytoset.sources.formats import find_format
from phytoset.sources.geometry import SizeMismatchError, uses_stored_frame
from phytoset.sources.scan import MAX_FILE_BYTES
from phytoset.sources.split_names import infer_image_split

NOT_ANNOTATED = "not-annotated", "No labels were found. An empty label file means no objects."
# Unlike other filters, this one excludes an image even if another of its annotations passes.
LICENSE_FILTERED = "filtered-out", "The source's `only` excludes its licence."
MAX_LISTED_CANDIDATES = 3

type ReaderEntry = tuple[Annotation, ImageMatch | None] | Rejection


class MatchedAnnotation(NamedTuple):
    """An annotation that is consistent with its image. An image can have several."""

    annotation: Annotation
    image_match: ImageMatch
    header: images.ImageHeader
    uses_stored_frame: bool


def read_entries(directory: SourceDirectory) -> Iterator[ReaderEntry]:
    """Yield the reader's rejections, and its annotations, each with its image if that exists."""
    source = directory.source
    metadata, rejections = read_metadata(directory)
    yield from rejections
    add_metadata = build_metadata_enricher(directory, metadata)
    for entry in find_format(source.format).load_reader()(directory):
        if isinstance(entry, Rejection):
            yield entry
            continue
        directory.used_files.add(entry.label_file)
        match = directory.find_annotated_image(entry)
        if source.exemplars:
            entry = extract_exemplars(entry, source.exemplars)
        yield add_metadata(entry, match), match


def match_entries(
    directory: SourceDirectory, files: pd.DataFrame, entries: Iterable[ReaderEntry], *, strict: bool
) -> tuple[list[MatchedAnnotation], list[Rejection]]:
    """Return the usable annotations among `entries`, and rejections for the others.

    Args:
        files: The result of `scan_source`.
        strict: Require a taxon, and a split if the source has `split: published`.
    """
    source = directory.source
    image_rows = files.dropna(subset="width")
    columns = (image_rows[column].astype(int).tolist() for column in images.ImageHeader._fields)
    headers = dict(
        zip(
            image_rows["file"].tolist(), map(images.ImageHeader, *columns, strict=True), strict=True
        )
    )
    requires_name, requires_split = strict and source.needs_names, strict and source.split
    matches, rejections = [], list(_reject_unreadable_files(files))
    unreadable_files = {rejection.file for rejection in rejections}
    for entry in entries:
        if isinstance(entry, Rejection):
            rejections.append(entry)
            continue
        annotation, image_match = entry
        facts = annotation.facts
        if image_match and image_match.file in unreadable_files:
            continue
        result = _match_annotation(directory, annotation, image_match, headers)
        if isinstance(result, Rejection):
            rejections.append(result)
        elif result and requires_name and not (facts.name or facts.category):
            detail = "No file states its taxon. Add the taxon there, or set `taxon`."
            rejections.append(Rejection(result.image_match.file, "no-taxon", detail))
        elif result and requires_split and not facts.split:
            detail = "The source assigns it to no split, which `split: published` requires."
            rejections.append(Rejection(result.image_match.file, "no-published-split", detail))
        elif result:
            matches.append(result)
    return matches, rejections


def list_referenced_images(
    directory: SourceDirectory, entries: Iterable[ReaderEntry]
) -> pd.DataFrame:
    """Return a row for each image that `entries` or a split list names, even if it is missing."""
    source, rows = directory.source, []
    for entry in entries:
        if isinstance(entry, Rejection):
            file, facts = entry.file, Facts(split=infer_image_split(entry.file))
            if not filter_by_suffix([file], *images.IMAGE_SUFFIXES):
                continue
        else:
            annotation, match = entry
            file, facts = match.file if match else annotation.image or "", annotation.facts
        name = facts.name or facts.category or source.taxon
        rows.append((file, name, facts.organ or source.organ, facts.split))
    annotated_stems = {get_normalised_stem(row[0]) for row in rows}
    rows += [
        (match.file if match else name.lstrip("/"), source.taxon, source.organ, split)
        for name, match, split in read_split_lists(directory)
        if get_normalised_stem(name) not in annotated_stems
        and (match or filter_by_suffix([name], *images.IMAGE_SUFFIXES))
    ]
    columns = ["file", "name", "organ", "source_split"]
    return pd.DataFrame([row for row in rows if row[0]], columns=columns, dtype="str")


def _match_annotation(
    directory: SourceDirectory,
    annotation: Annotation,
    match: ImageMatch | None,
    headers: dict[str, images.ImageHeader],
) -> MatchedAnnotation | Rejection | None:
    """Return None for an image that is both excluded by `only` and missing."""
    source = directory.source
    if annotation.facts.license and not matches_license_filter(annotation.facts, source):
        return match and Rejection(match.file, *LICENSE_FILTERED)
    if not matches_filter(annotation.facts, source):
        return match and Rejection(match.file, "filtered-out", "The source's `only` excludes it.")
    if match is None:
        return _reject_unmatched(directory, annotation)
    if annotation.shapes is None:
        if find_format(source.format).has_objects:
            return Rejection(match.file, *NOT_ANNOTATED)
    elif not annotation.shapes and source.unmarked == "not-annotated":
        detail = "It has no shapes. Set `unmarked: empty` if such images show no object."
        return Rejection(match.file, "not-annotated", detail)
    try:
        header = headers.get(match.file) or images.read_header(directory.root / match.file)
        is_stored_frame = uses_stored_frame(annotation, header, source.frame)
    except images.DECODE_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        return Rejection(match.file, "unreadable-image", f"It cannot be opened: {cause}.")
    except SizeMismatchError as error:
        return Rejection(match.file, "size-mismatch", str(error))
    return MatchedAnnotation(annotation, match, header, is_stored_frame)


def _reject_unreadable_files(files: pd.DataFrame) -> Iterator[Rejection]:
    """Yield a rejection for each file that the scan could not hash."""
    is_unreadable = files["sha256"].isna() & files["skip_rule"].isna()
    for file, byte_count in files.loc[is_unreadable, ["file", "bytes"]].to_numpy():
        if byte_count > MAX_FILE_BYTES:
            detail = f"It is larger than {MAX_FILE_BYTES >> 30} GiB. Split it."
            yield Rejection(file, "too-large", detail)
        elif "\\udc" in file:
            yield Rejection(file, "unreadable-file", "Its name is not valid UTF-8. Rename it.")
        else:
            yield Rejection(file, "unreadable-file", "It cannot be read. Check its permissions.")


def _reject_unmatched(directory: SourceDirectory, annotation: Annotation) -> Rejection:
    name, label_file = annotation.image or annotation.label_file, annotation.label_file
    if len(candidates := directory.find_images_by_stem(name)) > 1:
        listing = " or ".join(candidates[:MAX_LISTED_CANDIDATES])
        detail = f"{label_file} could refer to {listing}. Set `images`."
        return Rejection(name, "ambiguous-image", detail)
    return Rejection(name, "missing-image", f"{label_file} labels it, but the image is missing.")
