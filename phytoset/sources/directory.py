"""The view of a source that a reader gets: its files, and the lookup of images by name.

Only scanned files are returned, so no name in a label file can refer to a file outside the source.
"""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from phytoset import images
from phytoset.errors import InputError
from phytoset.progress import track_progress
from phytoset.sources.annotations import (
    PARSE_ERRORS,
    Annotation,
    IgnoredInput,
    Rejection,
    UnknownGeometryError,
    describe_parse_error,
)
from phytoset.sources.settings import SourceSettings
from phytoset.sources.split_names import infer_image_split, infer_label_file_split
from phytoset.tabular import read_json
from phytoset.vocabulary import MODEL_LABELLED

# Directory names that state a file type, and so differ between an image and its label file.
LAYOUT_DIRECTORY_PATTERN = re.compile(
    r"(jpeg)?images?|imgs?|labels?|annotations?|masks?|csv|json|xml|txt"
)
_WILDCARDS = {"{id}": "(?P<id>.+)", "{group}": "(?P<group>.+?)", "**": ".*", "*": "[^/]*"}
# Label Studio prefixes 8 hexadecimal digits. A prefix that is a date belongs to the name.
_UPLOADED_NAME_PATTERN = re.compile(
    r"(?!(19|20)\d\d(0\d|1[0-2])[0-3]\d|[0-3]\d[0-3]\d(19|20)\d\d)[0-9a-f]{8}(-|__)(?P<name>.+)"
)

type _KeyFunction = Callable[[str], str]


class ImageMatch(NamedTuple):
    """An image that was looked up. Unless `is_path_match`, only its base name matched."""

    file: str
    is_path_match: bool


