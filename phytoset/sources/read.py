"""The stage that converts a source's files to records, instances and rejections."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from phytoset.errors import InputError
from phytoset.images import IMAGE_SUFFIXES
from phytoset.schema import Tables, create_frame
from phytoset.sources.accounting import classify_leftover_files
from phytoset.sources.annotations import IgnoredInput, Rejection
from phytoset.sources.classes import check_classes, compute_target_mask, ignore_unselected_objects
from phytoset.sources.diagnosis import diagnose_missing_objects, diagnose_missing_records
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.geometry import (
    CoordinateFrames,
    NormalisedShapes,
    normalise_shapes,
    tabulate_shapes,
)
from phytoset.sources.matching import (
    MatchedAnnotation,
    ReaderEntry,
    list_referenced_images,
    match_entries,
    read_entries,
)
from phytoset.sources.records import build_record_tables
from phytoset.sources.selection import select_annotations
from phytoset.sources.settings import MISSING_ORGAN_MESSAGE, SourceSettings
from phytoset.sources.units import resolve_fractional_coordinates
from phytoset.sources.votes import read_source_votes


def read_source(
    name: str,
    source: SourceSettings,
    files: pd.DataFrame,
    plugin_version: str | None = None,
    *,
    root: Path,
) -> Tables:
    """Return the tables of the source `name`. Every file is used, ignored or rejected.

    Args:
        files: The result of `scan_source` for the directory `root`.
        plugin_version: The version of the format's reader. It is only a part of the cache key.
    """
    return read_tables(name, source, files, root, strict=True)


def read_tables(
    name: str, source: SourceSettings, files: pd.DataFrame, root: Path, strict: bool
) -> Tables:
    """Return the tables of `read_source`.

    Args:
        strict: Require a taxon, an organ, a selection of classes, a record and an object. If
            false, the table `listed` of `list_referenced_images` is added.
    """
    is_image = files["file"].str.lower().str.endswith(tuple(IMAGE_SUFFIXES))
    is_readable = files["sha256"].notna() | (is_image & files["skip_rule"].isna())
    readable_files = files.loc[is_readable, "file"].tolist()
    directory = SourceDirectory(root, readable_files, source)
    try:
        with _pause_garbage_collector():
            entries = read_entries(directory) if strict else list(read_entries(directory))
            tables, rejections = _build_tables(name, directory, files, entries, strict)
            if not strict:
                tables["listed"] = list_referenced_images(directory, entries)
        votes, vote_rejections = read_source_votes(directory)
        tables |= {"files": files, "votes": create_frame("votes", votes).assign(source=name)}
        tables |= _account_for_files(name, directory, tables, [*rejections, *vote_rejections])
        if strict and not source.unlabelled:
            if cause := diagnose_missing_records(source, root, tables):
                raise InputError(cause)
            if cause := diagnose_missing_objects(source, tables):
                raise InputError(f"{cause} If the images show none, set `unmarked: empty`.")
    except InputError as error:
        raise InputError(f"Source '{name}' in {root}: {error}") from None
    return tables


def _account_for_files(
    name: str, directory: SourceDirectory, tables: Tables, rejections: list[Rejection]
) -> Tables:
    """Return the tables `rejections` and `ignored_inputs`, with a row for each left-over file."""
    handled_files = {*tables["records"]["file"].tolist(), *(row.file for row in rejections)}
    leftovers = classify_leftover_files(
        directory, tables["files"], handled_files, has_objects=len(tables["instances"]) > 0
    )
    rows = sorted({*rejections, *directory.ignored, *leftovers})
    rejected = (row._asdict() for row in rows if isinstance(row, Rejection))
    ignored = (row._asdict() for row in rows if isinstance(row, IgnoredInput))
    return {
        "rejections": create_frame("rejections", rejected).assign(source=name, stage="records"),
        "ignored_inputs": create_frame("ignored_inputs", ignored).assign(source=name),
    }


@contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    # Shapes are millions of small tuples without cycles. Scanning them doubles the reading time.
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _build_tables(
    name: str,
    directory: SourceDirectory,
    files: pd.DataFrame,
    entries: Iterable[ReaderEntry],
    strict: bool,
) -> tuple[Tables, list[Rejection]]:
    source = directory.source
    matches, rejections = match_entries(directory, files, entries, strict=strict)
    shapes = tabulate_shapes([match.annotation.shapes or () for match in matches])
    rejections += resolve_fractional_coordinates(matches, shapes)
    objects, exemplars = _normalise_targets(directory, matches, shapes, strict)
    rejections += [
        Rejection(matches[index].image_match.file, reason, detail)
        for target in (*objects, *exemplars)
        for index, (reason, detail) in target.errors.items()
    ]
    indexes, rejections = select_annotations(matches, objects, rejections)
    tables = build_record_tables(name, source, files, matches, indexes, objects, exemplars)
    records = tables["records"]
    if strict and (records["count"].notna() & records["organ"].isna()).any():
        raise InputError(MISSING_ORGAN_MESSAGE)
    return tables, rejections


def _normalise_targets(
    directory: SourceDirectory,
    matches: list[MatchedAnnotation],
    objects: pd.DataFrame,
    strict: bool,
) -> tuple[list[NormalisedShapes], list[NormalisedShapes]]:
    """Return the objects of each target, and the exemplars of each target."""
    targets, exact = directory.source.resolved_targets, directory.source.split == "published"
    annotations = [match.annotation for match in matches]
    exemplars = tabulate_shapes([annotation.exemplars for annotation in annotations])
    if matches and (strict or directory.source.classes):
        check_classes(targets, objects, annotations)
    orientations = [match.header.orientation if match.uses_stored_frame else 1 for match in matches]
    frames = CoordinateFrames(
        sizes=np.array([match.header[:2] for match in matches], dtype=float).reshape(-1, 2),
        orientations=np.array(orientations, dtype=int),
        is_relative=np.array([annotation.relative for annotation in annotations], dtype=bool),
    )
    object_masks = [compute_target_mask(objects, annotations, target) for target in targets]
    exemplar_masks = [compute_target_mask(exemplars, annotations, target) for target in targets]
    ignore_unselected_objects(directory, objects[~np.any(object_masks, axis=0)], annotations)
    return (
        [normalise_shapes(objects[mask], frames, exact=exact) for mask in object_masks],
        [normalise_shapes(exemplars[mask], frames, exact=exact) for mask in exemplar_masks],
    )
