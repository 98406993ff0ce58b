"""CVPPP: `_rgb` photos with `_label` or `_centers` images, and a CSV of leaf counts."""

import posixpath
import re
from collections.abc import Iterator

from phytoset.sources.annotations import Annotation, Facts, Rejection, point
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.formats.masks import (
    build_mask_annotation,
    label_connected_components,
    label_instances,
)
from phytoset.tabular import read_text

_FILE_PATTERN = re.compile(r"(.+)_(rgb|label|centers|fg)\.png", re.IGNORECASE)
_COUNT_ROW_PATTERN = re.compile(r'([^\s,;"]+_rgb\.png)\W+(\d+)', re.IGNORECASE)


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield each plant's leaves. A count in the CSV that differs is recorded as a repair."""
    parts = {(m[1], m[2].lower()): m[0] for m in map(_FILE_PATTERN.fullmatch, directory.files) if m}
    photos = {plant: file for (plant, part), file in parts.items() if part == "rgb"}
    directory.set_images(photos.values())
    listed_counts = {
        posixpath.join(posixpath.dirname(table), name): (table, int(count))
        for table in directory.label_files(".csv")
        for name, count in _COUNT_ROW_PATTERN.findall(read_text(directory.root / table))
    }
    directory.mark_used(*(table for table, _ in listed_counts.values()))
    for photo in sorted(listed_counts.keys() - photos.values()):
        yield Rejection(
            photo, "missing-image", f"{listed_counts[photo][0]} lists it, but it is absent."
        )

    photos_by_mask = {
        file: photo
        for plant, photo in photos.items()
        if (file := parts.get((plant, "label")) or parts.get((plant, "centers")))
    }

    for file in set(parts.values()) - {*photos.values(), *photos_by_mask}:
        directory.ignore(file, "redundant-mask", "Only a plant's label or centres image is read.")

    def parse_mask(file: str) -> Iterator[Annotation]:
        leaves = _read_leaves(directory, file)
        leaf_count = len(leaves.shapes or ())
        table, count = listed_counts.get(photos_by_mask[file], ("", leaf_count))
        if count != leaf_count:
            detail = f"{table} says {count} leaves; the {leaf_count} in {file} are used"
            leaves = leaves._replace(repairs=[("count-disagrees", detail)])
        subset = (directory.root / file).parent.name.upper()
        facts = Facts(name="Nicotiana tabacum" if subset == "A3" else None)
        yield leaves._replace(
            image=posixpath.basename(photos_by_mask[file]), paired=False, facts=facts
        )

    yield from directory.read_each(list(photos_by_mask), parse_mask)


def _read_leaves(directory: SourceDirectory, file: str) -> Annotation:
    if file.lower().endswith("_label.png"):
        return build_mask_annotation(file, label_instances(directory.root / file))
    annotation = build_mask_annotation(file, label_connected_components(directory.root / file))
    return annotation._replace(
        shapes=[point("", shape.x, shape.y) for shape in annotation.shapes or ()]
    )
