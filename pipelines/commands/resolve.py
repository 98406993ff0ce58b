"""Resolving names without a project."""

from pathlib import Path
from typing import Annotated

import typer

from phytoset.progress import logger

from ..output import print_frame


def resolve(
    names: Annotated[Path, typer.Argument(help="A table with a column `name`.")],
    backbone: Annotated[
        list[str],
        typer.Option(
            help="A checklist, a Darwin Core archive or table, or `wfo` to download World Flora "
            "Online. Repeat the option to try several backbones in order."
        ),
    ],
) -> None:
    """Resolve plant names to accepted taxa, and print one row for each input row."""
    from phytoset.taxonomy.backbones import open_backbones
    from phytoset.taxonomy.resolve import find_merged_names, read_names, resolve_names
    from phytoset.taxonomy.settings import Taxonomy

    taxa = resolve_names(read_names(names), open_backbones(Taxonomy(backbones=backbone)))
    print_frame(taxa)
    logger.info(
        ", ".join(f"{count:,} {status}" for status, count in taxa["status"].value_counts().items())
    )
    if len(merged := find_merged_names(taxa)):
        logger.info("%d names merge into %d taxa.", len(merged), merged["accepted_name"].nunique())


COMMANDS = [resolve]
