"""TPC-268: `<Genus_species>/<organ>/` directories, split lists, and a taxonomy with its own ids."""

from collections.abc import Iterator

from phytoset.sources.annotations import Annotation, Facts, Rejection
from phytoset.sources.datasets.point_annotations import attach_points
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.split_names import infer_label_file_split
from phytoset.tabular import read_text
from phytoset.vocabulary import RANKS, SPLITS, normalise_organ


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield each image with its taxon, organ, split, points and exemplars."""
    lineages = _read_lineages(directory)
    split_files = directory.match_file_names(r"tpc268_(train|val|test)\.txt")
    directory.mark_used(*split_files)
    category_files = [] if split_files else directory.match_file_names(r"tpc268_split\.json")
    category_splits = {
        category: split
        for index in map(directory.read_index, category_files)
        for split in SPLITS
        for category in index.get(split, [])
    }

    def build_annotation(file: str, image: str, split: str | None) -> Annotation:
        *_, species, organ, _ = ["", "", *image.split("/")]
        name = species.replace("_", " ")
        ranks = lineages.get(name) or {"genus": name.partition(" ")[0], "species": name}
        split = split or category_splits.get(f"{species}_{organ}")
        facts = Facts(
            name or None, organ=normalise_organ(organ) or None, split=split, lineage=ranks
        )
        return Annotation(file, None, image=image, paired=False, facts=facts)

    annotations = [
        build_annotation(file, line.strip().replace("\\", "/"), infer_label_file_split(file))
        for file in split_files
        for line in read_text(directory.root / file).splitlines()
        if line.strip()
    ]
    listed_files = {
        image.file for entry in annotations if (image := directory.find_annotated_image(entry))
    }
    unlisted = [
        build_annotation("", file, None) for file in directory.images if file not in listed_files
    ]
    return attach_points(directory, [*annotations, *unlisted], r"tpc268_annotations\.json")


def _read_lineages(directory: SourceDirectory) -> dict[str, dict[str, str]]:
    """Return the lineages by species name, as the directories and vectors differ in order."""
    ids = directory.match_file_names(r"tpc268_taxonomy_ids\.json")
    vectors = directory.match_file_names(r"tpc268_taxonomy_vectors\.json")
    if not (ids and vectors):
        return {}
    names = {
        (rank.lower(), taxon_id): name
        for rank, taxa in directory.read_index(ids[0]).items()
        for name, taxon_id in taxa.items()
    }
    return {
        name: {
            **{
                rank: names.get((rank, taxon_id), "")
                for rank, taxon_id in zip(RANKS, vector, strict=False)
            },
            "taxon_vector": vector,
        }
        for name, vector in directory.read_index(vectors[0]).items()
    }
