"""Embeds images with a frozen backbone, and caches the vectors on disk."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from phytoset import images
from phytoset.classification.timm_models import create_timm_model
from phytoset.files import hash_values, write_bytes
from phytoset.parallel import map_files
from phytoset.pretrained import PretrainedModel
from phytoset.progress import track_progress
from phytoset.training.frozen import get_feature_cache_version, load_frozen_backbone
from phytoset.training.hardware import get_compute_dtype, get_device, to_device

PATCH_SIZE = 14  # pixels
MAX_ASPECT_RATIO = 3.0  # a more elongated image is compressed to this ratio
CHUNK_SIZE = 64  # images

Vectors = NDArray[np.float16]  # (images, 2 * backbone width)


@dataclass(frozen=True)
class Embedder:
    """Concatenates DINOv2's class token with its mean token over the centre, the usual subject.

    Attributes:
        tokens: The approximate number of patches that an image is resized to.
    """

    backbone: PretrainedModel
    weights_path: Path
    tokens: int

    def resize_image(self, image: Image.Image) -> Image.Image:
        """Resize the whole `image` to the backbone's input size."""
        ratio = min(max(image.width / image.height, 1 / MAX_ASPECT_RATIO), MAX_ASPECT_RATIO)
        columns, rows = (max(1, round(math.sqrt(self.tokens * r))) for r in (ratio, 1 / ratio))
        return image.resize((columns * PATCH_SIZE, rows * PATCH_SIZE), Image.Resampling.BICUBIC)

    @torch.inference_mode()
    def embed_images(
        self, resized_images: Sequence[Image.Image], force_batching: bool = False
    ) -> Vectors:
        """Embed `resized_images`. A CPU batches them only if `force_batching`, which suits tiny
        ones.
        """
        config = self.model.pretrained_cfg
        mean, std = to_device(torch.tensor([config["mean"], config["std"]]) * 255)
        batch_size = CHUNK_SIZE if force_batching or get_device().type != "cpu" else 1
        batches = defaultdict(list)
        for index, image in enumerate(resized_images):
            batches[image.size, index // batch_size].append(index)
        vectors = np.empty((len(resized_images), self.vector_length), np.float16)
        for indices in batches.values():
            pixels = to_device(torch.from_numpy(np.array([resized_images[i] for i in indices])))
            inputs = ((pixels - mean) / std).permute(0, 3, 1, 2).to(get_compute_dtype())
            vectors[indices] = self.compute_vectors(inputs).cpu()
        return vectors

    def embed_files(self, paths: Sequence[Path], cache_directory: Path | None) -> Iterator[Vectors]:
        """Yield the vectors of `paths` in chunks. A cache requires content-hash file names."""

        def load_image(path: Path) -> Image.Image:
            return self.resize_image(images.decode_image(path, min_side=self.min_decoded_size))

        starts = range(0, len(paths), CHUNK_SIZE)
        for start in track_progress(
            starts, len(starts), f"embedding chunks of {CHUNK_SIZE} images"
        ):
            chunk = paths[start : start + CHUNK_SIZE]
            vectors = {path: self._read_cache(cache_directory, path) for path in chunk}
            if uncached_paths := [path for path, vector in vectors.items() if vector is None]:
                resized_images = list(map_files(load_image, uncached_paths, "decoding"))
                for path, vector in zip(
                    uncached_paths, self.embed_images(resized_images), strict=True
                ):
                    vectors[path] = vector
                    if cache_directory:
                        write_bytes(self._get_cache_path(cache_directory, path), vector.tobytes())
            yield np.array([vectors[path] for path in chunk], np.float16)

    def compute_vectors(self, inputs: Tensor) -> Tensor:
        """Return float32 vectors for the normalised (images, 3, height, width) `inputs`."""
        tokens = self.model.forward_features(inputs)
        rows, columns = (size // PATCH_SIZE for size in inputs.shape[2:])
        grid = tokens[:, self.model.num_prefix_tokens :].unflatten(1, (rows, columns)).float()
        centre = grid[:, rows // 4 : rows - rows // 4, columns // 4 : columns - columns // 4]
        return torch.cat([tokens[:, 0].float(), centre.mean((1, 2))], dim=1)

    @cached_property
    def model(self) -> Any:
        return load_frozen_backbone(self.backbone, self.weights_path)

    @property
    def min_decoded_size(self) -> int:
        return math.isqrt(self.tokens) * PATCH_SIZE

    @cached_property
    def vector_length(self) -> int:
        return 2 * int(self.model.embed_dim)

    def _get_cache_path(self, cache_directory: Path, path: Path) -> Path:
        return cache_directory / "embeddings" / self._cache_version / path.name[:2] / path.name

    def _read_cache(self, cache_directory: Path | None, path: Path) -> Vectors | None:
        if cache_directory:
            with suppress(OSError, ValueError):
                vector = np.fromfile(self._get_cache_path(cache_directory, path), np.float16)
                if len(vector) == self.vector_length and np.isfinite(vector).all():
                    return vector
        return None

    @cached_property
    def _cache_version(self) -> str:
        version = get_feature_cache_version(self.weights_path, __file__)
        return f"{hash_values(version, self.backbone.architecture)}-{self.tokens}"


class TimmEmbedder(Embedder):
    """Concatenates any timm model's pooled features of the whole image and of its centre.

    Images are stretched to the model's own input size, so `tokens` has no effect.
    """

    def resize_image(self, image: Image.Image) -> Image.Image:
        return image.resize((self.min_decoded_size,) * 2, Image.Resampling.BICUBIC)

    def compute_vectors(self, inputs: Tensor) -> Tensor:
        size = self.min_decoded_size // 2
        full_view = F.avg_pool2d(inputs, 2)
        centre = inputs[..., size // 2 : size // 2 + size, size // 2 : size // 2 + size]
        features = torch.cat([self.model(full_view), self.model(centre)], dim=1).float()
        # Unit length keeps any backbone's features within the range of float16.
        return F.normalize(features)

    @cached_property
    def model(self) -> Any:
        model = create_timm_model(self.backbone.architecture, 0, self.weights_path)
        return model.eval().to(get_device(), get_compute_dtype())

    @property
    def min_decoded_size(self) -> int:
        return 2 * int(self.model.pretrained_cfg["input_size"][-1])

    @cached_property
    def vector_length(self) -> int:
        inputs = torch.zeros(1, 3, *(self.min_decoded_size,) * 2, dtype=get_compute_dtype())
        with torch.inference_mode():
            return self.compute_vectors(to_device(inputs)).shape[1]
