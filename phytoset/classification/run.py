"""Training any classifier on a release, and predicting its val and test splits.

Loading a project imports this module, so it imports PyTorch and SciPy only when it needs them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phytoset.classification.backend import ClassifierBackend
from phytoset.classification.photos import Logits, get_split_samples, load_split_photos
from phytoset.classification.registry import (
    FINETUNING_SPEC,
    get_classifier_spec,
    load_published_classifier,
)
from phytoset.errors import InputError
from phytoset.release import Release
from phytoset.schema import Tables, create_frame
from phytoset.training.average_k import TOP_K_VALUES, compute_average_k_threshold
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.weights import (
    LearningCurve,
    ModelCard,
    TrainingResults,
    Weights,
    get_weights_id,
    load_weights,
    package_training_results,
)

QUANTILE_LEVELS = np.arange(101) / 100
# One more than the largest k: every probability that a threshold depends on is above the last one.
SET_SIZES = range(1, max(TOP_K_VALUES) + 2)


@dataclass(frozen=True)
class Classifier:
    """Trained weights, with the model card that holds their classes and calibration."""

    weights: Weights
    card: ModelCard

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load the weights file at `path`."""
        weights, card = load_weights(path)
        if "classes" not in card:
            raise InputError(f"{path} holds a counter. Name the weights of a classifier.")
        return cls(weights, card)

    @property
    def config(self) -> ModelConfig:
        return ModelConfig(**self.card["setup"])

    def predict_probabilities(
        self, files: Sequence[Path], paths: ModelPaths
    ) -> Iterator[NDArray[np.float64]]:
        """Yield the calibrated probabilities of `files`, in batches of shape (images, classes)."""
        from phytoset.classification.calibration import compute_probabilities

        backend, class_count = load_classifier_backend(self.config), len(self.card["classes"])
        for logits in backend.predict(self.weights, files, class_count, self.config, paths):
            yield compute_probabilities(logits, self.card["temperature"])


def load_classifier_backend(config: ModelConfig) -> ClassifierBackend:
    """Import and return the implementation of `config`."""
    return get_classifier_spec(config.method).load_backend()


def hash_pretrained_weights(config: ModelConfig, paths: ModelPaths) -> str:
    """Return the hash of the weights that `config` starts from, downloading them if necessary."""
    return get_classifier_spec(config.method).hash_pretrained_weights(config, paths)


def train_model(
    release: Release, config: ModelConfig, backbone_id: str, *, paths: ModelPaths
) -> TrainingResults:
    """Train and calibrate `config`. `backbone_id` is the result of `hash_pretrained_weights`."""
    classes = sorted(set(get_split_samples(release, "train")["taxon"]))
    if len(classes) < 2:
        raise InputError(
            f"Release {release.id} has fewer than two species in train, and a classifier needs "
            "two. Add another; `phytoset sql 'FROM rejections'` lists the rejected images."
        )
    backend = load_classifier_backend(config)
    train, val = (load_split_photos(release, split, classes) for split in ("train", "val"))
    if "checkpoint" in config.options and get_classifier_spec(config.method) is FINETUNING_SPEC:
        weights, classes = load_published_classifier(config, release.samples)
        val, curve = load_split_photos(release, "val", classes), LearningCurve()
    else:
        weights, curve = backend.train(train, val, config, paths)
    batches = backend.predict(weights, val.files, len(classes), config, paths)
    logits = np.concatenate([np.empty((0, len(classes)), np.float32), *batches])
    card = {"backbone": backbone_id, "preprocessing": backend.preprocessing(config)}
    card |= calibrate_logits(logits, val.labels)
    return package_training_results(
        weights, curve, config, release=release.id, classes=classes, **card
    )


def predict_species(release: Release, weights_path: Path, *, paths: ModelPaths) -> Tables:
    """Return `probabilities` for val and test: only the few that can affect a metric."""
    classifier = Classifier.load(weights_path)
    config, classes = classifier.config, np.array(classifier.card["classes"], dtype=object)
    min_threshold = min(classifier.card["thresholds"], default=1.0)
    max_k = min(max(TOP_K_VALUES), len(classes))
    samples = pd.concat([get_split_samples(release, split) for split in ("val", "test")])
    files = [release.get_image_path(image_id) for image_id in samples["image_id"]]
    parts, offset = [create_frame("probabilities")], 0
    for batch in classifier.predict_probabilities(files, paths):
        kth_largest = np.partition(batch, -max_k, axis=1)[:, [-max_k]]
        rows, columns = np.nonzero(batch >= kth_largest.clip(max=min_threshold))
        part = {"predicted_taxon": classes[columns], "probability": batch[rows, columns]}
        parts.append(pd.DataFrame({"record_id": samples["record_id"].array[offset + rows], **part}))
        offset += len(batch)
    table = pd.concat(parts, ignore_index=True).assign(
        model=config.name,
        variant=get_classifier_spec(config.method).describe_variant(config),
        weights_id=get_weights_id(weights_path),
    )
    return {"probabilities": table}


def calibrate_logits(logits: Logits, labels: NDArray[np.int64]) -> dict[str, Any]:
    """Return the calibration of a model card, fitted on the val split's `logits` and `labels`.

    Returns:
        `temperature`; `thresholds`, those of average-k from k = 1; and `percentiles`, of the
        probability of the true class.
    """
    from phytoset.classification.calibration import compute_probabilities, fit_temperature

    temperature = fit_temperature(logits, labels)
    if not len(labels):
        return {"temperature": temperature, "thresholds": [], "percentiles": []}
    calibrated = compute_probabilities(logits, temperature)
    label_probabilities = calibrated[np.arange(len(labels)), labels]
    return {
        "temperature": temperature,
        "thresholds": [compute_average_k_threshold(calibrated, len(labels), k) for k in SET_SIZES],
        "percentiles": np.quantile(label_probabilities, QUANTILE_LEVELS, method="lower").tolist(),
    }
