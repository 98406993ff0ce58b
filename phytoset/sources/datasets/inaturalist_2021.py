"""iNaturalist 2021 and the earlier competitions: JSON like COCO's, with one category per image."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from phytoset.sources.annotations import Annotation, Facts, Rejection
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.formats.coco import parse_licenses
from phytoset.sources.ranks import build_lineage
from phytoset.tabular import read_json
from phytoset.vocabulary import RANKS


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield each image with its taxon, licence and rights holder."""

    def parse_file(file: str) -> Iterator[Annotation]:
        document = read_json(directory.root / file)
        if "images" not in document:
            return
        licenses = parse_licenses(document)
        taxa = {str(entry["id"]): _parse_taxon(entry) for entry in document.get("categories", ())}
        taxa_by_image = defaultdict(list)
        for entry in document.get("annotations", ()):
            taxa_by_image[str(entry["image_id"])].append(taxa[str(entry["category_id"])])
        for image in document["images"]:
            license = (licenses.get(str(image.get("license"))) or Facts()).license
            for taxon in taxa_by_image[str(image["id"])] or [Facts()]:
                facts = taxon._replace(license=license, credit=image.get("rights_holder"))
                yield Annotation(file, None, str(image["file_name"]), paired=False, facts=facts)

    return directory.read_each(directory.label_files(".json"), parse_file)


def _parse_taxon(category: dict[str, Any]) -> Facts:
    name = str(category["name"]).strip()
    return Facts(name, lineage=build_lineage(name, {rank: category.get(rank) for rank in RANKS}))
