"""Commands that run the graph."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from phytoset.progress import logger
from phytoset.store import Store

from ..paths import DEFAULT_PROJECT_FILE, resolve_project_file, resolve_store_directory
from .options import ProjectOption, StoreOption


def demo(
    directory: Annotated[Path, typer.Argument(help="A new or empty directory.")] = Path("demo"),
    store: StoreOption = None,
    task: Annotated[Literal["counting", "classification"], typer.Option()] = "counting",
) -> None:
    """Make an example project from generated images, and build all of it."""
    from phytoset.demo.project import write_demo
    from phytoset.pretrained import DINOV2
    from phytoset.project import load_project

    project = write_demo(directory, task)
    if task == "counting":
        DINOV2.resolve_weights_file(load_project(project).backbone_path)
    build(project, store)
    logger.info("The images are generated. See the graph with: phytoset ui -p %s", project)


def build(
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
    until: Annotated[
        Literal["release", "report"],
        typer.Option(help="`release` builds the dataset; `report` also trains and benchmarks."),
    ] = "report",
    fresh_split: Annotated[
        bool,
        typer.Option(
            "--fresh-split",
            help="Discard the splits of earlier releases and solve again. "
            "Existing models may then have been trained on the new test images.",
        ),
    ] = False,
    locked: Annotated[
        bool,
        typer.Option(
            "--locked",
            help="Build the release that phytoset.lock records, or fail and name what differs.",
        ),
    ] = False,
) -> None:
    """Materialise the graph through Dagster, and print the release id."""
    from phytoset.project import load_project

    from ..instance import materialise

    loaded_project = replace(load_project(resolve_project_file(project)), is_locked=locked)
    if fresh_split:
        splits = loaded_project.settings.splits.model_copy(update={"keep_earlier": False})
        loaded_project = replace(
            loaded_project, settings=loaded_project.settings.model_copy(update={"splits": splits})
        )
    project_store = Store.open(resolve_store_directory(project, store), create=True)
    release = materialise(loaded_project, project_store, until)
    print(release.id)


def ui(
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3000,
) -> None:
    """Serve Dagster's UI and daemon on loopback, sharing the history of `build`."""
    from phytoset.project import load_project

    from ..server import serve_ui

    loaded_project = load_project(resolve_project_file(project))
    serve_ui(loaded_project, Store.open(resolve_store_directory(project, store), create=True), port)


COMMANDS = [demo, build, ui]
