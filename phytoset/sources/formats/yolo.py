"""YOLO: one text file per image, with boxes or polygons as fractions of the image's size."""

import io
import re
from collections.abc import Iterator

from phytoset.sources.annotations import Annotation, Rejection, Shape, create_polygon
from phytoset.sources.directory import SourceDirectory, filter_by_pattern
from phytoset.sources.formats.yolo_config import YoloConfig, YoloConfigs

_OBJECT_LINE_PATTERN = re.compile(r"\s*\d+(\.0*)?\s+[-\d.]")
_MAX_QUOTED_LENGTH = 60  # The characters of a line that an error message shows.


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield an annotation for each label file, and for each `background` image without one."""
    configs = YoloConfigs(directory)

    def parse_file(file: str) -> Iterator[Annotation]:
        with io.FileIO(f"{directory.root}/{file}") as stream:  # Faster than `Path.read_bytes`.
            text = stream.readall().decode(errors="replace").removeprefix("\ufeff")
        if not _OBJECT_LINE_PATTERN.match(text) and not directory.find_paired_image(file):
            return  # A README, a class list or a split list.
        config = configs.find(file)
        lines = text.replace(",", ".").splitlines()
        shapes = [_parse_shape(fields, config) for line in lines if (fields := line.split())]
        match = directory.find_paired_image(file) if config.splits else None
        facts = config.get_facts(match.file if match else "")
        yield Annotation(file, shapes, relative=True, classes=config.classes, facts=facts)

    label_files = directory.label_files(".txt")
    yield from directory.read_each(label_files, parse_file)
    if directory.source.background:
        labelled = {match.file for match in map(directory.find_paired_image, label_files) if match}
        for image in filter_by_pattern(directory.source.background, directory.images):
            if image not in labelled:
                facts = configs.find(image).get_facts(image)
                yield Annotation("", [], image=image, paired=False, facts=facts)


def _parse_shape(fields: list[str], config: YoloConfig) -> Shape:
    label = config.classes.get(fields[0]) or _parse_label(fields, config)
    if len(fields) in (5, 6) or config.has_keypoints:  # A sixth field is a confidence.
        x, y, width, height = map(float, fields[1:5])
        return Shape(label, x, y, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    if len(fields) >= 7 and len(fields) % 2:
        return create_polygon(label, list(map(float, fields[1:])))
    raise ValueError(f"{_describe_line(fields)} is neither a box nor a polygon")


def _parse_label(fields: list[str], config: YoloConfig) -> str:
    if not (class_index := float(fields[0])).is_integer():
        raise ValueError(f"{_describe_line(fields)} does not begin with a class number")
    return config.classes.get(key := str(int(class_index)), key)


def _describe_line(fields: list[str]) -> str:
    return f"the line '{' '.join(fields)[:_MAX_QUOTED_LENGTH]}'"
