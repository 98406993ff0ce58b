"""Predicting the species of new images."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from phytoset.classification import LINEAR_HEAD_METHOD
from phytoset.classification.run import Classifier, hash_pretrained_weights
from phytoset.errors import InputError
from phytoset.execution.image_inputs import expand_image_paths, require_readable
from phytoset.execution.promotion import get_current_weights
from phytoset.project import Project
from phytoset.store import Store
from phytoset.training.config import ModelPaths, TaskType
from phytoset.training.weights import require_backbone


def identify(
    paths: Iterable[Path],
    trained: Path,
    coverage: int = 95,
    k: int | None = None,
    dinov2: Path | None = None,
) -> pd.DataFrame:
    """Return `image, species, probability`: a non-empty set for each image, in descending order.

    Args:
        paths: Image files, or directories of them.
        trained: A classifier's weights file.
        coverage: The sets contained the true species for at least this percentage of val.
        k: Return average-k sets instead, which had k species on average on val.
        dinov2: A local copy of the pretrained DINOv2.
    """
    if coverage not in range(1, 100) or (k is not None and k < 1):
        raise InputError(f"`coverage` must be 1 to 99, and `k` positive, not {coverage} and {k}.")
    files, classifier = list(map(Path, expand_image_paths(paths))), Classifier.load(trained)
    require_readable(files)
    card, config, model_paths = classifier.card, classifier.config, ModelPaths(backbone_path=dinov2)
    if config.method == LINEAR_HEAD_METHOD:  # Fine-tuned weights include their backbone.
        require_backbone(trained, card, hash_pretrained_weights(config, model_paths))
    if k and k > len(card["thresholds"]):
        raise InputError(f"{trained} has no threshold for k = {k}, as val was empty. Omit --k.")
    # The cap keeps an easy val split from raising the threshold above a close second species.
    miss_percentage = 100 - coverage
    coverage_threshold = min([miss_percentage / 100, *card["percentiles"][miss_percentage:]])
    threshold = card["thresholds"][k - 1] if k else coverage_threshold
    batches, rows = classifier.predict_probabilities(files, model_paths), []
    for file, probabilities in zip(files, chain.from_iterable(batches), strict=True):
        set_size = max(1, np.sum(probabilities >= threshold))
        indices = np.argsort(-probabilities, kind="stable")[:set_size]
        rows += [(str(file), card["classes"][index], probabilities[index]) for index in indices]
    return pd.DataFrame(rows, columns=["image", "species", "probability"])


def identify_with_project(
    project: Project,
    store: Store,
    paths: Iterable[Path],
    model: str | None,
    coverage: int,
    k: int | None,
) -> pd.DataFrame:
    """As `identify`, with the current weights of `model`, by default the project's first."""
    if project.settings.task != TaskType.CLASSIFICATION:
        raise InputError(f"{project.file} is for counting. Name one with `task: classification`.")
    name = model or project.settings.models[0]
    project.require_model(name)
    weights_path = get_current_weights(store, name).path
    return identify(paths, weights_path, coverage, k, project.backbone_path)
