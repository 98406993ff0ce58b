"""Image metadata from outside the label files: tables, split lists and directory names."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

from phytoset.errors import InputError
from phytoset.schema.licenses import resolve_license
from phytoset.sources.annotations import Annotation, Facts, Rejection
from phytoset.sources.datasets import plantclef
from phytoset.sources.directory import (
    ImageMatch,
    SourceDirectory,
    filter_by_pattern,
    filter_by_suffix,
)
from phytoset.sources.formats import table
from phytoset.sources.split_names import infer_image_split, infer_label_file_split
from phytoset.tabular import TABLE_SUFFIXES, read_text

_DEFAULT_FACTS = Annotation._field_defaults["facts"]


def build_metadata_enricher(
    directory: SourceDirectory, metadata: dict[str, Facts]
) -> Callable[[Annotation, ImageMatch | None], Annotation]:
    """Return a function that adds `metadata`, by image file, and the split to an annotation."""
    listed_splits = {match.file: split for _, match, split in read_split_lists(directory) if match}

    def add_metadata(annotation: Annotation, match: ImageMatch | None) -> Annotation:
        facts, file = annotation.facts, match.file if match else annotation.image or ""
        if file in metadata:
            facts = _merge_facts(facts, metadata[file])
        split = facts.split or listed_splits.get(file) or infer_image_split(file)
        if not (split or annotation.paired):
            split = infer_label_file_split(annotation.label_file)
        if split != facts.split:
            is_default = facts is _DEFAULT_FACTS
            facts = _get_split_facts(split) if is_default else facts._replace(split=split)
        return annotation if facts is annotation.facts else annotation._replace(facts=facts)

    return add_metadata


def read_split_lists(directory: SourceDirectory) -> Iterator[tuple[str, ImageMatch | None, str]]:
    """Yield the name, image and split of each line of lists such as `train.txt`."""
    for file in directory.match_file_names(r"(train|val|valid|test)\.txt"):
        if not directory.find_paired_image(file) and (split := infer_label_file_split(file)):
            directory.mark_used(file)
            lines = read_text(directory.root / file).splitlines()
            names = filter(None, (line.partition("\t")[0].strip() for line in lines))
            rows = [(name, directory.find_image_by_name(name, file), split) for name in names]
            if unmatched := [name for name, match, _ in rows if not match]:
                detail = f"Lines that match no image: {len(unmatched)}, such as {unmatched[0]}."
                directory.ignore(file, "unmatched-row", detail)
            yield from rows


def _merge_facts(facts: Facts, overrides: Facts) -> Facts:
    """Return `facts` with the values of `overrides`. Of two licences, the stricter applies."""
    values = {key: value for key, value in overrides._asdict().items() if value or value == 0}
    if facts.license and overrides.license:
        values["license"] = resolve_license(overrides.license, facts.license)
    return facts._replace(**values)


@lru_cache
def _get_split_facts(split: str) -> Facts:
    """Return one shared instance for each split, which saves memory in large sources."""
    return Facts(split=split)


def read_metadata(directory: SourceDirectory) -> tuple[dict[str, Facts], list[Rejection]]:
    """Return the facts in the source's `metadata` files by image file, and their rejections."""
    source = directory.source
    if source.metadata is None:
        return {}, []
    files = filter_by_pattern(source.metadata, directory.files)
    entries: list[Annotation | Rejection] = []
    for file in filter_by_suffix(files, *TABLE_SUFFIXES):
        entries += table.parse_table(directory, file, False)
    parse_xml = partial(plantclef.parse_xml_record, directory)
    entries += directory.read_each(filter_by_suffix(files, ".xml"), parse_xml)
    metadata: dict[str, Facts] = {}
    for entry in entries:
        if isinstance(entry, Annotation) and (match := directory.find_annotated_image(entry)):
            directory.mark_used(entry.label_file)
            # The main organ of a photo can differ from the organ that is counted in it.
            facts = entry.facts._replace(organ=None) if source.organ else entry.facts
            previous = metadata.get(match.file)
            metadata[match.file] = _merge_facts(previous, facts) if previous else facts
    if not metadata:
        raise InputError(f"{source.metadata} names none of its images. Check `metadata`.")
    return metadata, [entry for entry in entries if isinstance(entry, Rejection)]
