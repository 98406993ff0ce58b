"""Seeded weights and inputs on which the authors' code and our ports are compared."""

import math
import zlib

import numpy as np
import torch
import torch.nn.functional as F

from phytoset.counting.baselines.samples import Sample, collate_samples
from phytoset.counting.baselines.transport import POINT_MASS

# For each method: the number of images, and their width and height in pixels.
BATCH_SHAPES = {
    "famnet": (1, 128, 96),
    "bmnet": (2, 128, 96),
    "safecount": (2, 96, 96),
    "spdcnet": (2, 96, 64),
    "loca": (2, 128, 96),
    "dave": (1, 64, 64),
    "countr": (1, 384, 384),
    "cacvit": (1, 384, 384),
    "tasselnetv4": (2, 384, 384),
}
RECORDED_VALUE_COUNT = 48


def generate_state(shapes):
    """Return a state dict with `shapes`, in which each tensor is seeded by its key."""
    state = {}
    for name, shape in shapes.items():
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        values = torch.from_numpy(np.asarray(rng.random(shape, np.float32))) * 2 - 1
        if len(shape) > 1:
            values *= math.sqrt(3 / math.prod(shape[1:]))
            state[name] = values.abs() if shape[0] == 1 else values  # keeps a final ReLU active
        elif name.endswith(("bias", "running_mean")):
            state[name] = 0.02 * values
        else:
            state[name] = 1 + 0.2 * values
    return state


def generate_batch(method):
    """Return smooth random images, with points at distinct pixel centres and integer boxes."""
    image_count, width, height = BATCH_SHAPES[method]
    rng, samples = np.random.default_rng(0), []
    for index in range(image_count):
        noise = torch.from_numpy(rng.random((1, 3, height // 8, width // 8), np.float32))
        image = F.interpolate(noise, (height, width), mode="bilinear")[0]
        pixels = rng.choice(width * height, 5 + 4 * index, replace=False)
        points = torch.tensor(np.stack([pixels % width, pixels // width], axis=1) + 0.5).float()
        corners = rng.integers(0, min(width, height) - 44, (3, 2))
        sizes = rng.integers(10, 24, (3, 2)) + 20 * index
        boxes = torch.tensor(np.hstack([corners, corners + sizes])).float()
        sample = Sample(image, points, boxes, torch.tensor([0.0, 0, width, height]))
        samples.append(sample.crop_exemplars(128 if method == "bmnet" else 64))
    return collate_samples(samples)


@torch.no_grad()
def compute_outputs(method, model, batch):
    """Return the named outputs of our `model`, in the units of the authors' code."""
    features = model.encode(batch.images)
    output = model(features, batch)
    torch.manual_seed(0)  # the pixel mask of CounTR and CACViT
    outputs = {"loss": model.compute_loss(output, batch)}
    match method:
        case "bmnet":
            return outputs | {"density": output[0], "similarity": output[1]}
        case "spdcnet":
            return outputs | {"density": POINT_MASS * output}
        case "loca":
            return outputs | {"density": torch.stack(output)}
        case "dave":
            response = model.compute_final_response(features, batch)
            return {
                "density": output[-1],
                "distances": model.boxes(features.backbone, response),
                "embeddings": model.embed_boxes(features.backbone, list(batch.boxes)),
            }
        case "countr" | "cacvit":
            return outputs | {"density": model.head.density_scale * output}
        case "tasselnetv4":
            return outputs | {f"blocks_{16 * size}": counts for size, counts in output.items()}
    return outputs | {"density": output}


def subsample_values(tensor):
    """Return a seeded selection of the values of `tensor`, which is what gets recorded."""
    count = min(RECORDED_VALUE_COUNT, tensor.numel())
    return tensor.flatten()[np.random.default_rng(0).choice(tensor.numel(), count, replace=False)]
