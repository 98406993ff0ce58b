"""Commands that read the store."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from phytoset.errors import InputError
from phytoset.progress import logger

from ..output import print_rows
from ..paths import DEFAULT_PROJECT_FILE, open_store, resolve_project_file
from .options import ProjectOption, ReleaseOption, StoreOption


def sql(
    query: Annotated[str, typer.Argument(help="One SELECT. `SHOW TABLES` lists the views.")],
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
    release: ReleaseOption = None,
) -> None:
    """Run a read-only query on the catalogue."""
    from phytoset.store import catalogue

    print_rows(*catalogue.query_catalogue(open_store(project, store), query, release))


def why(
    file: Annotated[
        str, typer.Argument(help="The path of an image or a copy, source/file, or an id.")
    ],
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
    release: ReleaseOption = None,
) -> None:
    """Show an image's history: its labels, copies, split or rejection, releases and models."""
    from phytoset.lineage import images

    print_rows(*images.why(open_store(project, store), file, release))


def trace(
    identifier: Annotated[
        str | None, typer.Argument(help="A source, a licence or an image.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="List the files behind this model's score.")
    ] = None,
    split: Annotated[Literal["val", "test"], typer.Option(help="The split of the score.")] = "test",
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
    release: ReleaseOption = None,
) -> None:
    """List the releases, models and exports that contain a source, a licence or an image."""
    from phytoset.lineage import trace

    if identifier and not model:
        print_rows(*trace.trace(open_store(project, store), identifier))
    elif model and not identifier:
        print_rows(*trace.trace_score_sources(open_store(project, store), model, split, release))
    else:
        raise InputError("Pass either a source, a licence or an image, or --model.")


def diff(
    before: Annotated[str, typer.Argument(help="The id or tag of the older release.")],
    after: Annotated[str, typer.Argument(help="The id or tag of the newer release.")] = "current",
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
) -> None:
    """List the samples that differ between two releases, with the cause."""
    from phytoset.lineage import diff

    print_rows(*diff.diff(open_store(project, store), before, after))


def releases(project: ProjectOption = DEFAULT_PROJECT_FILE, store: StoreOption = None) -> None:
    """List the releases, newest first."""
    from phytoset.store.catalogue import load_sql, query_catalogue

    print_rows(*query_catalogue(open_store(project, store), load_sql("lineage/releases")))


def status(project: ProjectOption = DEFAULT_PROJECT_FILE, store: StoreOption = None) -> None:
    """Show the current release and models, the last run, and whether the inputs changed."""
    from phytoset.operations import status

    print_rows(
        ["topic", "detail"],
        status.status(open_store(project, store), resolve_project_file(project)),
    )


def verify(
    release: Annotated[
        str, typer.Argument(help="A release's id or tag, or else an export's directory.")
    ] = "current",
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
) -> None:
    """Re-hash a release or an export, and list missing or changed files. Exit with 1 if any."""
    from phytoset.operations import verify

    try:
        opened_store = open_store(project, store)
        release_id = opened_store.find_release(release)
    except InputError:
        if not Path(release).is_dir():
            raise
        _verify_export(Path(release))
        return
    issues = verify.verify(opened_store, release_id)
    print_rows(["file", "problem", "detail"], issues)
    if issues:
        logger.warning(
            "Restore these files from a backup, or delete them and run `phytoset build`."
        )
        raise typer.Exit(1)
    logger.info("Release %s is intact.", release_id)


def _verify_export(directory: Path) -> None:
    from phytoset.exports.checksums import verify_export

    issues = verify_export(directory)
    print_rows(["file", "problem", "detail"], issues)
    if issues:
        logger.warning("Copy or export %s again.", directory)
        raise typer.Exit(1)
    logger.info("The export in %s is intact.", directory)


COMMANDS = [sql, why, trace, diff, releases, status, verify]
