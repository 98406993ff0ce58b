"""Maize tassels: MTC has one MATLAB file per image, and MTC-UAV a VIA table."""

import re
from collections.abc import Iterator

import numpy as np

from phytoset.sources.annotations import Annotation, Rejection, Shape, create_box, point
from phytoset.sources.directory import SourceDirectory, get_normalised_stem
from phytoset.sources.formats import via


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield the tassels of each of MTC's MATLAB files."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    def parse_file(file: str) -> Iterator[Annotation]:
        try:
            variables = loadmat(directory.root / file)
        except (MatReadError, NotImplementedError) as error:
            raise ValueError(f"{error}; save it with MATLAB's -v7") from None
        rows = variables["annotation"]
        if rows.dtype.names:
            rows = rows.flat[0][1]
        yield Annotation(
            file, [_parse_tassel(row) for row in np.asarray(rows, float).tolist() if row]
        )

    return directory.read_each(directory.label_files(".mat"), parse_file)


def read_uav_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield the tassels of each of MTC-UAV's VIA tables."""

    def parse_file(file: str) -> Iterator[Annotation | Rejection]:
        """A table may include other images' rows, and omit its image's suffix ' (2)'."""
        entries = list(via.parse_file(directory, file))
        entries_by_stem = {
            get_normalised_stem(e.file if isinstance(e, Rejection) else e.image or ""): e
            for e in entries
        }
        stem = get_normalised_stem(file)
        entry = entries_by_stem.get(stem) or entries_by_stem.get(re.sub(r" \(\d+\)$", "", stem))
        if isinstance(entry, Rejection):
            raise ValueError(entry.detail)
        if entry is None and entries:
            raise ValueError("all its rows are of other images")
        if entry or directory.find_paired_image(file):
            shapes = entry.shapes or () if entry else ()
            yield Annotation(file, [shape._replace(label="") for shape in shapes])

    return directory.read_each(directory.label_files(".csv"), parse_file)


def _parse_tassel(row: list[float]) -> Shape:
    """Parse a point, or a box whose centre is computed as in the authors' loader."""
    if len(row) == 2:
        return point("", *row)
    x, y, width, height = row
    return create_box("", x, y, x + width, y + height)._replace(
        x=x + (width - 1) / 2, y=y + (height - 1) / 2
    )
