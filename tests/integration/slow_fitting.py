"""Each published method overfits eight real images. Run by `make test-slow`."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

import numpy as np
import pandas as pd
import pytest
import torch
from support.factories import SHARED_DATA_DIRECTORY, read_source_tables, requires_shared_data
from torch.utils._pytree import tree_map

from phytoset.counting import BASELINE_SWITCHES
from phytoset.counting.baselines import counter
from phytoset.counting.baselines.registry import get_counter_class
from phytoset.counting.inputs import CountingInput, Exemplar
from phytoset.images import decode_image
from phytoset.training.config import ModelConfig, ModelPaths
from phytoset.training.engine import fit

pytestmark = requires_shared_data
IMAGE_SIZE, MAX_RELATIVE_ERROR, MAX_STEPS, STEPS_PER_VALIDATION = 512, 0.15, 1200, 50
SOURCES = {
    "apple-fruit": {"format": "yolo"},
    "tomato-fruit": {"format": "voc", "classes": ["red", "green"]},
    "wheat-stomata": {
        "format": "yolo",
        "classes": ["complete", "incomplete", "blurry.complete", "blurry.incomplete"],
    },
    "komatsuna-leaves": {
        "format": "instance-masks",
        "images": "multi_plant/rgb_{id}.png",
        "labels": "multi_label/label_{id}.png",
    },
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Two images of each source, made square so that one training window covers an image."""
    directory, inputs = tmp_path_factory.mktemp("eight"), []
    rows = pd.read_csv(SHARED_DATA_DIRECTORY / "field" / "unseen.csv")
    for source, settings in SOURCES.items():
        root = shutil.copytree(SHARED_DATA_DIRECTORY / "counting" / source, directory / source)
        root.chmod(0o755)
        instances = read_source_tables(root, **settings)["instances"]
        for row in rows[rows["source"] == source].head(2).itertuples():
            image, path = (
                decode_image(SHARED_DATA_DIRECTORY / "field" / row.image),
                directory / f"{len(inputs)}.png",
            )
            image.resize((IMAGE_SIZE, IMAGE_SIZE)).save(path)
            scale = IMAGE_SIZE / np.array(image.size)
            is_in_image = [row.image.endswith(file) for file in instances["file"]]
            points = instances.loc[is_in_image, ["x", "y"]].to_numpy() * scale
            boxes = np.array([box.split(",") for box in row.boxes.split()], float)
            exemplars = [Exemplar(path, tuple(box)) for box in (boxes * np.tile(scale, 2)).tolist()]
            lineage, size = ("Plantae", source.split("-")[0]), (IMAGE_SIZE, IMAGE_SIZE)
            inputs.append(
                CountingInput(path.name, path, *size, exemplars, source, points, False, lineage)
            )
            assert len(points) == row.count
    return inputs


def compute_relative_error(counts, inputs):
    expected = [len(counting_input.points) for counting_input in inputs]
    return np.abs(np.subtract(counts, expected)).mean() / fmean(expected)


def test_no_constant_count_fits_the_images(inputs):
    errors = [compute_relative_error([count] * 8, inputs) for count in range(50)]
    assert min(errors) > 2 * MAX_RELATIVE_ERROR


class EarlyStop(Exception):
    pass


def memoise_if_frozen(backbone):
    """Cache the output of a frozen `backbone` for each image."""
    compute_features, cache = backbone.forward, {}

    def forward(images):
        keys = [hash(image.cpu().numpy().tobytes()) for image in images]
        for key, image in zip(keys, images, strict=True):
            if key not in cache:
                cache[key] = compute_features(image[None])
        return tree_map(lambda *tensors: torch.cat(tensors), *map(cache.get, keys))

    if not any(parameter.requires_grad for parameter in backbone.parameters()):
        backbone.forward = forward


@pytest.mark.parametrize("method", BASELINE_SWITCHES)
def test_method_overfits_eight_real_images(method, inputs, monkeypatch):
    def fit_with_early_stop(model, compute_loss, examples, recipe, seed, compute_mae, checkpoint):
        def validate(model):
            errors.append(compute_mae(model) / mean_count)
            print(f"{errors[-1]:.2f}", end=" ", flush=True)
            if errors[-1] < 0.9 * MAX_RELATIVE_ERROR:
                raise EarlyStop
            return errors[-1]

        for name, module in model.named_modules():
            if name.split(".")[-1] == "backbone" and "forward" not in vars(module):
                memoise_if_frozen(module)
        with suppress(EarlyStop):
            recipe = replace(recipe, validation_count=max(1, recipe.steps // STEPS_PER_VALIDATION))
            fit(model, compute_loss, examples, recipe, seed, compute_mae and validate)
        return []

    options = {"steps": MAX_STEPS} | dict.fromkeys(BASELINE_SWITCHES[method], False)
    config, errors, start_time = (
        ModelConfig(method, method, "cpu", 0, options),
        [],
        time.process_time(),
    )
    mean_count = fmean(len(counting_input.points) for counting_input in inputs)
    counter_class = get_counter_class(method)
    monkeypatch.setattr(counter, "fit", fit_with_early_stop)
    monkeypatch.setattr(counter_class, "augment", counter_class.skip_augmentation)
    weights, _ = counter.train(inputs, inputs, config, ModelPaths())
    counts = [count.value for (count,) in counter.predict(weights, inputs, config, ModelPaths())]
    error, cpu_s = compute_relative_error(counts, inputs), time.process_time() - start_time
    print(f"\n{method}: {error:.1%}, {STEPS_PER_VALIDATION * len(errors)} steps, {cpu_s:.0f} CPU s")
    assert error < MAX_RELATIVE_ERROR
