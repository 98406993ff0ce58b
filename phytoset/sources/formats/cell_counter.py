"""The marker files of ImageJ's Cell Counter: one XML file per image, with typed points."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from phytoset.sources.annotations import Annotation, Rejection, parse_coordinate, point
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.formats.xml_files import parse_xml

_FILE_PREFIX_PATTERN = re.compile(r"^CellCounter_", re.IGNORECASE)


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield the points of each marker file. A marker type is a class."""

    def parse_file(file: str) -> Iterator[Annotation | Rejection]:
        root = parse_xml((directory.root / file).read_bytes())
        if root.tag != "CellCounter_Marker_File":
            return
        # The file's own name comes first, as the name inside it is stale after a rename.
        image = _FILE_PREFIX_PATTERN.sub("", PurePosixPath(file).stem)
        if not directory.find_image_by_name(image, file):
            image = root.findtext("Image_Properties/Image_Filename", "").strip() or image
        if len({element.text for element in root.iter("MarkerZ")}) > 1:
            error = ValueError("its markers are on several slices; annotate one image per slice")
            yield directory.reject_invalid_entry(image, file, error)
            return
        classes, points = {}, []
        for marker_type in root.iter("Marker_Type"):
            type_id = marker_type.findtext("Type", "").strip()
            label = classes[type_id] = marker_type.findtext("Name", "").strip() or type_id
            for marker in marker_type.iterfind("Marker"):
                fields = {field.tag: field.text for field in marker}
                x, y = parse_coordinate(fields["MarkerX"]), parse_coordinate(fields["MarkerY"])
                points.append(point(label, x, y))
        yield Annotation(file, points, image=image, paired=False, classes=classes)

    return directory.read_each(directory.label_files(".xml"), parse_file)
