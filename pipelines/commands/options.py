"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from ..paths import PROJECT_VARIABLE, STORE_VARIABLE

ProjectOption = Annotated[
    Path, typer.Option("--project", "-p", envvar=PROJECT_VARIABLE, help="The project file.")
]
StoreOption = Annotated[
    Path | None,
    typer.Option(envvar=STORE_VARIABLE, help="The store. Default: .phytoset beside the project."),
]
ReleaseOption = Annotated[
    str | None, typer.Option(help="Release id, id prefix or tag. Default: the current release.")
]
