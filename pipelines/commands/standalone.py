"""The commands `vote` and `split`, which need no project."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from phytoset.errors import InputError
from phytoset.progress import logger

from ..output import print_frame


def vote(
    votes: Annotated[
        Path,
        typer.Argument(
            help="A table with the columns observation, user and label, "
            "or a Pl@ntNet-CrowdSWE directory."
        ),
    ],
    method: Annotated[
        Literal["auto", "plantnet", "majority", "two-thirds", "wawa", "reliability"],
        typer.Option(help="The aggregation method. `auto` selects one from the data and logs it."),
    ] = "auto",
    model_votes: Annotated[
        Literal["confident", "fixed", "invalidating", "user", "ignored"],
        typer.Option(help="How votes that the `model` column flags are weighted."),
    ] = "confident",
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=HEADER", help="Map a header, as in `label=Species`. Repeatable."
        ),
    ] = None,
) -> None:
    """Aggregate votes into one label for each observation, with its validity."""
    from phytoset.labels import methods
    from phytoset.tabular import DuplicateColumnError, MissingColumnError
    from phytoset.votes import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, read_votes

    column_names = REQUIRED_COLUMNS + OPTIONAL_COLUMNS
    headers = dict(mapping.partition("=")[::2] for mapping in column or [])
    if not all(name in column_names and header for name, header in headers.items()):
        raise InputError(f"--column takes NAME=HEADER, where NAME is {', '.join(column_names)}.")
    try:
        vote_table = read_votes(votes, headers)
    except (MissingColumnError, DuplicateColumnError) as error:
        raise InputError(f"{error} To choose a header, use --column NAME=HEADER.") from None
    result = methods.vote(vote_table, method, model_votes)
    logger.info("Method: %s (%s).", result.method, result.reason)
    print_frame(result.labels)


def split(
    units: Annotated[
        Path,
        typer.Argument(
            help="A table with the columns species, organ, images, points and optionally scale."
        ),
    ],
    by: Annotated[
        Literal["genus-organ", "species-organ", "species", "genus", "family"],
        typer.Option(help="The split unit. `family` needs a column of that name."),
    ] = "genus-organ",
    ratios: Annotated[
        tuple[float, float, float], typer.Option(help="Target fractions of train, val and test.")
    ] = (0.7, 0.1, 0.2),
    folds: Annotated[
        int | None, typer.Option(min=2, max=100, help="Number of cross-validation folds.")
    ] = None,
) -> None:
    """Assign the rows of a table to train, val and test by TPC-268's MILP."""
    from pydantic import ValidationError

    from phytoset.splits.settings import SplitRatios, SplitSettings
    from phytoset.splits.table import UNIT_COLUMNS, read_units, split_units
    from phytoset.tabular import normalise_header, read_original_table

    try:
        split_ratios = SplitRatios(train=ratios[0], val=ratios[1], test=ratios[2])
    except ValidationError as error:
        raise InputError(f"--ratios: {error.errors()[0]['msg']}") from None
    table, solution = split_units(
        read_units(units, by), SplitSettings(unit=by, ratios=split_ratios, folds=folds)
    )
    optimality = "proven optimal" if solution.optimal else f"the bound is {solution.bound:g}"
    logger.info("Objective %g, %s.", solution.objective, optimality)
    for constraint in solution.unmet:
        logger.warning("Coverage: %s.", constraint.shortfall)
    original = read_original_table(units, ["species", "organ"]).loc[table.index]
    names = {header: normalise_header(header) for header in original.columns}
    original = original.rename(
        columns={h: name for h, name in names.items() if name in UNIT_COLUMNS}
    )
    print_frame(original.assign(**table.filter(["split", "fold"])))


COMMANDS = [vote, split]