class SourceDirectory:
    """A source's settings and files. Every `file` is a POSIX path relative to `root`.

    Attributes:
        images: The photos among `files`.
        used_files: The files that `mark_used` recorded.
        ignored: The inputs that `ignore` recorded.
    """

    def __init__(self, root: Path, files: Iterable[str], source: SourceSettings) -> None:
        self.root = root
        self.source = source
        self.files = [file for file in files if file != source.votes]
        self.used_files: set[str] = set()
        self.ignored: list[IgnoredInput] = []
        image_files = filter_by_suffix(self.files, *images.IMAGE_SUFFIXES)
        self.set_images(filter_by_pattern(source.images, image_files))

    def set_images(self, files: Iterable[str]) -> None:
        """Declare which image files are photos, as opposed to masks."""
        self.images = list(files)
        self._image_set = set(self.images)
        self._indexes: dict[_KeyFunction, dict[str, list[str]]] = {}

    def mark_used(self, *files: str) -> None:
        """Record that auxiliary `files`, such as a class list, were used."""
        self.used_files.update(files)

    def ignore(self, file: str, rule: str, detail: str) -> None:
        """Record that `file`, or a part of it, is skipped on purpose.

        Args:
            rule: A hyphenated name, such as `unused-column`.
            detail: A sentence that says which rows, columns or shapes were skipped.
        """
        self.ignored.append(IgnoredInput(file, rule, detail))

    def label_files(self, *suffixes: str) -> list[str]:
        """Return the files with one of `suffixes` that match `labels` but not `metadata`."""
        files = filter_by_pattern(self.source.labels, filter_by_suffix(self.files, *suffixes))
        if not self.source.metadata:
            return files
        metadata_files = set(filter_by_pattern(self.source.metadata, files))
        return [file for file in files if file not in metadata_files]

    def match_file_names(self, expression: str) -> list[str]:
        """Return the files whose base name matches the regular `expression`, ignoring case."""
        pattern = re.compile(expression, re.IGNORECASE)
        return [file for file in self.files if pattern.fullmatch(file.rpartition("/")[2])]

    def find_paired_image(self, label_file: str) -> ImageMatch | None:
        """Return the image whose file name corresponds to that of `label_file`."""
        if label_id := _extract_id(self.source.labels, label_file):
            if "{id}" in (self.source.images or ""):
                return self._find_unique(self._extract_image_id, label_id, is_path_match=True)
            return self._find_unique(get_normalised_stem, posixpath.basename(label_id))
        stem = get_normalised_stem(label_file)
        return (
            self._find_unique(_get_pairing_key, _get_pairing_key(label_file), is_path_match=True)
            or self._find_unique(get_normalised_stem, stem)
            or self._find_unique(_get_base_name, stem)
            or self._find_uploaded_image(stem)
        )

    def find_image_by_name(self, name: str, label_file: str) -> ImageMatch | None:
        """Return the image that `label_file` refers to as `name`.

        `name` is tried relative to `label_file`, then to `root`, then as a base name. Among images
        with the same base name, the directories in `name` decide, then the split of `label_file`.
        """
        prefix = label_file[: label_file.rfind("/") + 1]
        if prefix + name in self._image_set:
            return ImageMatch(prefix + name, True)
        name = name.replace("\\", "/").lstrip("/")
        paths, base_name = (prefix + name, name), _get_base_name(name)
        files = self._find_all(_get_base_name, base_name)
        if len(files) == 1 and "/" not in name:
            return ImageMatch(files[0], normalise_name(files[0]) in map(normalise_name, paths))
        if not (files := files or self._find_all(get_normalised_stem, base_name)):
            return None
        for path in map(posixpath.normpath, paths):
            if path in self._image_set:
                return ImageMatch(path, True)
            if match := self._find_unique(normalise_name, normalise_name(path), is_path_match=True):
                return match
        part_counts = {file: _count_common_trailing_parts(name, file) for file in files}
        max_part_count = max(part_counts.values())
        files = [file for file in files if part_counts[file] == max_part_count]
        if len(files) > 1 and (split := infer_label_file_split(label_file)):
            files = [file for file in files if infer_image_split(file) == split]
        is_path_match = max_part_count > name.count("/") > 0
        return ImageMatch(files[0], is_path_match) if len(files) == 1 else None

    def find_annotated_image(self, annotation: Annotation) -> ImageMatch | None:
        """Return the image that `annotation` describes."""
        # The label file's name has priority, because renaming does not update the name inside it.
        match = self.find_paired_image(annotation.label_file) if annotation.paired else None
        if match is None and annotation.image:
            return self.find_image_by_name(annotation.image, annotation.label_file)
        return match

    def find_images_by_stem(self, name: str) -> list[str]:
        """Return the images whose base name, without its suffix, equals that of `name`."""
        return self._find_all(get_normalised_stem, get_normalised_stem(name))

    def read_each(
        self, label_files: list[str], parse: Callable[[str], Iterable[Annotation | Rejection]]
    ) -> Iterator[Annotation | Rejection]:
        """Yield the results of `parse` for each of `label_files`, or a rejection if it raises."""
        for label_file in track_progress(label_files, len(label_files), "reading labels"):
            try:
                yield from list(parse(label_file))
            except PARSE_ERRORS as error:
                path = str(self.root / label_file)
                cause = describe_parse_error(error).replace(f"{path}, ", "").replace(path, "it")
                detail = f"{label_file} is not valid {self.source.format}: {cause.rstrip('.')}."
                if not isinstance(error, InputError | UnknownGeometryError):  # They name a remedy.
                    detail += " Correct the file, or export it again."
                match = self.find_paired_image(label_file)
                self.mark_used(label_file)
                yield Rejection(match.file if match else label_file, _get_reason(error), detail)

    def read_index(self, file: str) -> dict[str, Any]:
        """Return the JSON object in `file`. The whole source needs it, so an error is fatal."""
        self.mark_used(file)
        try:
            return dict(read_json(self.root / file).items())
        except PARSE_ERRORS as error:
            cause = describe_parse_error(error)
            raise InputError(f"{file} is not valid: {cause}. Fetch it again.") from None

    def reject_invalid_entry(self, name: str, label_file: str, error: Exception) -> Rejection:
        """Return the rejection of the image `name`, whose entry in `label_file` raised `error`."""
        detail = f"Its entry in {label_file} is not valid: {describe_parse_error(error)}."
        return self._reject_entry(name, label_file, _get_reason(error), detail)

    def reject_model_labelled(self, name: str, label_file: str, hint: str) -> Rejection:
        """Return the rejection of the image `name`, whose points are unchecked predictions.

        Args:
            hint: A clause that says how to mark the points as checked.
        """
        detail = f"{label_file} marks its points as a model's. Check them, then {hint}."
        return self._reject_entry(name, label_file, MODEL_LABELLED, detail)

    def _reject_entry(self, name: str, label_file: str, reason: str, detail: str) -> Rejection:
        self.mark_used(label_file)
        match = self.find_image_by_name(name, label_file)
        return Rejection(match.file if match else name, reason, detail)

    def _find_uploaded_image(self, stem: str) -> ImageMatch | None:
        """Return the image that Label Studio renamed to `stem` when it was uploaded."""
        if match := _UPLOADED_NAME_PATTERN.fullmatch(stem):
            return self._find_unique(_get_uploaded_stem, _sanitise_name(unquote(match["name"])))
        return None

    def _find_all(self, get_key: _KeyFunction, key: str) -> list[str]:
        if get_key not in self._indexes:
            index = self._indexes[get_key] = defaultdict(list)
            for file in self.images:
                index[get_key(file)].append(file)
        return self._indexes[get_key].get(key, [])

    def _find_unique(
        self, get_key: _KeyFunction, key: str, *, is_path_match: bool = False
    ) -> ImageMatch | None:
        files = self._find_all(get_key, key)
        return ImageMatch(files[0], is_path_match) if len(files) == 1 else None

    def _extract_image_id(self, file: str) -> str:
        return _extract_id(self.source.images, file)


