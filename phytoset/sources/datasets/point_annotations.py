"""The annotation file of FSC-147 and TPC-268: points and exemplar boxes for each image."""

from collections.abc import Iterable, Iterator
from typing import Any

from phytoset.sources.annotations import (
    PARSE_ERRORS,
    Annotation,
    Rejection,
    Shape,
    create_box,
    point,
)
from phytoset.sources.directory import SourceDirectory


def attach_points(
    directory: SourceDirectory, annotations: Iterable[Annotation], name_pattern: str
) -> Iterator[Annotation | Rejection]:
    """Yield `annotations` with their points and exemplars.

    Args:
        directory: The source.
        annotations: One for each listed image, without shapes.
        name_pattern: A regular expression for the annotation file, used unless `labels` is set.
    """
    files = (
        directory.label_files(".json")
        if directory.source.labels
        else directory.match_file_names(name_pattern)
    )
    entries = {
        name: (file, entry) for file in files for name, entry in directory.read_index(file).items()
    }
    for annotation in annotations:
        name = annotation.image or ""
        file, entry = entries.get(name.rpartition("/")[2], (annotation.label_file, None))
        if entry is None:
            yield annotation
            continue
        try:
            shapes = [point("", float(x), float(y)) for x, y in entry["points"]]
            exemplars = [_parse_box(corners) for corners in entry["box_examples_coordinates"]]
        except PARSE_ERRORS as error:
            yield directory.reject_invalid_entry(name, file, error)
        else:
            yield annotation._replace(label_file=file, shapes=shapes, exemplars=exemplars)


def _parse_box(corners: Any) -> Shape:
    xs, ys = zip(*((float(x), float(y)) for x, y in corners), strict=True)
    return create_box("", min(xs), min(ys), max(xs), max(ys))
