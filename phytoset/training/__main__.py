"""Train one model on a release, without Dagster or DuckDB. `torchrun` may start several ranks."""

import json
import logging
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any, cast

import pandas as pd
import typer

from phytoset.errors import InputError
from phytoset.files import hash_values, write_atomically, write_bytes
from phytoset.integrity import require_intact_images
from phytoset.progress import logger
from phytoset.release import Release
from phytoset.signals import handle_termination_signals
from phytoset.tasks import get_default_budget, get_task_spec
from phytoset.training.config import BACKBONE_VARIABLE, Budget, ModelConfig, ModelPaths
from phytoset.training.hardware import get_device, get_rank_and_world_size, join_process_group
from phytoset.training.weights import (
    CURVE_FILE_NAME,
    WEIGHTS_FILE_NAME,
    get_trained_model_directory,
)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command(help=__doc__)
def main(
    release: Annotated[Path, typer.Argument(help="A store's directory releases/<id>.")],
    model: Annotated[str, typer.Argument(help="The model's name in `models`.")],
    method: Annotated[str | None, typer.Option(help="By default the model's name.")] = None,
    budget: Annotated[Budget | None, typer.Option(help="By default paper on a GPU.")] = None,
    seed: int = 0,
    options: Annotated[str, typer.Option(help="The model's options, as a JSON object.")] = "{}",
    weights: Annotated[
        Path | None,
        typer.Option(envvar=BACKBONE_VARIABLE, resolve_path=True, help="A local copy of DINOv2."),
    ] = None,
    cache: Annotated[Path | None, typer.Option(help="By default the store's cache.")] = None,
    code: Annotated[
        Path | None, typer.Option(help="A directory with the module of a `module:Class` method.")
    ] = None,
) -> None:
    if code:
        sys.path.append(str(code))
    logger.addHandler(logging.StreamHandler())
    try:
        with handle_termination_signals(), join_process_group():
            logger.setLevel(logging.ERROR if get_rank_and_world_size()[0] else logging.INFO)
            budget = budget or get_default_budget()
            config = ModelConfig(
                model, method or model, budget.value, seed, _parse_options(options)
            )
            run_training(Release(release.resolve()), config, ModelPaths(cache, weights))
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def run_training(release: Release, config: ModelConfig, paths: ModelPaths) -> None:
    """Train `config` on `release`, resuming from any checkpoint. Rank 0 saves the results."""
    if not (release.directory / "manifest.json").is_file():
        raise InputError(f"{release.directory} is not a release. Name a store's releases/<id>.")
    task = get_task_spec(release.task)
    try:
        spec = task.get_model_spec(config.method)
        spec.check_option_names(config.method, config.options)
    except ValueError as error:
        raise InputError(str(error)) from None
    spec.check_method(config.method)
    backbone_id = spec.hash_pretrained_weights(config, paths)
    output_directory = get_trained_model_directory(release, config.name)
    checkpoint_directory = output_directory / f"checkpoints-{hash_values(config, backbone_id)}"
    cache_directory = paths.cache_directory or release.store_paths.cache_directory
    paths = ModelPaths(cache_directory, paths.backbone_path, checkpoint_directory)
    rank, world_size = get_rank_and_world_size()
    hardware = f"{world_size} × {get_device().type}"
    logger.info("Training %s at the budget %s, on %s.", config.name, config.budget, hardware)
    require_intact_images(release, rehash_all=True)
    results = task.train_model(release, config, backbone_id, paths=paths)
    if rank == 0:
        with write_atomically(output_directory / CURVE_FILE_NAME) as temporary_path:
            cast(pd.DataFrame, results["training"]).to_parquet(temporary_path)
        write_bytes(output_directory / WEIGHTS_FILE_NAME, cast(bytes, results[WEIGHTS_FILE_NAME]))
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
        print(output_directory / WEIGHTS_FILE_NAME)


def _parse_options(text: str) -> dict[str, Any]:
    try:
        return {**json.loads(text)}
    except (TypeError, ValueError):
        raise InputError(f"--options must be a JSON object, not {text}.") from None


if __name__ == "__main__":
    app(prog_name="python -m phytoset.training")
