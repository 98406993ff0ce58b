"""The default classifier: a linear layer on the cached features of a frozen backbone."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from phytoset.classification import resolve_hyperparameters
from phytoset.classification.embedding import Embedder, TimmEmbedder, Vectors
from phytoset.classification.losses import create_criterion
from phytoset.classification.photos import Logits, Photos
from phytoset.classification.timm_models import find_weights_file, resolve_model_name
from phytoset.pretrained import DINOV2, PretrainedModel
from phytoset.training.batches import Examples
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.engine import Recipe, cosine, fit
from phytoset.training.hardware import to_device
from phytoset.training.weights import LearningCurve, Weights

DINOV2_SIZES = ("small", "base", "large")  # any other `backbone` names a timm model
MIN_STEPS, WARM_UP_FRACTION = 300, 0.03
LOGIT_SCALE = 30.0  # multiplies the unit features, so that the weights stay near 1
L2_PENALTY = 6e-3  # relative to the summed loss, so its effect shrinks as the data grows


def find_pretrained_file(config: ModelConfig, paths: ModelPaths) -> Path:
    """Return the backbone's weights file, downloading it if necessary."""
    backbone = _get_backbone(config)
    if not _uses_dinov2(config):
        return find_weights_file(backbone.architecture, config)
    if custom_path := config.options.get("weights"):
        return backbone.resolve_weights_file(Path(custom_path))
    return backbone.resolve_weights_file(paths.backbone_path if backbone == DINOV2 else None)


def preprocessing(config: ModelConfig) -> dict[str, Any]:
    """Return the backbone and, for DINOv2, its token count, for the model card."""
    tokens = {"tokens": resolve_hyperparameters(config)["tokens"]} if _uses_dinov2(config) else {}
    return {"backbone": _get_backbone(config).architecture, **tokens}


def train(
    training_set: Photos, validation_set: Photos, config: ModelConfig, paths: ModelPaths
) -> tuple[Weights, LearningCurve]:
    """Fit the linear layer. The problem is convex and regularised, so validation is not used."""
    hyperparameters = resolve_hyperparameters(config)
    vectors = _embed_into_array(training_set.files, config, paths)
    features, labels = torch.from_numpy(vectors), torch.from_numpy(training_set.labels)
    class_counts, batch_size = labels.bincount(), hyperparameters["batch"]
    criterion = create_criterion(
        hyperparameters["loss"], to_device(class_counts), hyperparameters["k"]
    )
    model = _LinearHead(torch.from_numpy(vectors.mean(axis=0, dtype=np.float32)), len(class_counts))

    def sample_batch(_: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        indices = rng.choice(len(labels), min(batch_size, len(labels)), replace=False)
        return features[indices], labels[indices]

    weight_decay = L2_PENALTY * LOGIT_SCALE**2 / len(labels)
    recipe = Recipe(
        steps=max(MIN_STEPS, hyperparameters["epochs"] * len(labels) // batch_size),
        batch_size=1,  # one example is a whole batch
        create_optimiser=lambda model: torch.optim.Adam(
            model.parameters(), hyperparameters["rate"], weight_decay=weight_decay
        ),
        schedule=cosine(WARM_UP_FRACTION),
        use_mixed_precision=False,
    )
    curve = fit(
        model,
        lambda model, batch: criterion(model(batch[0]), batch[1]),
        Examples(1, sample_batch, collate=lambda batches: batches[0]),
        recipe,
        config.seed,
        None,
        paths.get_checkpoint_path(),
    )
    return model.state_dict(), curve


def predict(
    weights: Weights,
    files: Sequence[Path],
    class_count: int,
    config: ModelConfig,
    paths: ModelPaths,
) -> Iterator[Logits]:
    """Yield batches of logits for the images `files`, from the head's trained `weights`."""
    model = _LinearHead(torch.empty(len(weights["centre"])), class_count).requires_grad_(False)
    model.load_state_dict(weights)
    return (model(torch.from_numpy(chunk)).numpy() for chunk in _embed_files(files, config, paths))


class _LinearHead(torch.nn.Module):
    """Centres a vector, scales each of its halves to unit length, and applies a linear layer."""

    def __init__(self, centre: Tensor, class_count: int) -> None:
        super().__init__()
        self.centre = torch.nn.Buffer(centre)
        self.weight = torch.nn.Parameter(torch.zeros(class_count, len(centre)))

    def forward(self, features: Tensor) -> Tensor:
        halves = F.normalize((features.float() - self.centre).view(len(features), 2, -1), dim=2)
        return F.linear(halves.flatten(1) * LOGIT_SCALE / math.sqrt(2), self.weight)


def _uses_dinov2(config: ModelConfig) -> bool:
    return resolve_hyperparameters(config)["backbone"] in DINOV2_SIZES


def _get_backbone(config: ModelConfig) -> PretrainedModel:
    name, hint = resolve_hyperparameters(config)["backbone"], f"as `options.{config.name}.weights`"
    if name == "small":
        return DINOV2
    if name in DINOV2_SIZES:
        architecture = DINOV2.architecture.replace("small", name)
        return PretrainedModel(architecture, f"{hint}. Or set its `backbone` to small")
    return PretrainedModel(resolve_model_name(name), hint)


def _embed_files(
    files: Sequence[Path], config: ModelConfig, paths: ModelPaths
) -> Iterator[Vectors]:
    embedder_class = Embedder if _uses_dinov2(config) else TimmEmbedder
    tokens = resolve_hyperparameters(config)["tokens"]
    embedder = embedder_class(_get_backbone(config), find_pretrained_file(config, paths), tokens)
    return embedder.embed_files(files, paths.cache_directory)


def _embed_into_array(files: Sequence[Path], config: ModelConfig, paths: ModelPaths) -> Vectors:
    """Fill one array in place, because concatenating the chunks would double the memory."""
    vectors, start = np.empty((0, 0), np.float16), 0
    for chunk in _embed_files(files, config, paths):
        if not start:
            vectors = np.empty((len(files), chunk.shape[1]), np.float16)
        vectors[start : start + len(chunk)] = chunk
        start += len(chunk)
    return vectors
