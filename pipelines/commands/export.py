"""Exporting a release."""

from pathlib import Path
from typing import Annotated

import typer

from phytoset.progress import logger

from ..output import print_rows
from ..paths import DEFAULT_PROJECT_FILE, resolve_store_directory
from .options import ProjectOption, StoreOption


def export(
    format: Annotated[
        str, typer.Argument(help="tpc268, fsc147, coco, yolo, plantnet300k or huggingface.")
    ],
    output_directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new or empty directory.")
    ],
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
    release: Annotated[str | None, typer.Option(help="An earlier release's id or tag.")] = None,
    shareable: Annotated[
        bool, typer.Option("--shareable", help="Only images under a known open licence.")
    ] = False,
    keep_metadata: Annotated[
        bool, typer.Option("--keep-metadata", help="Keep GPS tags, and file and group names.")
    ] = False,
) -> None:
    """Write a release in another tool's format, and print its image count by licence."""
    from phytoset.exports import write
    from phytoset.exports.licenses import is_shareable

    store_directory = resolve_store_directory(project, store)
    result = write.export(
        format,
        output_directory,
        store_directory,
        release,
        shareable=shareable,
        keep_metadata=keep_metadata,
        project=project if project.exists() else None,
    )
    logger.info(
        "Exported %d samples of release %s to %s.",
        result.sample_count,
        result.release_id,
        result.output_directory,
    )
    for note in result.notes:
        logger.info("  %s", note)
    rows = [(name, count, is_shareable(name)) for name, count in result.licenses.items()]
    print_rows(["license", "images", "shareable"], rows)


COMMANDS = [export]
