"""Training one model on several GPUs, or on another node."""

import shlex
import subprocess
import sys
from typing import Annotated

import typer

from phytoset.progress import logger
from phytoset.store import Store

from ..paths import DEFAULT_PROJECT_FILE, resolve_project_file, resolve_store_directory
from .options import ProjectOption, StoreOption

LOOPBACK_RENDEZVOUS_OPTIONS = [
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]


def train(
    model: Annotated[str, typer.Argument(help="The model's name in `models`.")],
    gpus: Annotated[
        int, typer.Option(min=1, help="The number of processes, one for each GPU.")
    ] = 1,
    elsewhere: Annotated[
        bool, typer.Option("--elsewhere", help="Only print the command, for another node.")
    ] = False,
    project: ProjectOption = DEFAULT_PROJECT_FILE,
    store: StoreOption = None,
) -> None:
    """Build the release, and train one model under torchrun. The next build uses its weights."""
    from phytoset.execution.model_training import build_training_arguments
    from phytoset.project import load_project

    from ..instance import materialise

    loaded_project = load_project(resolve_project_file(project))
    loaded_project.require_model(model)
    opened_store = Store.open(resolve_store_directory(project, store), create=True)
    release = materialise(loaded_project, opened_store, "release")
    arguments = [f"--nproc-per-node={gpus}", *LOOPBACK_RENDEZVOUS_OPTIONS]
    arguments += [
        "-m",
        "phytoset.training",
        *build_training_arguments(loaded_project, release, model),
    ]
    if elsewhere:
        print(shlex.join(["torchrun", *arguments]))
        return
    with subprocess.Popen([sys.executable, "-m", "torch.distributed.run", *arguments]) as process:
        try:
            process.wait()
        finally:
            process.terminate()  # SIGKILL would orphan torchrun's workers.
            exit_code = process.wait()
    if exit_code:
        raise typer.Exit(exit_code)
    logger.info("`phytoset build` now scores these weights.")


COMMANDS = [train]
