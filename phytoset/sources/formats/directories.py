"""Images without label files: in any layout, or in one directory per species."""

import re
from collections.abc import Iterator
from functools import cache

from phytoset.sources.annotations import Annotation, Facts
from phytoset.sources.directory import LAYOUT_DIRECTORY_PATTERN, SourceDirectory
from phytoset.sources.split_names import parse_split_name
from phytoset.vocabulary import ORGANS, RANKS, normalise_organ

_BINOMIAL_PATTERN = re.compile(r"[^\W\d]{3,} ([x×] ?)?[^\W\d]{3}")
# As in iNaturalist 2021: train_mini/00001_Kingdom_Phylum_Class_Order_Family_Genus_epithet.
_LINEAGE_DIRECTORY_PATTERN = re.compile(
    r"(?:(?P<split>[a-z]+)(?:_mini)?/)?\d+_(?P<lineage>(?:[A-Z][a-z]+_){6}[a-z-]+)$"
)


def read_images(directory: SourceDirectory) -> Iterator[Annotation]:
    """Yield an annotation without shapes or facts for each image."""
    return (Annotation("", None, image=file, paired=False) for file in directory.images)


def read_species(directory: SourceDirectory) -> Iterator[Annotation]:
    """Yield each image with the taxon and organ that its directories name."""
    for file in directory.images:
        facts = parse_directory_facts(file.rpartition("/")[0])
        yield Annotation("", None, image=file, paired=False, facts=facts)


@cache
def parse_directory_facts(directory: str) -> Facts:
    """Return the taxon and organ that the relative path `directory` names.

    The taxon is the deepest component that is a binomial, or else the deepest one that names no
    split, organ or file type.
    """
    if match := _LINEAGE_DIRECTORY_PATTERN.search(directory):
        *ranks, epithet = match["lineage"].split("_")
        name, split = f"{ranks[-1]} {epithet}", parse_split_name(match["split"] or "")
        return Facts(name, split=split, lineage=dict(zip(RANKS, [*ranks, name], strict=True)))
    components = [name.replace("_", " ").strip() for name in directory.split("/") if name]
    organs = [name for name in components if normalise_organ(name) in ORGANS]
    names = [
        n
        for n in components
        if not (n in organs or parse_split_name(n) or LAYOUT_DIRECTORY_PATTERN.fullmatch(n.lower()))
    ]
    names = [name for name in names if _BINOMIAL_PATTERN.match(name)] or names
    return Facts(
        names[-1] if names else None, organ=normalise_organ(organs[-1]) if organs else None
    )
