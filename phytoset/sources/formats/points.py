"""Points or circles in CSV or JSON, in one file per image or one file for all."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from phytoset.sources.annotations import Annotation, Rejection, Shape, create_circle, point
from phytoset.sources.directory import SourceDirectory
from phytoset.tabular import (
    TABLE_SUFFIXES,
    MissingColumnError,
    parse_booleans,
    parse_numbers,
    read_json,
    read_table,
)

_ALIASES = {
    **dict.fromkeys(["cx", "center_x", "centre_x"], "x"),
    **dict.fromkeys(["cy", "center_y", "centre_y"], "y"),
    **dict.fromkeys(["file", "filename", "file_name", "image_name"], "image"),
    "radius": "r",
    "label": "class",
}


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield the points of each file. Without an image column, its name selects the image."""

    def parse_file(file: str) -> Iterator[Annotation | Rejection]:
        path = directory.root / file
        is_label_file = directory.source.labels or directory.find_paired_image(file)
        try:
            entries_by_image = (
                _read_json_entries(path)
                if path.suffix.lower() == ".json"
                else _read_table_entries(path)
            )
        except MissingColumnError:
            if is_label_file:
                raise
            return  # An unrelated table.
        for image, entries in entries_by_image.items():
            if entries is None:
                yield directory.reject_model_labelled(
                    image or file, file, "clear `model_labelled` in its rows"
                )
            else:
                yield Annotation(
                    file, list(map(_parse_shape, entries)), image, paired=image is None
                )

    return directory.read_each(directory.label_files(*TABLE_SUFFIXES, ".json"), parse_file)


def _read_json_entries(path: Path) -> dict[str | None, Any]:
    document = read_json(path)
    if isinstance(document, list) or "points" in document:
        document = {None: document}
    return {
        image: entry["points"] if isinstance(entry, dict) else entry
        for image, entry in document.items()
    }


def _read_table_entries(path: Path) -> dict[str | None, Any]:
    """Return each image's entries, or None if they are model-labelled."""
    if not path.read_bytes().strip():
        return {None: []}
    optional = ["r", "image", "class", "model_labelled"]
    table = read_table(path, ["x", "y"], optional, _ALIASES, identifiers=["image", "class"])
    table = table.assign(**{name: parse_numbers(path, table[name]) for name in ("x", "y", "r")})
    entries_by_image: dict[str | None, Any] = {} if table["image"].notna().any() else {None: []}
    for row_number, row in table.to_dict("index").items():
        entry = {name: value for name, value in row.items() if pd.notna(value)}
        if None not in entries_by_image and "image" not in entry:
            raise ValueError(f"row {row_number} names no image")
        entries = entries_by_image.setdefault(entry.get("image"), [])
        if "x" in entry or "y" in entry:  # A row with neither means no objects.
            entries.append(entry)
    model_labelled = table.loc[parse_booleans(path, table["model_labelled"]), "image"].fillna("")
    return entries_by_image | {image or None: None for image in model_labelled}


def _parse_shape(entry: Any) -> Shape:
    if isinstance(entry, list):
        x, y = entry
        return point("", float(x), float(y))
    fields = {_ALIASES.get(name.lower(), name.lower()): value for name, value in entry.items()}
    label, x, y = str(fields.get("class", "")), float(fields["x"]), float(fields["y"])
    radius = float(fields.get("r") or 0)
    return create_circle(label, x, y, radius) if radius else point(label, x, y)
