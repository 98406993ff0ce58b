"""Classification of the files that a reader left over, so that no file is skipped unreported."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd

from phytoset.images import IMAGE_SUFFIXES
from phytoset.sources import listing
from phytoset.sources.annotations import IgnoredInput, Rejection
from phytoset.sources.directory import (
    SourceDirectory,
    filter_by_pattern,
    filter_by_suffix,
    get_normalised_stem,
)
from phytoset.sources.matching import NOT_ANNOTATED

POSSIBLE_LABELS = "possible-labels"
EXCERPT_BYTES = 1 << 16
MASK_NAME_PATTERN = re.compile(
    r"(?i)[-_ .]?(?<![a-z])(masks?|labels?|seg\w*|gt|instances?|annotations?)(?![a-z])[-_ ]?"
)
# Camera raw, microscopy and editor formats. Such a file is an image that the user expects in the
# dataset, unlike a file of another unknown type.
UNSUPPORTED_IMAGE_SUFFIXES = (
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw"),
    *(".czi", ".dcm", ".lif", ".lsm", ".nd2", ".ndpi", ".svs", ".vsi"),
    *(".ecw", ".exr", ".jxl", ".psd", ".sid", ".xcf"),
)

_OPAQUE_LABEL_SUFFIXES = (".geojson", ".h5", ".mat", ".npy", ".npz", ".pts", ".roi", ".shp", ".zip")
_IMAGE_NAME_PATTERN = re.compile(rf"(?i)({'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})\b")
# The name of a geometry field, or a row with several numbers.
_GEOMETRY_PATTERN = re.compile(
    r"(?i)(?<![a-z])(c?x|x_?min|b?box(es)?|points?|polygons?|markers?)(?![a-z])"
    r"|(?m:(^|[,;\t ])\d[\d.]*[,;\t ]+\d[\d.]*([,;\t \r]|$))"
)
_SKIP_DETAILS = {
    listing.HIDDEN: "Its name begins with a dot. Rename it to include its images.",
    listing.REPEATED_DIRECTORY: "It leads to a directory that is read under another path.",
    listing.UNSUPPORTED_TYPE: "phytoset does not read this type of file.",
}


def classify_leftover_files(
    directory: SourceDirectory,
    files: pd.DataFrame,
    handled_files: Collection[str],
    *,
    has_objects: bool,
) -> Iterator[Rejection | IgnoredInput]:
    """Yield a row for each of `files` that is not used, rejected or ignored yet.

    Args:
        files: The result of `scan_source`.
        handled_files: The files that have a record or a rejection.
        has_objects: Objects were read, so a file that resembles labels is likely a second export.
    """
    handled = {*handled_files, *directory.used_files, *(row.file for row in directory.ignored)}
    leftovers = files[~files["file"].isin(handled)]
    if leftovers.empty:
        return
    photos = set(directory.images)
    unread_images = filter_by_suffix(leftovers["file"], *UNSUPPORTED_IMAGE_SUFFIXES)
    unread_photos = set(filter_by_pattern(directory.source.images, unread_images))
    for file, skip_rule in leftovers[["file", "skip_rule"]].fillna("").to_numpy():
        if file in photos and _is_mask(directory, file, handled_files):
            yield IgnoredInput(file, "mask", "Its name marks it as the mask of another image.")
        elif file in photos:
            yield Rejection(file, *NOT_ANNOTATED)
        elif skip_rule == listing.BROKEN_LINK:
            detail = "It is a symbolic link whose target is missing. Restore the target."
            yield Rejection(file, "unreadable-file", detail)
        elif file in unread_photos and not directory.find_images_by_stem(file):
            detail = "phytoset cannot decode this image format. Convert it to JPEG, PNG or TIFF."
            yield Rejection(file, "unsupported-image", detail)
        elif not skip_rule and filter_by_suffix([file], *IMAGE_SUFFIXES):
            detail = "`images`, or the layout of the format, excludes it from the photos."
            yield IgnoredInput(file, "not-a-photo", detail)
        elif not has_objects and _resembles_labels(directory, file, skip_rule):
            detail = f"It appears to hold labels, but not in the format {directory.source.format}."
            yield IgnoredInput(file, POSSIBLE_LABELS, detail)
        elif skip_rule:
            yield IgnoredInput(file, skip_rule, _SKIP_DETAILS[skip_rule])
        else:
            detail = (
                f"`labels` excludes it, or the format {directory.source.format} does not use it."
            )
            yield IgnoredInput(file, "unused-file", detail)


def read_excerpt(path: Path) -> str:
    """Return the ASCII characters at the start and the end of a UTF-8 or UTF-16 file."""
    try:
        with path.open("rb") as file:
            head = file.read(EXCERPT_BYTES)
            file.seek(max(len(head), path.stat().st_size - EXCERPT_BYTES))
            return (head + file.read()).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError:
        return ""


def _is_mask(directory: SourceDirectory, file: str, handled_files: Collection[str]) -> bool:
    """Return whether the image `file` is named like a mask of one of `handled_files`."""
    is_lossless = file.lower().endswith((".png", ".tif", ".tiff", ".bmp", ".gif"))
    if not (is_lossless and MASK_NAME_PATTERN.search(file)):
        return False
    stem = get_normalised_stem(file)
    names = file, f"{MASK_NAME_PATTERN.sub('', stem)}.png"
    photos = (photo for name in names for photo in directory.find_images_by_stem(name))
    return any(photo in handled_files for photo in photos)


def _resembles_labels(directory: SourceDirectory, file: str, skip_rule: str) -> bool:
    """Return whether a file refers to an image, by its name or content, and has coordinates."""
    has_photo = bool(directory.find_images_by_stem(file))
    if file.lower().endswith(_OPAQUE_LABEL_SUFFIXES):
        return has_photo
    if skip_rule:  # The file is not hashed, so a result must not depend on its content.
        return False
    excerpt = read_excerpt(directory.root / file)
    refers_to_image = has_photo or _IMAGE_NAME_PATTERN.search(excerpt)
    return bool(refers_to_image and _GEOMETRY_PATTERN.search(excerpt))
