"""Loads a counting input as a sample. Decoded images are cached on disk."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from phytoset import images
from phytoset.counting.baselines.geometry import get_box_centres, get_box_sizes, slice_boxes
from phytoset.counting.baselines.samples import Sample
from phytoset.counting.inputs import CountingInput, Exemplar
from phytoset.files import hash_file, hash_values, write_atomically

REFERENCE_MARGIN = 0.25  # context around a reference exemplar, as a fraction of its size
_DECODER_VERSION = hash_file(Path(images.__file__))


def load_sample(
    counting_input: CountingInput,
    max_size: int,
    cache_directory: Path | None,
    *,
    as_uint8: bool = False,
) -> Sample:
    """Load an image, and scale its annotations to the decoded size.

    Args:
        counting_input: The image, its points and its exemplars.
        max_size: Maximum length of the longer side, in pixels.
        cache_directory: Directory for decoded images, or None to disable caching.
        as_uint8: Defer the conversion to float32 until the first resize. This is several times
            faster, but rounds the resized pixels, so only training uses it.
    """

    def load_image(path: Path) -> Tensor:
        image = torch.from_numpy(_read_pixels(path, max_size, cache_directory)).permute(2, 0, 1)
        return image if as_uint8 else image / 255

    image = load_image(counting_input.image_path)
    size = torch.tensor([image.shape[2], image.shape[1]])
    scale = size / torch.tensor([counting_input.width, counting_input.height])
    points = torch.tensor(counting_input.points).float().reshape(-1, 2) * scale
    boxes = torch.tensor([exemplar.box for exemplar in counting_input.exemplars]).float()
    sample = Sample(
        image=image,
        points=points.clamp(min=0).minimum(size),
        boxes=boxes * scale.repeat(2),
        counted_region=torch.cat([torch.zeros(2), size]),
        record_id=counting_input.record_id,
        category=counting_input.category,
        lineage=counting_input.lineage,
    )
    for index, exemplar in enumerate(counting_input.exemplars):
        if exemplar.image_path != counting_input.image_path:
            patch, relative_box = _crop_reference_exemplar(
                exemplar, load_image(exemplar.image_path)
            )
            sample = _paste_reference_exemplar(sample, index, patch, relative_box)
    return sample


def _crop_reference_exemplar(exemplar: Exemplar, image: Tensor) -> tuple[Tensor, Tensor]:
    """Return the exemplar with a margin, and its box as fractions of that patch."""
    box = (
        torch.tensor(exemplar.box) * image.shape[2] / images.read_header(exemplar.image_path).width
    )
    padded_box = box + REFERENCE_MARGIN * torch.cat([-get_box_sizes(box), get_box_sizes(box)])
    (patch,) = slice_boxes(image, padded_box[None])
    origin, size = padded_box[:2].floor().clamp(min=0), torch.tensor(patch.shape[:0:-1])
    return patch, ((box - origin.repeat(2)) / size.repeat(2)).clamp(0, 1)


def _paste_reference_exemplar(
    sample: Sample, index: int, patch: Tensor, relative_box: Tensor
) -> Sample:
    """Paste `patch` below the image, because the methods read exemplars from the input image.

    The pasted object is a training target, but it lies outside `counted_region`.
    """
    slot_width, top = sample.width // len(sample.boxes), int(sample.counted_region[3])
    size = get_box_sizes(sample.boxes[index]) / get_box_sizes(relative_box)
    size = size * (torch.tensor([slot_width, top / 2]) / size).min().clamp(max=1)
    (width, height), left = size.clamp(min=1).int().tolist(), index * slot_width
    image = F.pad(sample.image, (0, 0, 0, max(0, top + height - sample.height)))
    image[:, top : top + height, left : left + width] = resize(patch, [height, width])
    boxes = sample.boxes.clone()
    boxes[index] = relative_box * torch.tensor([width, height] * 2) + torch.tensor([left, top] * 2)
    points = torch.cat([sample.points, get_box_centres(boxes[[index]])])
    return replace(sample, image=image, points=points, boxes=boxes)


def _read_pixels(path: Path, max_size: int, cache_directory: Path | None) -> NDArray[np.uint8]:
    if cache_directory is None:
        return _decode_image(path, max_size)
    # `phytoset withdraw` clears the cache's `images` directory.
    cache_key = hash_values(str(path), max_size, _DECODER_VERSION)
    cache_path = cache_directory / "images" / "resized" / f"{cache_key}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(cache_path))
    pixels = _decode_image(path, max_size)
    with write_atomically(cache_path) as temporary_path:
        np.save(temporary_path, pixels)
    return pixels


def _decode_image(path: Path, max_size: int) -> NDArray[np.uint8]:
    width, height, _ = images.read_header(path)
    scale = min(1, max_size / max(width, height))
    size = math.ceil(width * scale), math.ceil(height * scale)
    return np.array(images.decode_image(path, min(size)).resize(size, Image.Resampling.BICUBIC))
