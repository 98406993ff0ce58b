"""TPC-268 and FSC-147, which share an annotation file of points and exemplar boxes."""

from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd

from phytoset.exports.contents import iter_samples_with_objects
from phytoset.exports.context import ExportContext
from phytoset.exports.text import deduplicate_names, slugify_name
from phytoset.release import Release
from phytoset.store.catalogue import query_catalogue
from phytoset.vocabulary import RANKS, SPLITS


def write_tpc268(context: ExportContext) -> None:
    """Write `TPC-268/<taxon>/<organ>`, `annotations/` and `splits/`."""
    samples = context.samples
    stems = samples["record_id"].map(_get_tpc268_stems(context.contents.release))
    taxa, organs = (stems.str.split("/").str[index] for index in (1, 2))
    categories = taxa + "_" + organs
    context.write_images(stems)
    _write_point_annotations(context, "annotations/tpc268_annotations.json")

    relative_paths = samples["path"].str.removeprefix("TPC-268/")
    for split in SPLITS:
        context.write_lines(f"splits/tpc268_{split}.txt", relative_paths[samples["split"] == split])
    by_split = {split: sorted(set(categories[samples["split"] == split])) for split in SPLITS}
    context.write_json("splits/tpc268_split.json", by_split)

    sql = "SELECT rank, taxon, taxon_id FROM taxon_ids ORDER BY taxon_id"
    _, rows = query_catalogue(context.store, sql, context.contents.release.id)
    ids = {
        rank.title(): {taxon: n for row_rank, taxon, n in rows if row_rank == rank}
        for rank in RANKS
    }
    context.write_json("annotations/tpc268_taxonomy_ids.json", ids)
    first_rows = taxa.drop_duplicates().sort_values()
    vectors = zip(first_rows, samples["taxon_vector"][first_rows.index], strict=True)
    context.write_json(
        "annotations/tpc268_taxonomy_vectors.json",
        {name.replace("_", " "): vector.tolist() for name, vector in vectors},
    )


def write_fsc147(context: ExportContext) -> None:
    """Write `images_384_VarV2` and FSC-147's annotation, split and class files."""
    samples = context.samples
    context.write_images(samples["record_id"].map(_get_fsc147_stems(context.contents.release)))
    _write_point_annotations(context, "annotation_FSC147_384.json")
    names = samples["file_name"]
    by_split = {split: names[samples["split"] == split].tolist() for split in SPLITS}
    context.write_json("Train_Test_Val_FSC_147.json", by_split)
    labels = zip(names, samples["label"], strict=True)
    context.write_lines(
        "ImageClasses_FSC147.txt", (f"{n}\t{context.classes[k]}" for n, k in labels)
    )
    context.notes.append(
        "Images keep their size, despite the directory's name, and there are no density maps."
    )


def index_exported_names(release: Release, formats: Collection[str]) -> dict[str, str]:
    """Return the record id of each image's file name, without its suffix, in these `formats`."""
    stem_functions = {"tpc268": _get_tpc268_stems, "fsc147": _get_fsc147_stems}
    return {
        stem.rpartition("/")[2]: str(record_id)
        for format in stem_functions.keys() & set(formats)
        for record_id, stem in stem_functions[format](release).items()
    }


# Images are numbered over the whole release, so that a name is the same in all its exports.
def _get_tpc268_stems(release: Release) -> pd.Series:
    samples = release.samples.set_index("record_id")
    taxa, organs = _to_directory_names(samples["taxon"]), _to_directory_names(samples["organ"])
    categories = taxa + "_" + organs
    indices = categories.groupby(categories.map(str.casefold)).cumcount() + 1
    return "TPC-268/" + taxa + "/" + organs + "/" + categories + "_" + indices.astype(str)


def _get_fsc147_stems(release: Release) -> pd.Series:
    stems = [f"images_384_VarV2/{index + 1}" for index in range(len(release.samples))]
    return pd.Series(stems, release.samples["record_id"])


def _to_directory_names(names: pd.Series) -> pd.Series:
    unique_names = sorted(names.unique())
    slugs = deduplicate_names(map(slugify_name, unique_names), "_")
    return names.map(dict(zip(unique_names, slugs, strict=True)))


def _write_point_annotations(context: ExportContext, name: str) -> None:
    samples = context.samples
    files = dict(zip(samples["image_id"].tolist(), samples["file_name"], strict=True))

    def iter_entries() -> Iterator[tuple[str, dict[str, Any]]]:
        for sample, objects in iter_samples_with_objects(context.contents.release, samples):
            entry = {
                "H": sample["height"],
                "W": sample["width"],
                "points": objects[:, :2].tolist(),
                "box_examples_coordinates": [],
            }
            for image_id, box, is_borrowed in context.contents.get_exemplars(sample["record_id"]):
                if is_borrowed:
                    example = {"image": files[image_id], "box": _to_corners(*box)}
                    entry.setdefault("borrowed_examples", []).append(example)
                else:
                    entry["box_examples_coordinates"].append(_to_corners(*box))
            yield sample["file_name"], entry

    context.write_index(name, iter_entries())
    borrowed = context.contents.exemplars.groupby("record_id")["borrowed"]
    if borrowing_count := borrowed.any().sum():
        context.notes.append(
            f"Samples that borrow exemplars from another image: {borrowing_count:,}. This format "
            "cannot express that, so `box_examples_coordinates` holds only an image's own boxes, "
            f"and is empty for {borrowed.all().sum():,}. Borrowed ones are under the added key "
            "`borrowed_examples`, which other loaders ignore, so their scores on these samples "
            "are not comparable with phytoset's."
        )


def _to_corners(x0: float, y0: float, x1: float, y1: float) -> list[list[float]]:
    return [[x0, y0], [x0, y1], [x1, y1], [x1, y0]]
