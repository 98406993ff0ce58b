"""The `phytoset` command."""

import sys
from typing import Annotated

import typer

from phytoset.errors import CheckFailedError, InputError
from phytoset.signals import handle_termination_signals

from .commands import (
    audit,
    build,
    catalogue,
    count,
    export,
    maintenance,
    project,
    resolve,
    results,
    standalone,
    train,
)
from .output import configure_streams

app = typer.Typer(
    help="Turns plant-image collections into a leak-free, versioned dataset and a benchmark.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMAND_MODULES = (
    project,
    audit,
    build,
    catalogue,
    count,
    export,
    resolve,
    results,
    standalone,
    train,
    maintenance,
)

for module in COMMAND_MODULES:
    for command in module.COMMANDS:
        app.command(short_help=command.__doc__.splitlines()[0])(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib import metadata

        print("phytoset", metadata.version("phytoset"))
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command. It exits with 2 on invalid input, and 1 on a failed check or I/O error."""
    configure_streams()
    try:
        with handle_termination_signals():
            app()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except (CheckFailedError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
