"""Inference and validation of the settings of a new source."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from phytoset.errors import InputError
from phytoset.operations.project_file import (
    append_source_entry,
    format_project_path,
    format_relative_path,
)
from phytoset.project import format_validation_error, read_project_yaml, validate_project
from phytoset.schema import Tables
from phytoset.sources.accounting import POSSIBLE_LABELS
from phytoset.sources.classes import format_class_counts
from phytoset.sources.diagnosis import diagnose_missing_objects, diagnose_missing_records
from phytoset.sources.fetch import fetch_source
from phytoset.sources.formats import SOURCE_FORMATS
from phytoset.sources.paths import is_archive
from phytoset.sources.read import read_tables
from phytoset.sources.recognise import recognise, recognise_labels, resolve_source_root
from phytoset.sources.scan import scan_source
from phytoset.sources.settings import SourceSettings
from phytoset.taxonomy.settings import Taxonomy

type SourceEntry = dict[str, Any]

_FORMATS_WITHOUT_LABEL_FILES = ("images", "species-folders")


@dataclass(frozen=True)
class PendingSource:
    """A source that is not yet in its project file.

    Attributes:
        entry: The settings as they will be written. `source` is their validated form.
        root: The directory of the source's files.
        expects_objects: The project counts objects, and the user did not state the format.
        taxonomy: The project's taxonomy settings.
    """

    project_file: Path
    name: str
    entry: SourceEntry
    source: SourceSettings
    root: Path
    expects_objects: bool
    taxonomy: Taxonomy

    @classmethod
    def from_location(
        cls, project_file: Path, location: str, name: str | None, overrides: SourceEntry
    ) -> Self:
        """Detect the format of a source, and download or extract it if necessary.

        Args:
            location: A directory, an archive, a label file or a URL.
            name: The source's name. By default it is derived from `location`.
            overrides: Settings that replace the detected ones.
        """
        settings = validate_project(project_file, read_project_yaml(project_file)).settings
        directory = project_file.resolve().parent
        entry = _build_entry(directory, location, overrides)
        if name is None:
            path = Path(location) if "url" in entry else (directory / entry["path"]).resolve()
            name = re.sub(r"\W+", "-", re.sub(r"\.(zip|t\w+)(\.\w+)?$", "", path.name)).strip("-")
        if not re.fullmatch(r"\w[\w .-]{0,99}", name):
            raise InputError(
                f"'{name}' is not a valid source name. Give letters, digits or hyphens with --name."
            )
        if name in settings.sources:
            raise InputError(f"{project_file} has a source '{name}' already. Give another --name.")
        source = _validate_entry(entry)
        root = fetch_source(source, directory)
        expects_objects = settings.task == "counting" and "format" not in overrides
        return cls(project_file, name, entry, source, root, expects_objects, settings.taxonomy)

    def read_tables(self, cache_directory: Path) -> Tables:
        """Return the source's tables, with every class counted. Raise InputError if it is empty."""
        files = scan_source(self.name, self.root, cache_directory, self.source)
        tables = read_tables(self.name, self.source, files, self.root, strict=False)
        if tables["records"].empty:
            cause = diagnose_missing_records(self.source, self.root, tables)
            has_images = tables["files"]["width"].notna().any()
            hint = "" if has_images else " If the images are elsewhere, give --images DIRECTORY."
            raise InputError(f"{self.root}: {cause}{hint}")
        if self.source.split and tables["records"]["source_split"].isna().all():
            raise InputError(f"{self.root} lacks the dataset's split lists. Copy them there.")
        return tables

    def add_to_project(self, tables: Tables) -> None:
        """Write the entry, or raise InputError if `tables` show that a build could not use it."""
        ignored = tables["ignored_inputs"]
        unread_files = ignored.loc[ignored["rule"] == POSSIBLE_LABELS, "file"]
        if self.expects_objects and len(unread_files):
            raise InputError(
                f"{self.root / unread_files.iloc[0]} appears to hold labels in a format that was "
                "not recognised. Give --format, or name a table's columns with --column. "
                f"To add the images without these labels, give --format {self.source.format}."
            )
        if cause := diagnose_missing_objects(self.source, tables):
            raise InputError(f"{cause} If the images show none, give --unmarked empty.")
        if not self.source.unlabelled and (options := self._list_missing_options(tables)):
            raise InputError(f"Specify {'; and '.join(options)}.")
        append_source_entry(self.project_file, self.name, self.entry)

    def _list_missing_options(self, tables: Tables) -> list[str]:
        records, classes = tables["records"], tables["instances"]["object_class"].fillna("")
        options = []
        if not self.source.classes and classes.str.casefold().nunique() > 1:
            class_counts = format_class_counts(Counter(classes))
            options.append(f"which of the classes {class_counts} are counted, with --classes")
        if records["name"].fillna(records["category"]).isna().all():
            options.append("the plant's scientific name, with --taxon")
        if (records["count"].notna() & records["organ"].isna()).any():
            options.append("what is counted, such as leaf or fruit, with --organ")
        return options


def _build_entry(project_directory: Path, location: str, overrides: SourceEntry) -> SourceEntry:
    path, image_directory = Path(location).expanduser(), Path(overrides.get("images", ""))
    if "://" in location:
        origin = {"url": location}
        download = _validate_entry({"format": "images", "sha256": overrides.get("sha256")} | origin)
        detected = recognise(fetch_source(download, project_directory)) or {}
    else:
        if _is_separate_directory(root := image_directory.expanduser(), path):
            overrides = {key: value for key, value in overrides.items() if key != "images"}
            detected = recognise_labels(root, path) or {"labels": format_relative_path(path, root)}
        else:
            root = path if is_archive(path) else resolve_source_root(path)
            detected = recognise(path) or {}
            if not detected and root != path and path.is_file():
                detected = {"labels": format_relative_path(path, root)}
        origin = {
            "path": format_project_path(root, project_directory, allow_absolute=path.is_absolute())
        }
    if "format" in overrides and _validate_entry(origin | overrides).format != detected.get(
        "format"
    ):
        # The other detected settings are specific to the detected format.
        has_label_file = "labels" in detected and path.is_file()
        detected = {"labels": detected["labels"]} if has_label_file else {}
    if "columns" in overrides and detected.get("format") in (None, *_FORMATS_WITHOUT_LABEL_FILES):
        detected["format"] = "table"
    if "format" not in detected | overrides:
        raise InputError(
            f"{location} holds no images or labels that phytoset recognises. "
            f"Name one of these with --format: {', '.join(sorted(SOURCE_FORMATS))}."
        )
    return {"format": None, **origin, **detected, **overrides}


def _is_separate_directory(image_directory: Path, label_path: Path) -> bool:
    """Return whether `image_directory` is outside the export at `label_path`."""
    return (
        image_directory != Path()
        and image_directory.is_dir()
        and label_path.exists()
        and not image_directory.resolve().is_relative_to(label_path.resolve())
    )


def _validate_entry(entry: SourceEntry) -> SourceSettings:
    try:
        return SourceSettings.model_validate(entry)
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None
