"""Loads a pretrained DINOv2 as a frozen feature extractor."""

from functools import cache
from pathlib import Path
from typing import Any

import PIL
import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from phytoset import images
from phytoset.errors import InputError
from phytoset.files import hash_file, hash_values
from phytoset.pretrained import PretrainedModel
from phytoset.training.hardware import get_compute_dtype, get_device


@cache
def load_frozen_backbone(backbone: PretrainedModel, weights_path: Path) -> Any:
    """Return `backbone` with the weights at `weights_path`, ready for inference on the device."""
    with torch.device("meta"):  # skips the random initialisation, which takes seconds
        model = timm.create_model(backbone.architecture, dynamic_img_size=True)
    try:
        model.load_state_dict(load_file(weights_path), assign=True)
    except (SafetensorError, RuntimeError):
        raise InputError(
            f"{weights_path} does not hold {backbone.architecture}. {backbone.download_hint}"
        ) from None
    return model.eval().to(get_device(), get_compute_dtype())


def get_feature_cache_version(weights_path: Path, *source_files: str | None) -> str:
    """Return the cache key of the features that `source_files` compute with `weights_path`."""
    library_versions = timm.__version__, torch.__version__, PIL.__version__
    decoder_files = sorted(Path(images.__file__).parent.glob("*.py"))
    hashes = [hash_file(Path(str(file))) for file in (weights_path, *source_files, *decoder_files)]
    return hash_values(hashes, library_versions, str(get_compute_dtype()))
