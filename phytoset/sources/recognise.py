"""Detection of a source's format from its files."""

import os
import posixpath
import re
from itertools import chain
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from phytoset import images
from phytoset.errors import InputError
from phytoset.sources.accounting import MASK_NAME_PATTERN, read_excerpt
from phytoset.sources.directory import compile_path_pattern, filter_by_suffix, get_normalised_stem
from phytoset.sources.fetch import fetch_source
from phytoset.sources.formats.directories import parse_directory_facts
from phytoset.sources.formats.huggingface import has_image_column
from phytoset.sources.formats.masks import detect_mask_format
from phytoset.sources.formats.table import ANNOTATION_COLUMNS, read_rows
from phytoset.sources.paths import HDF5_SUFFIXES, is_archive
from phytoset.sources.scan import SCANNED_SUFFIXES, list_files
from phytoset.sources.settings import SourceSettings
from phytoset.sources.signatures import (
    CONTENT_SIGNATURES,
    FILE_NAME_SIGNATURES,
    PUBLISHED_SPLIT_FORMATS,
)
from phytoset.tabular import TABLE_SUFFIXES

SAMPLE_FILE_COUNT = 12  # Files with one suffix whose content is inspected.
SAMPLE_MASK_COUNT = 6
MIN_MASKED_FRACTION = 0.5  # Of the photos.
MIN_BINOMIAL_FRACTION = 0.6  # Of the directory names.

_BINOMIAL_PATTERN = re.compile(
    r"(?i)[a-z]{3,} ([x×] ?)?[a-z-]{2,}(a|ae|um|[aeiouny]s|i|le|se|re|x|o[nr]?|er)\b"
)
# An epithet such as `robur` has no Latin ending, but its genus does.
_LATIN_GENUS_PATTERN = re.compile(r"[A-Z][a-z]+(a|u[ms]|[ei]s|er|on|x) [a-z]{3,}$")

type SourceEntry = dict[str, str]


def recognise(path: Path) -> SourceEntry | None:
    """Return a source's settings, except `path`, or None if it has no images and no labels.

    Paths in the result are relative to `resolve_source_root(path)`.

    Args:
        path: A directory, an archive or a label file.
    """
    root = resolve_source_root(path)
    if path.is_file() and not is_archive(path) and path.suffix.lower() not in HDF5_SUFFIXES:
        return recognise_labels(root, path)
    files = list_files(root, (*SCANNED_SUFFIXES, *HDF5_SUFFIXES))
    image_files = filter_by_suffix(files, *images.IMAGE_SUFFIXES)
    label_files = sorted(set(files) - set(image_files))
    entry = (
        _detect_by_file_name(files)
        or _detect_huggingface(root, label_files)
        or _detect_by_content(root, label_files)
        or _detect_table(root, label_files, image_files)
        or _detect_masks(root, image_files)
    )
    if entry or not image_files:
        return entry
    return {"format": "species-folders" if _has_species_directories(image_files) else "images"}


def recognise_labels(root: Path, labels: Path) -> SourceEntry | None:
    """Return the settings for the images in `root` and the label file or directory `labels`."""
    relative_path = Path(os.path.relpath(labels.resolve(), root.resolve())).as_posix()
    if labels.suffix.lower() == ".zip":
        return {"format": "cvat", "labels": relative_path} if _is_cvat_export(labels) else None
    files = [relative_path]
    if labels.is_dir():
        files = [f"{relative_path}/{file}" for file in list_files(labels)]
    if entry := _detect_by_file_name(files):
        return entry
    entry = _detect_by_content(root, files) or _detect_table(root, files, _list_images(root))
    return entry and {**entry, "labels": relative_path}


