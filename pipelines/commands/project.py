"""Commands that create a project and add its sources."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from phytoset.errors import InputError
from phytoset.progress import logger
from phytoset.store import Store

from ..output import print_frame
from ..paths import DEFAULT_PROJECT_FILE, resolve_project_file, resolve_store_directory
from .options import ProjectOption, StoreOption

if TYPE_CHECKING:
    from phytoset.schema import Tables

MAX_PREVIEW_ATTEMPTS = 5
RGB_BAND_COUNT = 3

OptionalString = str | None
OptionalStrings = list[str] | None


def init(
    directory: Annotated[Path | None, typer.Argument(help="The project's directory.")] = None,
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    task: Literal["counting", "classification"] = "counting",
    backbone: Annotated[
        OptionalStrings, typer.Option(help="A taxonomic checklist, a Darwin Core archive, or wfo.")
    ] = None,
) -> None:
    """Create a project file."""
    from phytoset.operations.project_file import create_project_file

    file = directory / DEFAULT_PROJECT_FILE if directory else resolve_project_file(project)
    create_project_file(file, task, backbone or [])
    logger.info("Wrote %s. Add a source with `phytoset add PATH`.", file)


def add(
    path: Annotated[str, typer.Argument(help="A directory, an archive, a label file or a URL.")],
    name: Annotated[
        OptionalString, typer.Option(help="The source's name; by default that of its directory.")
    ] = None,
    taxon: Annotated[OptionalString, typer.Option(help="A scientific name of any rank.")] = None,
    organ: Annotated[
        OptionalString, typer.Option(help="The organ that is counted, such as leaf or fruit.")
    ] = None,
    scale: Annotated[
        OptionalString, typer.Option(help="microscopy, close-range or remote-sensing.")
    ] = None,
    classes: Annotated[
        OptionalStrings, typer.Option(help="The classes to count, separated by commas.")
    ] = None,
    format: Annotated[OptionalString, typer.Option(help="Overrides the detected format.")] = None,
    images: Annotated[
        OptionalString, typer.Option(help="The image directory, or a path pattern with {id}.")
    ] = None,
    labels: Annotated[
        OptionalString, typer.Option(help="A label file or path pattern, relative to PATH.")
    ] = None,
    column: Annotated[
        OptionalStrings, typer.Option(help="A table column's role and header, as in taxon=Species.")
    ] = None,
    metadata: Annotated[
        OptionalString, typer.Option(help="A table of taxa and licences, relative to PATH.")
    ] = None,
    license: Annotated[OptionalString, typer.Option(help="An SPDX id, or other text.")] = None,
    credit: Annotated[OptionalString, typer.Option(help="The attribution text.")] = None,
    sha256: Annotated[OptionalString, typer.Option(help="The checksum of the URL's file.")] = None,
    fetch: Annotated[bool, typer.Option("--fetch", help="Download the listed images.")] = False,
    only: Annotated[
        OptionalStrings, typer.Option(help="The images to include, as in taxa=Poaceae,Vitis.")
    ] = None,
    min_area: Annotated[
        int | None, typer.Option(help="Drop mask regions with fewer pixels than this.")
    ] = None,
    bands: Annotated[
        OptionalString, typer.Option(help="The bands to use as red, green and blue, as in 3,2,1.")
    ] = None,
    background: Annotated[
        OptionalString, typer.Option(help="YOLO images with no label file that show no object.")
    ] = None,
    unmarked: Annotated[
        Literal["empty", "not-annotated"] | None,
        typer.Option(help="The meaning of an image whose labels have no shapes."),
    ] = None,
    unlabelled: Annotated[
        bool,
        typer.Option("--unlabelled", help="Predict counts on every build, and never release it."),
    ] = False,
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
) -> None:
    """Detect a source's format, summarise its content, and add it to the project file."""
    from phytoset.operations.add_source import PendingSource
    from phytoset.operations.taxon_check import check_taxon

    options: dict[str, Any] = {
        "format": format or ("images" if unlabelled else None),
        "unlabelled": unlabelled,
        "sha256": sha256,
        "images": images,
        "labels": labels,
        "metadata": metadata,
        "columns": _parse_assignments(column),
        "fetch": fetch,
        "only": {key: _split_lists([value]) for key, value in _parse_assignments(only).items()},
        "min_area": min_area,
        "bands": _parse_bands(bands),
        "background": background,
        "unmarked": unmarked,
        "classes": _split_lists(classes),
        "taxon": taxon,
        "organ": organ,
        "scale": scale,
        "license": license,
        "credit": credit,
    }
    overrides = {key: value for key, value in options.items() if value}
    pending = PendingSource.from_location(resolve_project_file(project), path, name, overrides)
    project_store = Store.open(resolve_store_directory(project, store), create=True)
    if taxon and not unlabelled:
        check_taxon(taxon, pending.taxonomy, pending.project_file.parent, project_store)
    tables = pending.read_tables(project_store.cache_directory)
    _print_summary(pending.source.format, tables)
    if not bands:
        _log_band_count(tables, pending.root)
    _write_preview(tables, pending.root, project_store.preview_directory / f"{pending.name}.jpg")
    try:
        pending.add_to_project(tables)
    except InputError as error:
        raise InputError(f"Nothing was added. {error}") from None
    logger.info("Added '%s' to %s.", pending.name, pending.project_file)


