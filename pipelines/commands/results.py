"""Commands that use trained models and their scores."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from phytoset.errors import InputError
from phytoset.progress import logger
from phytoset.store import Store

from ..output import print_frame
from ..paths import DEFAULT_PROJECT_FILE, open_store, resolve_project_file
from .options import ProjectOption, ReleaseOption, StoreOption


def identify(
    images: Annotated[list[Path], typer.Argument(help="Image files, or directories of them.")],
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
    model: Annotated[str | None, typer.Option(help="By default the first in `models`.")] = None,
    coverage: Annotated[
        int, typer.Option(min=50, max=99, help="The percentage of sets that should be correct.")
    ] = 95,
    k: Annotated[
        int | None, typer.Option(min=1, max=10, help="Return sets of k species on average instead.")
    ] = None,
) -> None:
    """Predict a set of likely species for each image, with the project's classifier."""
    from phytoset.operations.identify import identify_with_project
    from phytoset.project import load_project

    loaded_project = load_project(resolve_project_file(project))
    opened_store = open_store(project, store)
    print_frame(identify_with_project(loaded_project, opened_store, images, model, coverage, k))


def score(
    predictions: Annotated[
        Path | None, typer.Argument(help="Columns: image, count; or image, species[, probability].")
    ] = None,
    name: Annotated[str | None, typer.Option(help="By default the file's name.")] = None,
    remove: Annotated[
        str | None, typer.Option(help="Delete the submission with this name.")
    ] = None,
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
) -> None:
    """Score another program's predictions, and add them to the current release's benchmark."""
    from phytoset.operations import results
    from phytoset.project import load_project

    if bool(predictions) == bool(remove):
        raise InputError("Name either a file of predictions, or else what to --remove.")
    name = (name or predictions.stem) if predictions else str(remove)
    loaded_project = load_project(resolve_project_file(project))
    print_frame(results.score(loaded_project, open_store(project, store), predictions, name))


def transfer(
    other: Annotated[str, typer.Argument(help="A release's id or tag.")] = "current",
    other_store: Annotated[
        Path | None, typer.Option(help="The store that holds it, if not this one.")
    ] = None,
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
    release: ReleaseOption = None,
) -> None:
    """Test the counters of two releases on each other's test splits."""
    from phytoset.operations import results, transfer
    from phytoset.project import load_project

    loaded_project = load_project(resolve_project_file(project))
    first_store = open_store(project, store)
    second_store = Store.open(other_store) if other_store else first_store
    releases = first_store.get_release(release), second_store.get_release(other)
    print_frame(transfer.transfer(first_store, *releases, loaded_project.backbone_path))
    with first_store.lock():
        results.refresh_report(loaded_project, first_store, first_store.get_release())
    logger.info("The scores are in the view `transfers`.")


def tables(
    format: Annotated[Literal["markdown", "latex"], typer.Argument()] = "markdown",
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
    release: ReleaseOption = None,
) -> None:
    """Print the report's tables of results, for a README or a paper."""
    from phytoset.exports.results import results

    print(results(open_store(project, store), format, release))


COMMANDS = [identify, score, transfer, tables]