def resolve_source_root(path: Path) -> Path:
    """Return the source directory for `path`. An archive is extracted to the user cache.

    For a label file it is the file's directory, or the parent of a directory of label files only.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a directory, an archive or a label file.")
    if path.is_dir() or is_archive(path):
        return fetch_source(SourceSettings(format="images", path=str(path)), Path())
    directory = path.absolute().parent
    is_label_directory = directory.name.lower().startswith(("annotation", "label", "split"))
    return directory.parent if is_label_directory and not _list_images(directory) else directory


def _list_images(directory: Path) -> list[str]:
    return list_files(directory, tuple(images.IMAGE_SUFFIXES))


def _detect_huggingface(root: Path, files: list[str]) -> SourceEntry | None:
    shards = (root / file for file in filter_by_suffix(files, ".parquet")[:SAMPLE_FILE_COUNT])
    return {"format": "huggingface"} if any(map(has_image_column, shards)) else None


def _detect_by_file_name(files: list[str]) -> SourceEntry | None:
    base_names = "\n".join(file.rpartition("/")[2] for file in files).lower()
    for name, expression in FILE_NAME_SIGNATURES.items():
        if re.search(f"\n(?:{expression})\n", f"\n{base_names}\n"):
            split = {"split": "published"} if name in PUBLISHED_SPLIT_FORMATS else {}
            return {"format": name, **split}
    return None


def _detect_by_content(root: Path, files: list[str]) -> SourceEntry | None:
    excerpts = {
        suffix: [read_excerpt(root / file) for file in _sample_files(files, suffix)]
        for suffix in {suffix for _, suffix, _ in CONTENT_SIGNATURES}
    }
    for name, suffix, expression in CONTENT_SIGNATURES:
        if any(re.search(expression, excerpt) for excerpt in excerpts[suffix]):
            return {"format": name}
    return None


def _sample_files(files: list[str], *suffixes: str) -> list[str]:
    """Return the least nested of the `files` with `suffixes`, and an evenly spaced sample."""
    files = filter_by_suffix(files, *suffixes)
    least_nested = sorted(files, key=lambda file: file.count("/"))[:SAMPLE_FILE_COUNT]
    return list(dict.fromkeys(chain(least_nested, files[:: len(files) // SAMPLE_FILE_COUNT + 1])))


def _is_cvat_export(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return "annotations.xml" in archive.namelist()
    except OSError, BadZipFile:
        return False


def _detect_table(root: Path, files: list[str], image_files: list[str]) -> SourceEntry | None:
    """Detect tables that annotate the images by name, or one table of points for each image."""
    image_stems = set(map(get_normalised_stem, image_files))
    source = SourceSettings(format="table", path=".")
    table_files = []
    for file in _sample_files(files, *TABLE_SUFFIXES):
        try:
            if get_normalised_stem(file) in image_stems:
                read_rows(root / file, source, required="x")
                return {"format": "points"}
            rows = read_rows(root / file, source)
        except InputError:
            continue
        listed_stems = set(map(get_normalised_stem, rows["image"].dropna()))
        if ANNOTATION_COLUMNS & {*rows} and (listed_stems & image_stems or "url" in rows):
            table_files.append(file)
    if len(table_files) == 1:
        return {"format": "table", "labels": table_files[0]}
    return {"format": "table"} if table_files else None


def _detect_masks(root: Path, image_files: list[str]) -> SourceEntry | None:
    prefix_length = len(posixpath.commonprefix(image_files).rpartition("/")[0])
    masks = [file for file in image_files if MASK_NAME_PATTERN.search(file[prefix_length:])]
    photos = sorted(set(image_files) - set(masks))
    if not (masks and photos):
        return None
    # Pascal VOC has SegmentationObject beside SegmentationClass, in which objects may touch.
    masks = [file for file in masks if re.search("(?i)object|instance", file)] or masks
    photo_pattern, mask_pattern = _infer_path_pattern(photos), _infer_path_pattern(masks)
    common_ids = _extract_ids(photo_pattern, photos) & _extract_ids(mask_pattern, masks)
    if len(common_ids) < MIN_MASKED_FRACTION * len(photos):
        return None
    sample = _sample_files(masks, "")[:SAMPLE_MASK_COUNT]
    name = detect_mask_format(root / file for file in sample)
    return {"format": name, "images": photo_pattern, "labels": mask_pattern}


def _extract_ids(pattern: str, files: list[str]) -> set[str]:
    return {match["id"] for match in map(compile_path_pattern(pattern).fullmatch, files) if match}


def _infer_path_pattern(files: list[str]) -> str:
    """Return the common prefix and suffix of `files`, cut at separators, around `{id}`."""
    if len(files) == 1:
        return re.sub(r"[^/_.-]+(?=([_-]\D+)?\.\w+$)", "{id}", files[0], count=1)
    prefix = re.sub(r"[^/_-]*$", "", posixpath.commonprefix(files))
    prefix = re.sub(r"(?<=[/_-])\d[^/]*$|^\d[^/]*$", "", prefix)  # Numbers belong to the id.
    suffix = posixpath.commonprefix([file[len(prefix) :][::-1] for file in files])[::-1]
    return prefix + "{id}" + (re.sub(r"^[^._-]*", "", suffix) or ".*")


def _has_species_directories(image_files: list[str]) -> bool:
    """Return whether the images are in several directories, most named like Latin binomials."""
    names = {parse_directory_facts(file.rpartition("/")[0]).name or "" for file in image_files}
    binomials = set(filter(_BINOMIAL_PATTERN.match, names))
    if binomials:  # The genus alone is weak evidence, as `Camera one` shows.
        binomials.update(filter(_LATIN_GENUS_PATTERN.match, names))
    return len(names) > 1 and len(binomials) > MIN_BINOMIAL_FRACTION * len(names)
