"""Training and prediction for a project's models, in a build or on another node."""

import json
import shutil
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import pandas as pd

from phytoset.errors import InputError
from phytoset.evaluation.benchmark import get_task_metrics
from phytoset.execution.promotion import promote_weights, register_weights
from phytoset.files import hash_file, hash_values
from phytoset.integrity import require_intact_images
from phytoset.progress import logger
from phytoset.project import Project
from phytoset.release import Release
from phytoset.store import Store
from phytoset.store.code_versions import get_code_version
from phytoset.store.objects import StoredObject
from phytoset.store.stages import Outputs, StageResults, publish_results, run_stage
from phytoset.tasks import get_default_budget, get_task_spec
from phytoset.training.config import Budget, ModelConfig, ModelPaths
from phytoset.training.weights import (
    CURVE_FILE_NAME,
    WEIGHTS_FILE_NAME,
    get_trained_model_directory,
    load_weights,
    require_backbone,
    serialise_weights,
)


def get_model_code_version(project: Project, name: str) -> str:
    """Return the code version of the model `name`. It covers no other model's code."""
    return _get_method_code_version(project.settings.task, project.get_model_config(name).method)


def check_models(project: Project) -> None:
    """Raise `InputError` at a method that does not exist. This may import PyTorch."""
    for name in project.settings.models:
        method = project.get_model_config(name).method
        try:
            project.settings.get_model_spec(name).check_method(method)
        except InputError as error:
            key = project.settings.get_model_key(name)
            raise InputError(f"{project.file}: {key}: {error}") from None


def train_project_model(project: Project, store: Store, release: Release, name: str) -> Outputs:
    """Train the model `name` on `release`, or import weights trained outside a build."""
    config = project.get_model_config(name, get_default_budget())
    spec = get_task_spec(release.task).get_model_spec(config.method)
    spec.check_method(config.method)
    imported = import_external_weights(project, store, release, name)
    config, outputs = imported or (config, _train_model(project, store, release, config))
    variant = spec.describe_variant(config)
    register_weights(store, name, variant, release, outputs[WEIGHTS_FILE_NAME])
    return outputs


def evaluate_project_model(
    project: Project, store: Store, release: Release, name: str, model: Outputs
) -> Outputs:
    """Predict val and test with the weights in `model`, and promote them if they are no worse."""
    table, paths = get_task_metrics(release).prediction_table, _get_model_paths(project, store)

    def read_predictions(weights: StoredObject) -> pd.DataFrame:
        return predict_release(store, release, weights, paths)[table].read()

    outputs = predict_release(store, release, model[WEIGHTS_FILE_NAME], paths)
    decision = promote_weights(store, name, model[WEIGHTS_FILE_NAME], release, read_predictions)
    logger.info("%s is %s", name, decision)
    return outputs


def predict_release(
    store: Store, release: Release, weights: StoredObject, paths: ModelPaths
) -> Outputs:
    """Return the predictions of `weights` for the val and test splits, cached in `store`."""
    task, (_, card) = get_task_spec(release.task), load_weights(weights.path)
    config = ModelConfig(**card["setup"])
    try:
        spec = task.get_model_spec(config.method)
    except ValueError as error:
        raise InputError(f"{weights.path}: {error}") from None
    # Checked here, because a cache hit skips the stage.
    require_backbone(weights.path, card, spec.hash_pretrained_weights(config, paths))
    require_intact_images(release)

    @wraps(task.predict)  # The stage's code version is that of the wrapped function.
    def predict(**_: Any) -> StageResults:
        return task.predict(release, weights.path, paths=paths)

    code_version = _get_method_code_version(release.task, config.method)
    inputs = {"release": release, "weights": weights, "code_version": code_version}
    return run_stage(store, predict, inputs=inputs)


def build_training_arguments(project: Project, release: Release, name: str) -> list[str]:
    """Return the arguments of `python -m phytoset.training` for the project's model `name`."""
    config = project.get_model_config(name, Budget.PAPER)
    has_fixed_budget = project.get_model_config(name, Budget.CPU) == config
    options = {
        "method": config.method if config.method != name else None,
        "budget": config.budget if has_fixed_budget else None,
        "seed": config.seed,
        "options": config.options and json.dumps(config.options),
        "weights": project.backbone_path,
        "code": project.file.parent if ":" in config.method else None,
    }
    arguments = [f"--{option}={value}" for option, value in options.items() if value]
    return [str(release.directory), name, *arguments]


def import_external_weights(
    project: Project, store: Store, release: Release, name: str
) -> tuple[ModelConfig, Outputs] | None:
    """Publish the weights trained for `release` outside a build, if their configuration matches."""
    directory = get_trained_model_directory(release, name)
    weights_path, curve_path = directory / WEIGHTS_FILE_NAME, directory / CURVE_FILE_NAME
    if not weights_path.exists():
        return None
    _, card = load_weights(weights_path)
    config = ModelConfig(**card["setup"])
    if card["release"] != release.id or config != project.get_model_config(name, config.budget):
        logger.warning("%s has other settings than the project's, and is not used.", weights_path)
        return None
    try:
        curve = pd.read_parquet(curve_path)
    except OSError, ValueError:
        raise InputError(f"{curve_path} is missing or damaged. Copy it again.") from None
    logger.info("%s: using the weights in %s", name, directory)
    results: StageResults = {WEIGHTS_FILE_NAME: weights_path.read_bytes(), "training": curve}
    return config, publish_results(store, results)


def _get_method_code_version(task_type: str, method: str) -> str:
    task = get_task_spec(task_type)
    spec = task.get_model_spec(method)
    loaders = spec.load_backend, *spec.other_loaders
    return get_code_version(task.train_model, *loaders) + spec.hash_external_code()


def _train_model(project: Project, store: Store, release: Release, config: ModelConfig) -> Outputs:
    """An interrupted run resumes from its checkpoints."""
    task, paths = get_task_spec(release.task), _get_model_paths(project, store)
    backbone_id = task.get_model_spec(config.method).hash_pretrained_weights(config, paths)
    # Files are keyed by content, so that moving the project does not retrain.
    file_hashes = {key: _hash_tree(p) for key, p in project.get_model_paths(config.name).items()}
    hashed_config = config._replace(options=config.options | file_hashes)
    code_version = get_model_code_version(project, config.name)
    cache_key = hash_values(release.id, hashed_config, backbone_id, code_version)
    checkpoint_directory = store.cache_directory / "checkpoints" / cache_key

    @wraps(task.train_model)
    def train(**_: Any) -> StageResults:
        require_intact_images(release, rehash_all=True)
        training_paths = paths._replace(checkpoint_directory=checkpoint_directory)
        return task.train_model(release, config, backbone_id, paths=training_paths)

    outputs = run_stage(store, train, inputs={"key": cache_key})
    shutil.rmtree(checkpoint_directory, ignore_errors=True)
    if not file_hashes:
        return outputs
    # A cached card holds the paths that those files had before the project was moved.
    weights, card = load_weights(outputs[WEIGHTS_FILE_NAME].path)
    content = serialise_weights(weights, card | {"setup": config._asdict()})
    rewritten = publish_results(store, {WEIGHTS_FILE_NAME: content})
    return replace(outputs, objects=outputs.objects | rewritten.objects)


def _hash_tree(root: Path) -> str:
    paths = [root, *sorted(root.rglob("*"))]
    return hash_values([hash_file(path) for path in paths if path.is_file()])


def _get_model_paths(project: Project, store: Store) -> ModelPaths:
    return ModelPaths(store.cache_directory, project.backbone_path)
