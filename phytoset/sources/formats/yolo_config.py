"""A YOLO source's class lists and dataset YAML files: class names, splits and licence."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError

from phytoset.errors import InputError
from phytoset.sources.annotations import Facts
from phytoset.sources.directory import LAYOUT_DIRECTORY_PATTERN, SourceDirectory
from phytoset.sources.formats.coco import parse_license
from phytoset.tabular import read_text
from phytoset.vocabulary import SPLITS

_DATASET_KEY_PATTERN = re.compile(r"""(?m)(^|[{,]\s*)["']?(names|train)["']?\s*:""")


class YoloConfig(NamedTuple):
    """The configuration of the label files in one directory."""

    classes: Mapping[str, str] = {}  # Names by class number.
    has_keypoints: bool = False
    splits: Mapping[str, str] = {}  # Splits by image or by directory.
    facts: Facts = Facts()

    def get_facts(self, image: str) -> Facts:
        """Return the licence, and the split of `image` or of its deepest listed directory."""
        while image and image not in self.splits:
            image = image.rpartition("/")[0]
        return self.facts._replace(split=self.splits[image]) if image else self.facts


class YoloConfigs:
    """The configuration files of a source, of which the nearest apply to each label file."""

    def __init__(self, directory: SourceDirectory) -> None:
        self._directory = directory
        self._documents = {
            file: document
            for file in directory.match_file_names(r"classes\.txt|.*\.(names|ya?ml)")
            if (document := self._read_document(file))
        }
        self._find_for_directory = cache(self._find_for_directory_uncached)
        self._resolve_splits = cache(self._resolve_splits_uncached)

    def find(self, file: str) -> YoloConfig:
        """Return the configuration that applies to the label file or image `file`."""
        return self._find_for_directory(file.rpartition("/")[0])

    def _read_document(self, file: str) -> dict[str, Any] | None:
        """Return a dataset YAML's mapping, or a class list in that form. None if it is neither."""
        path = self._directory.root / file
        if path.suffix.lower() in (".txt", ".names"):
            return {"names": list(filter(None, map(str.strip, read_text(path).splitlines())))}
        # The base loader keeps a class such as `null` or `007` as text, and expands no alias.
        loader, text = YAML(typ="base"), ""
        loader.allow_duplicate_keys = True
        try:
            text = read_text(path)
            document = loader.load(text) if _DATASET_KEY_PATTERN.search(text) else None
        except (YAMLError, InputError, RecursionError, TypeError) as error:
            if not text:
                return None
            mark = getattr(error, "problem_mark", None)
            location = f"{file}, line {mark.line + 1}" if mark else file
            raise InputError(f"{location} is not valid YAML. Correct it.") from None
        return document if isinstance(document, dict) else None

    def _find_for_directory_uncached(self, directory: str) -> YoloConfig:
        def get_proximity(file: str) -> tuple[int, int]:
            """Prefer the file that shares the most directories, and then the topmost."""
            parents = file.split("/")[:-1]
            return len(posixpath.commonprefix([parents, directory.split("/")])), -len(parents)

        def find_file(*keys: str) -> str:
            files = (file for file, document in self._documents.items() if document.keys() & keys)
            if file := max(files, key=get_proximity, default=""):
                self._directory.mark_used(file)
            return file

        class_file, dataset_file = find_file("names"), find_file("train", "kpt_shape", "roboflow")
        dataset = self._documents.get(dataset_file, {})
        facts = None
        match dataset:
            case {"roboflow": {"license": str(license)}}:
                facts = parse_license(license)
        return YoloConfig(
            classes=_parse_classes(class_file, self._documents.get(class_file, {}).get("names")),
            has_keypoints="kpt_shape" in dataset,
            splits=self._resolve_splits(dataset_file) if dataset else {},
            facts=facts or Facts(),
        )

    def _resolve_splits_uncached(self, file: str) -> dict[str, str]:
        """Return the splits that `file` lists. What it lists for several is in the first."""
        document, splits = self._documents[file], dict[str, str]()
        for split in SPLITS:
            value = document.get(split)
            entries = value if isinstance(value, list) else [value]
            for entry in dict.fromkeys(e for e in entries if e and isinstance(e, str)):
                paths = list(self._expand_entry(file, entry))
                if not paths and entry != "null":
                    detail = f"`{split}: {entry}` names no image of the source."
                    self._directory.ignore(file, "unresolved-split", detail)
                if overlap_count := sum(splits.setdefault(path, split) != split for path in paths):
                    detail = f"{overlap_count} paths of `{split}` are in an earlier split too."
                    self._directory.ignore(file, "overlapping-splits", detail)
        return splits

    def _expand_entry(self, file: str, entry: str) -> Iterator[str]:
        """Yield the directory or image that a split names, or the images of its list."""
        path = self._resolve_path(file, entry)
        if path and path.lower().endswith(".txt"):
            self._directory.mark_used(path)
            for line in read_text(self._directory.root / path).splitlines():
                if match := self._directory.find_image_by_name(line.strip(), path):
                    yield match.file
        elif path:
            yield path

    def _resolve_path(self, file: str, entry: str) -> str | None:
        """Return the longest suffix of `entry` that exists, as it may be a foreign path."""
        parent, root = posixpath.dirname(file), self._documents[file].get("path")
        root, entry = (
            root.replace("\\", "/") if isinstance(root, str) else "",
            entry.replace("\\", "/"),
        )
        parts = PurePosixPath(entry.lstrip("/")).parts
        candidates = [posixpath.join(parent, root, entry)]
        for start in range(len(parts)):
            suffix = "/".join(parts[start:])
            # `images` alone does not identify a split, unless only `..` was dropped.
            if set(parts[:start]) <= {".."} or not LAYOUT_DIRECTORY_PATTERN.fullmatch(suffix):
                candidates += [posixpath.join(parent, suffix), suffix]
        return next(
            (path for path in map(posixpath.normpath, candidates) if path in self._paths), None
        )

    @cached_property
    def _paths(self) -> set[str]:
        """The source's files, and the directories that contain its images."""
        parents = {
            PurePosixPath(path) for path in set(map(posixpath.dirname, self._directory.images))
        }
        ancestors = {str(path) for parent in parents for path in (parent, *parent.parents)}
        return (ancestors - {"."}) | {*self._directory.files}


def _parse_classes(file: str, names: Any) -> dict[str, str]:
    if not isinstance(names, list | dict):
        return {}
    classes = names if isinstance(names, dict) else {str(i): name for i, name in enumerate(names)}
    if not all(isinstance(text, str) for pair in classes.items() for text in pair):
        raise InputError(f"{file} has nested values under `names`. List one name per class.")
    return classes