def _parse_assignments(values: OptionalStrings) -> dict[str, str]:
    if invalid := [value for value in values or [] if "=" not in value]:
        raise InputError(f"'{invalid[0]}' lacks an equals sign. Write it as KEY=VALUE.")
    return dict(value.partition("=")[::2] for value in values or [])


def _split_lists(values: OptionalStrings) -> list[str]:
    return [item.strip() for value in values or [] for item in value.split(",")]


def _parse_bands(text: OptionalString) -> list[int]:
    try:
        return list(map(int, text.split(","))) if text else []
    except ValueError:
        raise InputError(f"--bands '{text}' is not a list of numbers such as 3,2,1.") from None


def _print_summary(format_name: str, tables: Tables) -> None:
    from phytoset.sources.summary import log_groups

    records, instances = tables["records"], tables["instances"]
    counts = records["count"].dropna()
    summary = f"{format_name}: {records['file'].nunique():,} images"
    if taxon_count := records["name"].nunique():
        summary += f" of {taxon_count:,} {'taxon' if taxon_count == 1 else 'taxa'}"
    if len(counts):
        summary += f", {counts.sum():,} objects ({counts.min()} to {counts.max()} per image)"
    logger.info("%s.", summary)
    log_groups("Rejected", tables["rejections"], "reason")
    log_groups("Ignored", tables["ignored_inputs"], "rule")
    log_groups("Repaired", tables["repairs"], "repair")
    if len(counts):
        files = instances["file"].groupby(instances["object_class"].fillna("").rename("class"))
        print_frame(files.agg(images="nunique", objects="size").reset_index())
    elif taxon_count:
        print_frame(records["name"].value_counts().rename("images").reset_index())


def _log_band_count(tables: Tables, root: Path) -> None:
    """Suggest --bands if the first TIFF has more bands than RGB."""
    from phytoset import images

    files = tables["records"]["file"]
    for file in files[files.str.lower().str.endswith((".tif", ".tiff"))].head(1):
        if (band_count := images.count_bands(root / file)) > RGB_BAND_COUNT:
            message = "%s has %d bands, of which three are used. Select them with --bands."
            logger.info(message, file, band_count)


def _write_preview(tables: Tables, root: Path, output_path: Path) -> None:
    """Draw the labels on an image with the median count, which makes a misread visible."""
    from phytoset import images
    from phytoset.report.overlays import render_overlay
    from phytoset.store.ownership import PREVIEW_SIDE, is_generated_preview, replace_generated_file

    records, instances = tables["records"], tables["instances"]
    files = records[records["count"].fillna(1) > 0].sort_values("count", kind="stable")["file"]
    for file in files[len(files) // 2 :][:MAX_PREVIEW_ATTEMPTS]:
        objects = instances[instances["file"] == file]
        boxes = objects.loc[~objects["derived"], ["x0", "y0", "x1", "y1"]].to_numpy().tolist()
        points = objects[["x", "y"]].to_numpy().tolist()
        try:
            preview = render_overlay(root / file, boxes, points, [], PREVIEW_SIDE)
        except images.DECODE_ERRORS:
            continue
        replace_generated_file(output_path, preview, is_generated_preview)
        logger.info("A preview of %s is in %s.", file, os.path.relpath(output_path))
        return


COMMANDS = [init, add]
