"""Generated images and seeded weights for `gpu.py`, so that it needs no data and no network.

The weights have the shapes of the pretrained ones, but random values.
"""

from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from torchvision.models.vgg import cfgs, make_layers

from phytoset.counting.inputs import CountingInput, Exemplar
from phytoset.pretrained import DINOV2

IMAGE_SIZE = 1024, 768  # pixels
OBJECT_COUNT_RANGE = 20, 117  # the mean is that of TPC-268
RADIUS_RANGE = 12, 40  # pixels
CATEGORY_COUNT = 4
SWIN_BASE = {
    "embed_dim": 128,
    "depths": [2, 2, 18, 2],
    "num_heads": [4, 8, 16, 32],
    "window_size": 12,
}
TIMM_ARCHITECTURES = {
    **dict.fromkeys(["famnet", "bmnet", "loca", "dave", "resnet50"], "resnet50"),
    "safecount": "resnet18",
    "phytocount": DINOV2.architecture,
    "dinov2-head": DINOV2.architecture.replace("small", "base"),
}


def generate_inputs(directory: Path, image_count: int) -> list[CountingInput]:
    """Return `image_count` seeded inputs of discs, and write the images that `directory` lacks."""
    inputs = []
    for index in range(image_count):
        rng, path = np.random.default_rng(index), directory / f"{index:04d}.jpg"
        radius, category = rng.uniform(*RADIUS_RANGE), f"category{index % CATEGORY_COUNT}"
        shape = rng.integers(*OBJECT_COUNT_RANGE), 2
        points = rng.uniform(radius, np.subtract(IMAGE_SIZE, radius), shape)
        boxes = [tuple(box) for box in np.hstack([points - radius, points + radius]).tolist()]
        if not path.exists():
            image = Image.fromarray(rng.integers(0, 120, (48, 64, 3), np.uint8)).resize(IMAGE_SIZE)
            colour = tuple(rng.integers(130, 256, 3).tolist())
            for box in boxes:
                ImageDraw.Draw(image).ellipse(box, colour, "black")
            image.save(path, quality=90)
        exemplars = [Exemplar(path, box) for box in boxes[:3]]
        lineage = "Plantae", "Poales", "Poaceae", "Zea", "Zea mays"
        inputs.append(
            CountingInput(path.stem, path, *IMAGE_SIZE, exemplars, category, points, False, lineage)
        )
    return inputs


def generate_weights(method: str, directory: Path) -> Path:
    """Write seeded initial weights for `method` into `directory`, and return their path."""
    torch.manual_seed(0)
    path = directory / "model.safetensors"
    if method in TIMM_ARCHITECTURES:
        model = timm.create_model(TIMM_ARCHITECTURES[method])
        for name, parameter in model.named_parameters():
            if name.endswith(("bn2.weight", "bn3.weight")):  # timm zeroes the residual branches
                torch.nn.init.constant_(parameter, 0.5)
        save_file(model.state_dict(), path)
    elif method == "spdcnet":
        features = make_layers(cfgs["E"][:20])
        for parameter in features.parameters():
            if parameter.ndim > 1:
                torch.nn.init.kaiming_normal_(parameter)
        save_file(features.state_dict(prefix="features."), path)
    elif method in ("countr", "cacvit", "tasselnetv4"):
        from phytoset.counting.baselines.countr import MaeDecoder
        from phytoset.counting.baselines.vit import Vit

        save_file(Vit(None).state_dict() | MaeDecoder(None).state_dict(), path)
    else:
        _generate_detector(method, directory)
    return path


def _generate_detector(method: str, directory: Path) -> None:
    from phytoset.counting.baselines.detection import import_transformers

    transformers = import_transformers()
    if method == "counting-detr":
        transformers.DetrModel(transformers.DetrConfig()).save_pretrained(directory)
        return
    sizes = SWIN_BASE if method == "countgd" else {}
    swin = transformers.SwinConfig(**sizes, out_indices=[2, 3, 4])
    config = transformers.GroundingDinoConfig(backbone_config=swin)
    transformers.GroundingDinoForObjectDetection(config).save_pretrained(directory)
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] . plantae poales poaceae zea mays"
    (directory / "vocab.txt").write_text(words.replace(" ", "\n"))
