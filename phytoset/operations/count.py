"""Counting the objects in any images."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from phytoset.counting.boxes import clip_box, parse_boxes
from phytoset.counting.inputs import CountingInput, CountInterval, Exemplar, format_category
from phytoset.counting.lending import Category, compute_median_exemplar_side, get_scale_warning
from phytoset.errors import InputError
from phytoset.execution.counting_model import CountingModel
from phytoset.execution.image_inputs import (
    PathArgument,
    describe_error,
    expand_image_paths,
    require_readable,
    resolve_parent_directory,
)
from phytoset.images import DECODE_ERRORS, read_header
from phytoset.progress import logger
from phytoset.sources.headers import COLUMN_HEADERS
from phytoset.tabular import read_columns, require_values

BoxArguments = Iterable[Sequence[float] | str]

_HEADERS = {
    "image": ["image", *COLUMN_HEADERS["image"].split()],
    "boxes": ["boxes", "exemplars", "bboxes"],
    "not_boxes": ["not_boxes", "not_box", "negative_boxes", "negatives"],
}
_INTERVAL_TYPES = {"count_low": "Int64", "count_high": "Int64", "needs_review": "boolean"}


def count(
    images: PathArgument | Iterable[PathArgument] = (),
    boxes: BoxArguments = (),
    *,
    not_boxes: BoxArguments = (),
    on: PathArgument | None = None,
    exemplars: PathArgument | None = None,
    model: CountingModel | None = None,
    category: Category | None = None,
) -> pd.DataFrame:
    """Count the objects that resemble the exemplars, and return a row per image, in order.

    The exemplars come from `boxes`, from `exemplars`, or else from the release of `model`.

    Args:
        images: Files, or directories to search recursively.
        boxes: Exemplars for all images, each `x0, y0, x1, y1` in pixels of the image `on`.
        not_boxes: Objects on that image that resemble the exemplars but must not be counted.
        on: The image that the boxes lie on; by default, the first.
        exemplars: A table with the columns `image`, `boxes` and optionally `not_boxes`. Its rows
            are counted unless `images` are named.
        model: From `project_model`; by default, the pretrained phytocount.
        category: Selects the project's category, and with it the reference exemplars.

    Returns:
        The columns `image` as it was named, `count`, `points` as `[x, y]`, `path`, `width`,
        `height`, the exemplar `boxes` that lie on the image, their median `side` in pixels and a
        `label`. `count_low` and `count_high` are a 90 % interval, and `needs_review` flags an
        unreliable count; all three are missing for a model that gives no interval.
    """
    model, boxes, not_boxes = model or CountingModel(), list(boxes), list(not_boxes)
    names = list(expand_image_paths([images] if isinstance(images, PathArgument) else images))
    if boxes and exemplars:
        raise InputError("Give either --box or --exemplars.")
    if on and not boxes:
        raise InputError("--on names the image that the boxes lie on. Give --box too.")
    if not_boxes and not boxes:
        raise InputError("--not-box needs --box. With --exemplars, use the column not_boxes.")
    if not (names or exemplars or on):
        raise InputError("Name the images to count, or give --exemplars.")
    if exemplars:
        annotated = list(_read_exemplar_table(Path(exemplars)))
    else:
        name = str(on or names[0])
        annotated = [_create_input(name, Path(name), boxes, not_boxes)] if boxes else []
    has_negatives = any(sample.negative_exemplars for sample in annotated)
    if has_negatives and not model.supports_negative_exemplars:
        raise InputError(
            f"The current weights of {model.name} cannot use negative exemplars. Leave those out, "
            "or count with the pretrained phytocount by leaving out -p."
        )
    inputs = list(_match_annotated_inputs(names, annotated)) or annotated
    inputs, label = _attach_missing_exemplars(inputs, annotated, model, category or Category())
    paths = (path for sample in inputs for path in (sample.image_path, sample.exemplars[0][0]))
    require_readable(list(dict.fromkeys(paths)))
    rows = (
        {
            "image": sample.record_id,
            "count": round(value, 2),
            "points": points,
            "path": sample.image_path,
            "width": sample.width,
            "height": sample.height,
            "boxes": [box for path, box in sample.exemplars if path == sample.image_path],
            "side": compute_median_exemplar_side(sample),
            "label": label,
            **(interval._asdict() if interval else dict.fromkeys(CountInterval._fields)),
        }
        for sample, (value, points, interval) in zip(
            inputs, model.predict_counts(inputs), strict=True
        )
    )
    return pd.DataFrame(rows).astype(_INTERVAL_TYPES)


def _create_input(
    name: str, path: Path, boxes: BoxArguments = (), not_boxes: BoxArguments = ()
) -> CountingInput:
    try:
        width, height, _ = read_header(path)
    except DECODE_ERRORS as error:
        reason = describe_error(error)
        raise InputError(f"{path} cannot be read: {reason}. Check the path.") from None
    path = resolve_parent_directory(path)

    def parse_exemplars(arguments: BoxArguments) -> Iterator[Exemplar]:
        for argument in arguments:
            if not (parsed := parse_boxes(argument) if isinstance(argument, str) else [argument]):
                raise InputError(f"A box on {name} is empty. Write it as x0,y0,x1,y1.")
            yield from (Exemplar(path, clip_box(box, width, height, name)) for box in parsed)

    positives, negatives = list(parse_exemplars(boxes)), tuple(parse_exemplars(not_boxes))
    if negatives and not positives:
        raise InputError(f"{name} has not_boxes but no boxes. Add a box around an object to count.")
    if set(positives) & set(negatives):
        raise InputError(f"A box on {name} is both an exemplar and a negative one. Remove one.")
    return CountingInput(
        name, path, width, height, positives, include_one_shot=False, negative_exemplars=negatives
    )


def _read_exemplar_table(table_path: Path) -> Iterator[CountingInput]:
    table = read_columns(table_path, _HEADERS, ["image", "boxes"], identifiers=["image"])
    require_values(table_path, table, ["image"])
    for row, name, *cells in (
        table.reindex(columns=list(_HEADERS)).astype(object).fillna("").itertuples()
    ):
        # macOS and other systems normalise accented file names differently.
        spellings = name, normalize("NFC", name), normalize("NFD", name)
        paths = [
            table_path.parent / Path(text.replace("\\", "/")).expanduser() for text in spellings
        ]
        path = next(filter(os.path.exists, paths), paths[0])
        try:
            yield _create_input(name, path, *([cell] if cell else [] for cell in cells))
        except InputError as error:
            raise InputError(f"{table_path}, row {row}: {error}") from None


def _match_annotated_inputs(
    names: list[str], annotated: list[CountingInput]
) -> Iterator[CountingInput]:
    """Yield each named image once per entry of `annotated`, or without exemplars if it has none."""
    inputs_by_path = defaultdict(list)
    for sample in annotated:
        inputs_by_path[sample.image_path].append(sample)
    for name in names:
        unannotated = _create_input(name, Path(name))
        matches = inputs_by_path.get(unannotated.image_path, [unannotated])
        yield from (replace(sample, record_id=name) for sample in matches)


def _attach_missing_exemplars(
    inputs: list[CountingInput],
    annotated: list[CountingInput],
    model: CountingModel,
    category: Category,
) -> tuple[list[CountingInput], str]:
    """Return `inputs`, all with exemplars, and the label of the counted objects."""
    references = [sample for sample in annotated if sample.exemplars]
    incomplete = [sample for sample in inputs if not sample.exemplars]
    label = category.organ or "object"
    if (category.taxon or category.scale) and references:
        if model.release is None:
            raise InputError("--taxon and --scale name a category of a project. Give -p too.")
        name = format_category(*model.build_exemplar_index(category).category)
        inputs = [replace(sample, category=name) for sample in inputs]
        incomplete = [replace(sample, category=name) for sample in incomplete]
    if not incomplete:
        return inputs, label
    if len(references) == 1:
        [reference] = references
        logger.info("The boxes on %s are the exemplars for all images.", reference.record_id)
        positives, negatives = reference.exemplars, reference.negative_exemplars
        completed = [
            replace(sample, exemplars=positives, negative_exemplars=negatives)
            for sample in incomplete
        ]
    elif references:
        raise InputError(
            f"{incomplete[0].record_id} has no boxes, and several images could supply them. "
            "Give it a row with boxes, or keep the boxes of one image only."
        )
    elif model.release:
        index = model.build_exemplar_index(category)
        logger.info("Counting %s with %s.", " / ".join(map(str, index.category)), model.name)
        completed, label = list(map(index.attach_exemplars, incomplete)), str(index.category.organ)
    else:
        raise InputError(
            "Give exemplars with --box x0,y0,x1,y1 or --exemplars, or name a project with -p."
        )
    warnings = {get_scale_warning(sample): sample.record_id for sample in completed}
    for warning, name in warnings.items():
        if warning:
            logger.warning("%s: %s", name, warning)
    remaining = iter(completed)
    return [sample if sample.exemplars else next(remaining) for sample in inputs], label
