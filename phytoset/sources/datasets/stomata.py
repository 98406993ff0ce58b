"""Tree Leaf Stomata: YOLO boxes, two per stoma, and a table of each image's species."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from phytoset.errors import InputError
from phytoset.sources.annotations import Annotation, Facts, Rejection, Shape
from phytoset.sources.directory import SourceDirectory, filter_by_suffix, get_normalised_stem
from phytoset.sources.formats import yolo
from phytoset.tabular import MissingColumnError, read_columns

_HEADERS = {
    "id": ["UniqueID", "unique id", "FileName", "file name"],
    "name": ["ScientificName", "scientific name"],
}


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield one box per stoma, and each image's species from the table."""
    rows_by_stem = _read_species_tables(directory)
    if not rows_by_stem and not directory.source.taxon:
        raise InputError(
            "no table names its species. Put 'Labeled Stomatal Images.csv' beside the images."
        )
    unlabelled_rows = dict(rows_by_stem)
    for entry in yolo.read_annotations(directory):
        if isinstance(entry, Annotation):
            row = rows_by_stem.get(get_normalised_stem(entry.label_file))
            facts = entry.facts._replace(name=row.facts.name if row else None)
            shapes = _select_whole_stomata(entry.shapes or ())
            entry = entry._replace(shapes=shapes, classes={}, facts=facts)
        unlabelled_rows.pop(get_normalised_stem(entry[0]), None)
        yield entry
    yield from unlabelled_rows.values()


def _read_species_tables(directory: SourceDirectory) -> dict[str, Annotation]:
    rows_by_stem = {}
    for file in filter_by_suffix(directory.files, ".csv", ".xlsx"):
        try:
            table = read_columns(directory.root / file, _HEADERS, ["id", "name"], ["id"]).dropna()
        except MissingColumnError:
            continue
        directory.mark_used(file)
        for image, name in table[["id", "name"]].to_numpy():
            rows_by_stem[get_normalised_stem(image)] = Annotation(
                file, None, image, paired=False, facts=Facts(name)
            )
    return rows_by_stem


def _select_whole_stomata(shapes: Sequence[Shape]) -> list[Shape]:
    """Return the class with the larger boxes, as the class lists disagree on its index."""
    classes = defaultdict(list)
    for shape in shapes:
        classes[shape.label].append(shape._replace(label="stoma"))

    def compute_median_area(boxes: list[Shape]) -> float:
        return median(abs((box.x1 - box.x0) * (box.y1 - box.y0)) for box in boxes)

    return max(classes.values(), key=compute_median_area, default=[])