@cache
def compile_path_pattern(pattern: str) -> re.Pattern[str]:
    """Return an expression for the files that match `pattern` or are in a directory that does.

    Args:
        pattern: A path that may contain `*`, `**`, `{id}` and `{group}`.
    """
    parts = re.split(r"(\{id\}|\{group\}|\*\*|\*)", posixpath.normpath(pattern))
    expression = "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)
    # A second {id} must repeat the first, as in `{id}/{id}.png`.
    head, id_group, tail = expression.partition(_WILDCARDS["{id}"])
    expression = head + id_group + tail.replace(_WILDCARDS["{id}"], "(?P=id)")
    return re.compile(f"{expression}(?:/.+)?", re.IGNORECASE)


def filter_by_pattern(pattern: str | None, files: list[str]) -> list[str]:
    """Return the `files` that match the path `pattern`. None matches all."""
    if pattern in (None, "."):
        return files
    return list(filter(compile_path_pattern(pattern).fullmatch, files))


def filter_by_suffix(files: Iterable[str], *suffixes: str) -> list[str]:
    """Return the `files` that end in one of the lower-case `suffixes`, ignoring case."""
    return [file for file in files if file.lower().endswith(suffixes)]


def get_normalised_stem(file: str) -> str:
    """Return the normalised base name of `file`, without its suffix."""
    name = _get_base_name(file)
    return name.rpartition(".")[0] or name


def normalise_name(text: str) -> str:
    """Return `text` case-folded, in Unicode NFC, and with `/` as the path separator."""
    return unicodedata.normalize("NFC", text).casefold().replace("\\", "/")


def _get_reason(error: Exception) -> str:
    return "unknown-geometry" if isinstance(error, UnknownGeometryError) else "unreadable-labels"


def _extract_id(pattern: str | None, file: str) -> str:
    match = compile_path_pattern(pattern).fullmatch(file) if "{id}" in (pattern or "") else None
    return normalise_name(match["id"]) if match else ""


def _get_base_name(file: str) -> str:
    return normalise_name(file).rpartition("/")[2]


def _get_uploaded_stem(file: str) -> str:
    return _sanitise_name(get_normalised_stem(file))


def _sanitise_name(name: str) -> str:
    """Return `name` as Label Studio stores it, with `_` for spaces and no other punctuation."""
    return re.sub(r"[^-\w.]", "", normalise_name(name).strip().replace(" ", "_"))


def _count_common_trailing_parts(*paths: str) -> int:
    return len(posixpath.commonprefix([normalise_name(path).split("/")[::-1] for path in paths]))


def _get_pairing_key(file: str) -> str:
    """Return the part of a path that an image and its label file have in common."""
    directory = _remove_layout_directories(normalise_name(file).rpartition("/")[0])
    return f"{directory}/{get_normalised_stem(file)}"


@lru_cache(maxsize=1024)
def _remove_layout_directories(directory: str) -> str:
    names = directory.split("/")
    return "/".join(name for name in names if not LAYOUT_DIRECTORY_PATTERN.fullmatch(name))
