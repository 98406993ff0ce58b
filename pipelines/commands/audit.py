"""The command that checks a dataset without a project."""

from pathlib import Path
from typing import Annotated

import typer

from phytoset.errors import InputError
from phytoset.progress import logger

from ..output import print_frame


def audit(
    path: Annotated[Path, typer.Argument(exists=True, help="A dataset or image directory.")],
    content: Annotated[
        bool, typer.Option("--content", help="Also detect photos that show no plant.")
    ] = False,
    files: Annotated[
        bool, typer.Option("--files", help="Print a row for each file, not a summary.")
    ] = False,
    page: Annotated[Path | None, typer.Option(help="The path of the HTML report.")] = None,
) -> None:
    """Find leaks, duplicates and unusable images in any dataset. Exit with 1 if there are any."""
    from phytoset.audit import findings
    from phytoset.files import get_user_cache_directory, hash_values
    from phytoset.report.audit import render_audit
    from phytoset.sources.summary import log_groups
    from phytoset.store.ownership import is_generated_page
    from phytoset.store.temporary import write_output

    if page and page.exists(follow_symlinks=False) and not is_generated_page(page):
        raise InputError(f"--page: {page} exists and phytoset did not write it. Name a new file.")
    result = findings.audit(path, content)
    default_name = f"{hash_values(str(path.resolve()))}.html"
    page = page or get_user_cache_directory() / "audits" / default_name
    write_output(
        page, render_audit(result.findings, result.file_findings, result.directory, result.files)
    )
    print_frame(result.file_findings.drop(columns="other") if files else result.findings)
    log_groups("Ignored", result.ignored_inputs, "rule")
    logger.info("Report with thumbnails: %s", page)
    raise typer.Exit(1 if len(result.findings) else 0)


COMMANDS = [audit]
