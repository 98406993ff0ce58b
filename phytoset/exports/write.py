"""Writing a release into a directory, atomically."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from phytoset.errors import InputError, suggest_choice
from phytoset.exports.boxes import write_coco, write_yolo
from phytoset.exports.card import count_images_by_license, describe_dataset, write_card
from phytoset.exports.checksums import write_checksums
from phytoset.exports.citation import load_citation
from phytoset.exports.contents import require_images, select_contents
from phytoset.exports.context import ExportContext
from phytoset.exports.croissant import write_croissant
from phytoset.exports.huggingface import write_huggingface
from phytoset.exports.plantnet300k import write_plantnet300k
from phytoset.exports.point_datasets import write_fsc147, write_tpc268
from phytoset.exports.tables import write_tables
from phytoset.store import Store
from phytoset.store.ledgers import record_export
from phytoset.store.temporary import register_export_parent, remove_abandoned_exports, stage_output


class ExportFormat(NamedTuple):
    """A format's writer, whether it needs a counting release, and its card's loading example."""

    write: Callable[[ExportContext], None]
    needs_objects: bool
    usage: str


EXPORT_FORMATS = {
    "tpc268": ExportFormat(
        write_tpc268, True, "`splits/` lists the images in `TPC-268/`; `annotations/` labels them."
    ),
    "fsc147": ExportFormat(write_fsc147, True, "Give this directory to a loader of FSC-147."),
    "coco": ExportFormat(
        write_coco, True, '`COCO("annotations/instances_train.json")` labels `images/train/`.'
    ),
    "yolo": ExportFormat(write_yolo, True, "Give `data.yaml` to the trainer."),
    "plantnet300k": ExportFormat(write_plantnet300k, False, '`ImageFolder("images/train")`'),
    "huggingface": ExportFormat(
        write_huggingface, False, "`datasets.load_dataset(this_directory)`"
    ),
}


class ExportResult(NamedTuple):
    """The summary of an export.

    Attributes:
        licenses: The number of images under each licence.
        left_out: The number of excluded samples, by reason.
        notes: The changes and limits that the dataset card lists.
    """

    output_directory: Path
    release_id: str
    sample_count: int
    licenses: dict[str, int]
    left_out: dict[str, int]
    notes: list[str]


def export(
    format: str,
    output_directory: Path | str,
    store: Store | Path | str = ".phytoset",
    release: str | None = None,
    *,
    shareable: bool = False,
    keep_metadata: bool = False,
    project: Path | str | None = None,
) -> ExportResult:
    """Write a release into a new or empty directory.

    Args:
        format: A key of `EXPORT_FORMATS`, in any letter case.
        release: A tag or an id; by default the current release.
        shareable: Include only images under a known open licence.
        keep_metadata: Keep what can reveal a location: image tags, and file and group names.
        project: The project file, for its `citation`; by default the one beside the store.
    """
    name = "".join(filter(str.isalnum, format.lower().replace("@", "a")))
    if name not in EXPORT_FORMATS:
        raise InputError(
            f"'{format}' is not an export format. {suggest_choice(format, EXPORT_FORMATS)}"
        )
    store = store if isinstance(store, Store) else Store.open(store)
    output_directory, export_format = Path(output_directory).resolve(), EXPORT_FORMATS[name]
    contents = select_contents(store.get_release(release), shareable)
    release_id, image_ids = contents.release.id, contents.samples["image_id"]
    if export_format.needs_objects and not contents.is_counting:
        raise InputError(
            f"{name} holds points or boxes, and release {release_id} is for classification. "
            "Export it as plantnet300k or huggingface."
        )
    require_images(contents.release, image_ids)
    project_path = Path(project or store.root.parent)
    if project and not project_path.exists():
        raise InputError(f"There is no project file at {project}. Correct the path.")
    project_file = project_path / "phytoset.yaml" if project_path.is_dir() else project_path
    citation = load_citation(project_file, store, contents.release)
    try:
        remove_abandoned_exports(store)
        _check_output_directory(output_directory, store)
        register_export_parent(store, output_directory.parent)
        with stage_output(output_directory) as temporary_directory:
            temporary_directory.mkdir()
            context = ExportContext(temporary_directory, store, contents, keep_metadata)
            export_format.write(context)
            context.notes[:0] = _describe_changes(context)
            write_tables(context)
            summary = describe_dataset(context)
            write_croissant(context, summary, citation)
            write_card(context, name, export_format.usage, citation)
            context.write_lines("CITATION.cff", [citation.format_cff(summary, context.listed_taxa)])
            write_checksums(temporary_directory, context.image_hashes)
            # Before the rename, so that `trace` lists every export even after a SIGKILL.
            record_export(store, release_id, name, output_directory, image_ids.unique())
    except OSError as error:
        raise InputError(
            f"The export to {output_directory} failed: {error.strerror or error}. "
            "Name a new directory on a writable disk with enough free space."
        ) from None
    return ExportResult(
        output_directory,
        release_id,
        len(image_ids),
        count_images_by_license(context),
        contents.left_out,
        context.notes,
    )


def _check_output_directory(output_directory: Path, store: Store) -> None:
    if output_directory.exists() and (
        not output_directory.is_dir() or any(output_directory.iterdir())
    ):
        raise InputError(
            f"{output_directory} exists and is not an empty directory. Name a new one."
        )
    if output_directory == Path.cwd():
        raise InputError(f"{output_directory} is the working directory. Name a new one.")
    if output_directory.is_relative_to(store.root):
        raise InputError(f"{output_directory} lies inside the store. Name one outside it.")


def _describe_changes(context: ExportContext) -> list[str]:
    notes = [
        f"Samples left out as {reason}: {n:,}." for reason, n in context.contents.left_out.items()
    ]
    notes.append(
        "Metadata was kept: images and tables may say where and when a photo was taken."
        if context.keep_metadata
        else "GPS and other metadata, and the names of files and groups, were removed."
    )
    if context.reencoded_image_ids:
        notes.append(
            "Images that were stored rotated or in a less common format: "
            f"{len(context.reencoded_image_ids):,}. "
            "They are PNG files of the upright 8-bit RGB pixels that phytoset decodes."
        )
    return notes
