"""FSC-147: images of 147 non-taxonomic categories, with points, exemplars and a published split."""

from collections.abc import Iterator

from phytoset.errors import InputError
from phytoset.sources.annotations import Annotation, Facts, Rejection
from phytoset.sources.datasets.point_annotations import attach_points
from phytoset.sources.directory import SourceDirectory
from phytoset.tabular import read_text
from phytoset.vocabulary import SPLITS


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield each listed image with its category, split, points and exemplars."""
    if not (class_files := directory.match_file_names(r"ImageClasses_FSC_?147\.txt")):
        raise InputError("ImageClasses_FSC147.txt is missing. Put it beside the images.")
    directory.mark_used(class_files[0])
    split_indexes = map(
        directory.read_index, directory.match_file_names(r"Train_Test_Val_FSC_147\.json")
    )
    splits = {
        name: split for index in split_indexes for split in SPLITS for name in index.get(split, [])
    }
    lines = (
        line.split(maxsplit=1) for line in read_text(directory.root / class_files[0]).splitlines()
    )
    categories = {line[0]: line[1].strip() for line in lines if len(line) == 2}
    annotations = (
        Annotation(
            class_files[0],
            None,
            image=name,
            paired=False,
            facts=Facts(category=categories.get(name), split=splits.get(name)),
        )
        for name in categories | splits
    )
    return attach_points(directory, annotations, r"annotation_FSC147_384\.json")
