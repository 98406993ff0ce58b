"""The command that counts the objects in new images."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from phytoset.errors import InputError
from phytoset.progress import logger

from ..output import print_frame
from ..paths import DEFAULT_PROJECT_FILE, PROJECT_VARIABLE, open_store, resolve_project_file
from .options import StoreOption

if TYPE_CHECKING:
    import pandas as pd

OptionalPath = Path | None
OptionalString = str | None
BOX_METAVAR = "x0,y0,x1,y1"
ImagesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[IMAGE]...", help="Image files or directories.")
]
BoxesOption = Annotated[
    list[str] | None,
    Option(
        metavar=BOX_METAVAR, help="An exemplar on the first image, in pixels. Give up to three."
    ),
]
NegativeBoxesOption = Annotated[
    list[str] | None,
    Option(metavar=BOX_METAVAR, help="A similar object on that image that must not be counted."),
]
OptionalProjectOption = Annotated[
    OptionalPath, Option("--project", "-p", help="Use this project's model and exemplars.")
]


def count(
    images: ImagesArgument = None,
    box: BoxesOption = None,
    not_box: NegativeBoxesOption = None,
    on: Annotated[OptionalPath, Option(help="The boxes' image, if not the first.")] = None,
    exemplars: Annotated[OptionalPath, Option(help="A table of image, boxes, not_boxes.")] = None,
    intervals: Annotated[
        bool, Option("--intervals", help="Add count_low, count_high (90 %) and needs_review.")
    ] = False,
    project: OptionalProjectOption = None,
    store: StoreOption = None,
    model: Annotated[OptionalString, Option(help="Which of the project's models to use.")] = None,
    taxon: Annotated[OptionalString, Option(help="The taxon of the project's category.")] = None,
    organ: Annotated[OptionalString, Option(help="Its organ, which labels the points.")] = None,
    scale: Annotated[OptionalString, Option(help="Its observation scale.")] = None,
    points: Annotated[OptionalPath, Option(help="Write the points to this CSV file.")] = None,
    coco: Annotated[OptionalPath, Option(help="Write the points as COCO JSON.")] = None,
    cvat: Annotated[OptionalPath, Option(help="Write the points as CVAT XML.")] = None,
    label_studio: Annotated[OptionalPath, Option(help="Write Label Studio tasks.")] = None,
    overlays: Annotated[OptionalPath, Option(help="Write overlays to this directory.")] = None,
) -> None:
    """Count the objects that look like the exemplars."""
    from phytoset.counting.inputs import CountInterval
    from phytoset.counting.lending import Category
    from phytoset.operations.count import count
    from phytoset.operations.counters import project_model
    from phytoset.store.temporary import write_output

    output_paths = [points, coco, cvat, label_studio]
    _check_output_paths(list(filter(None, output_paths)), overlays)
    default_project = Path(os.environ.get(PROJECT_VARIABLE) or DEFAULT_PROJECT_FILE)
    if project is None and (model or (not (box or exemplars) and default_project.exists())):
        project = default_project
    counting_model = None
    if project:
        from phytoset.project import load_project

        loaded_project = load_project(resolve_project_file(project))
        counting_model = project_model(loaded_project, open_store(project, store), model)
    counts = count(
        images or [],
        box or [],
        not_boxes=not_box or [],
        on=on,
        exemplars=exemplars,
        model=counting_model,
        category=Category(taxon, organ, scale),
    )
    print_frame(counts[["image", "count", *(CountInterval._fields if intervals else ())]])
    _report_uncertainty(counts, intervals)
    if overlays or any(output_paths):
        from phytoset.exports import counted

        encoders = (
            counted.encode_points_csv,
            counted.coco,
            counted.encode_cvat,
            counted.encode_label_studio,
        )
        for path, encode in zip(output_paths, encoders, strict=True):
            if path:
                write_output(path, encode(counts))
        if overlays:
            counted.write_overlays(counts, overlays)


def _check_output_paths(paths: list[Path], overlay_directory: Path | None) -> None:
    resolved_paths = [path.resolve() for path in paths]
    for path in paths:
        if resolved_paths.count(path.resolve()) > 1:
            raise InputError(f"{path} is given for two outputs. Name a different file for each.")
        if path.exists(follow_symlinks=False):
            raise InputError(f"{path} exists, and may hold corrections. Name a new file.")
    if overlay_directory and overlay_directory.is_file():
        raise InputError(f"{overlay_directory} is a file. Name a directory with --overlays.")


def _report_uncertainty(counts: pd.DataFrame, prints_intervals: bool) -> None:
    if not prints_intervals:
        flagged = counts.loc[counts["needs_review"].fillna(False)]
        for image, low, high in flagged[["image", "count_low", "count_high"]].to_numpy():
            logger.warning("%s needs review: its 90 %% interval is %d to %d.", image, low, high)
    elif counts["needs_review"].isna().any():
        logger.warning("These weights give no intervals, so those columns are empty.")


COMMANDS = [count]
