"""PlantCLEF: one table from 2022 on, and one XML file per image before. It has no points."""

from collections.abc import Iterator

from phytoset.sources.annotations import Annotation, Facts, Rejection, parse_coordinate
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.formats import table
from phytoset.sources.formats.xml_files import parse_xml
from phytoset.sources.ranks import build_lineage
from phytoset.sources.split_names import parse_split_name
from phytoset.vocabulary import normalise_organ


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield an annotation for each table row and each XML file."""
    yield from table.read_annotations(directory)
    yield from directory.read_each(
        directory.label_files(".xml"), lambda file: parse_xml_record(directory, file)
    )


def parse_xml_record(directory: SourceDirectory, file: str) -> Iterator[Annotation]:
    """Yield the facts in one image's XML file, or nothing if its root is not `Image`."""
    root = parse_xml((directory.root / file).read_bytes())
    if root.tag != "Image":
        return
    fields = {element.tag.lower(): (element.text or "").strip() or None for element in root}
    # Until 2013, `ClassId` is the species' name, and `IndividualPlantId` ties a plant's photos.
    class_id, plant_id = fields.get("classid") or "", fields.get("individualplantid")
    name = fields.get("species") or (class_id if class_id[:1].isalpha() else None)
    stars = parse_coordinate(fields.get("vote") or 0)
    facts = Facts(
        name=name,
        organ=normalise_organ(fields.get("content") or "") or None,
        credit=fields.get("author"),
        group=f"plant-{plant_id}" if plant_id else fields.get("observationid"),
        split=parse_split_name(fields.get("learntag") or ""),
        rating=stars / table.MAX_STARS if 0 < stars <= table.MAX_STARS else None,
        lineage=build_lineage(name or "", {rank: fields.get(rank) for rank in ("family", "genus")}),
    )
    yield Annotation(file, None, image=fields.get("filename"), facts=facts)
