"""End-to-end fine-tuning of any timm architecture, with the recipe of Pl@ntNet-300K."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from phytoset import images
from phytoset.classification import resolve_hyperparameters
from phytoset.classification.losses import create_criterion
from phytoset.classification.photos import Logits, Photos
from phytoset.classification.published import OUTPUT_CLASSES_KEY
from phytoset.classification.timm_models import (
    create_timm_model,
    find_weights_file,
    get_pretrained_config,
)
from phytoset.parallel import map_files
from phytoset.training.batches import Examples
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.engine import Recipe, create_step_schedule, fit
from phytoset.training.hardware import get_device, to_device, use_mixed_precision
from phytoset.training.weights import LearningCurve, Weights

CROP_SIZE, RESIZE_SIZE = 224, 256  # pixels; the shorter side is resized
MOMENTUM, WEIGHT_DECAY, RATE_MILESTONES = 0.9, 1e-4, (20 / 30, 25 / 30)
MAX_ASPECT_RATIO = 4  # the ends of a more elongated image are cropped
MAX_IN_MEMORY_IMAGES = 4000  # decoded only once; about 1 GB
SMOKE_STEPS, INFERENCE_BATCH_SIZE = 3, 64


def find_pretrained_file(config: ModelConfig, paths: ModelPaths) -> Path:
    """Return the initial weights file, downloading it if necessary."""
    return find_weights_file(config.method, config)


def preprocessing(config: ModelConfig) -> dict[str, Any]:
    """Return the resize and crop sizes in pixels, and the channel statistics."""
    timm_config = get_pretrained_config(config.method)
    crop_size = timm_config.input_size[-1] if timm_config.fixed_input_size else CROP_SIZE
    sizes = {"resize": crop_size * RESIZE_SIZE // CROP_SIZE, "crop": crop_size}
    return sizes | {"mean": timm_config.mean, "std": timm_config.std}


def train(
    training_set: Photos, validation_set: Photos, config: ModelConfig, paths: ModelPaths
) -> tuple[Weights, LearningCurve]:
    """Fine-tune the network, and keep the epoch with the lowest top-1 validation error."""
    hyperparameters, sizes = resolve_hyperparameters(config), preprocessing(config)
    labels = torch.from_numpy(training_set.labels)
    class_counts = labels.bincount()
    criterion = create_criterion(
        hyperparameters["loss"], to_device(class_counts), hyperparameters["k"]
    )
    torch.manual_seed(config.seed)
    model = _Network(config, len(class_counts), find_pretrained_file(config, paths))
    decode_image = partial(_decode_image, size=sizes["resize"])
    preloaded_paths = [*training_set.files, *validation_set.files][:MAX_IN_MEMORY_IMAGES]
    preloaded_images = map_files(lambda path: decode_image(path), preloaded_paths, "decoding")
    preloaded = dict(zip(preloaded_paths, preloaded_images, strict=True))

    def load_image(path: Path) -> Tensor:
        return preloaded[path] if path in preloaded else decode_image(path)

    def load_example(index: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        pixels = load_image(training_set.files[index])
        return _crop_image(pixels, sizes["crop"], *rng.random(2)), labels[index]

    def compute_validation_error(model: _Network) -> float:
        batches = _predict_logits(model, validation_set.files, load_image, sizes["crop"])
        return validation_set.compute_top_1_error(batches)

    steps = math.ceil(hyperparameters["epochs"] * len(labels) / hyperparameters["batch"])
    recipe = Recipe(
        steps=min(steps, SMOKE_STEPS) if config.budget == "smoke" else steps,
        batch_size=hyperparameters["batch"],
        create_optimiser=lambda model: torch.optim.SGD(
            model.parameters(),
            hyperparameters["rate"],
            momentum=MOMENTUM,
            weight_decay=WEIGHT_DECAY,
            nesterov=True,
        ),
        schedule=create_step_schedule(*RATE_MILESTONES),
        validation_count=hyperparameters["epochs"],
        compile_loss=config.budget == "paper",
    )
    curve = fit(
        model,
        lambda model, batch: criterion(model(batch[0]), batch[1]),
        Examples(len(labels), load_example),
        recipe,
        config.seed,
        compute_validation_error if validation_set.files else None,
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
    """Yield batches of logits for the centre crops of `files`, from the trained `weights`."""
    state, sizes = dict(weights), preprocessing(config)
    output_classes = state.pop(OUTPUT_CLASSES_KEY, None)
    model = _Network(config, class_count if output_classes is None else len(output_classes))
    model.load_state_dict(state)
    load_image = partial(_decode_image, size=sizes["resize"])
    for logits in _predict_logits(model.eval().to(get_device()), files, load_image, sizes["crop"]):
        if output_classes is None:
            yield logits
        else:
            merged = np.full((len(logits), class_count), -np.inf, np.float32)
            np.logaddexp.at(merged.T, output_classes.numpy(), logits.T)
            yield merged


class _Network(torch.nn.Module):
    """Takes uint8 (images, height, width, 3) batches, which are cheap to copy to a GPU."""

    def __init__(
        self, config: ModelConfig, class_count: int, weights_path: Path | None = None
    ) -> None:
        super().__init__()
        self.body = create_timm_model(config.method, class_count, weights_path)
        statistics = preprocessing(config)
        self.mean = torch.nn.Buffer(torch.tensor(statistics["mean"]) * 255)
        self.std = torch.nn.Buffer(torch.tensor(statistics["std"]) * 255)

    def forward(self, pixels: Tensor) -> Any:
        return self.body(((pixels - self.mean) / self.std).permute(0, 3, 1, 2))


def _predict_logits(
    model: _Network, paths: Sequence[Path], load_image: Callable[[Path], Tensor], crop_size: int
) -> Iterator[Logits]:
    def load_centre_crop(path: Path) -> Tensor:
        return _crop_image(load_image(path), crop_size, 0.5, 0.5)

    for batch_paths in batched(paths, INFERENCE_BATCH_SIZE):
        pixels = torch.stack(list(map_files(load_centre_crop, batch_paths, "decoding")))
        with torch.no_grad(), use_mixed_precision():
            output = model(to_device(pixels))
        yield output.float().cpu().numpy()


def _decode_image(path: Path, size: int) -> Tensor:
    """Return uint8 (height, width, 3) pixels whose shorter side is `size`."""
    image = images.decode_image(path, min_side=size)
    width = min(image.width, MAX_ASPECT_RATIO * image.height)
    height = min(image.height, MAX_ASPECT_RATIO * image.width)
    left, top = (image.width - width) / 2, (image.height - height) / 2
    scale, region = size / min(width, height), (left, top, left + width, top + height)
    resized_size = round(width * scale), round(height * scale)
    return torch.from_numpy(np.array(image.resize(resized_size, Image.Resampling.BILINEAR, region)))


def _crop_image(pixels: Tensor, size: int, y_fraction: float, x_fraction: float) -> Tensor:
    """Crop a square of `size`, whose offsets are these fractions of their possible ranges."""
    top = int(y_fraction * (pixels.shape[0] - size + 1))
    left = int(x_fraction * (pixels.shape[1] - size + 1))
    return pixels[top : top + size, left : left + size]
