"""Random augmentations that several methods share."""

from collections.abc import Callable
from dataclasses import replace

import torch
from numpy.random import Generator
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from phytoset.counting.baselines.samples import Sample

SampleSource = Callable[[], Sample]  # returns a random training sample

NOISE_JITTER_BLUR = v2.Compose(
    [v2.GaussianNoise(sigma=0.1), v2.ColorJitter(0.25, 0.15, 0.15, 0.15), v2.GaussianBlur(7)]
)
AFFINE = v2.RandomAffine(15, (0.2, 0.2), (0.8, 1.2), 10, v2.InterpolationMode.BILINEAR)

MOSAIC_PROBABILITY = 0.25
MIN_SELF_MOSAIC_OBJECTS = 70  # an image with fewer objects is mixed with other images
MIN_SELF_CROP_FRACTION, MIN_MIXED_CROP_FRACTION = 150 / 384, 250 / 384  # of the shorter side
SEAM_FRACTION_RANGE = 10 / 384, 20 / 384  # half the blended width, over the mosaic's size
OMIT_SOURCE_PROBABILITY = 0.05


def transform_pixels(sample: Sample, transform: Callable[[Tensor], Tensor]) -> Sample:
    """Apply the photometric `transform` to the image of `sample`."""
    return replace(sample, image=transform(sample.image))


def flip_randomly(sample: Sample, rng: Generator) -> Sample:
    """Flip `sample` horizontally with probability 0.5."""
    return sample.flip_horizontally() if rng.random() < 0.5 else sample


def crop_randomly(sample: Sample, width: int, height: int, rng: Generator) -> Sample:
    """Crop `width` by `height` pixels at a uniformly random position."""
    left = int(rng.integers(max(0, sample.width - width) + 1))
    top = int(rng.integers(max(0, sample.height - height) + 1))
    return sample.crop(left, top, width, height)


def add_noise(sample: Sample) -> Sample:
    """Apply Gaussian noise, colour jitter and blur."""
    return transform_pixels(sample, NOISE_JITTER_BLUR)


def warp_randomly(sample: Sample) -> Sample:
    """Apply a random affine transform to the image and the points. Boxes are not transformed."""
    points = tv_tensors.KeyPoints(sample.points, canvas_size=(sample.height, sample.width))
    image, points = AFFINE(sample.image, points)
    return replace(sample, image=image, points=points.as_subclass(Tensor)).filter_points()


def create_mosaic(
    sample: Sample,
    size: int,
    rng: Generator,
    draw_sample: SampleSource,
    min_crop_fraction: float = 0,
) -> Sample:
    """Blend four random crops into a 2 x 2 mosaic, keeping the points of the sample's category.

    Args:
        sample: Source of the exemplars and the first crop; of all crops if it has many objects.
        size: Width and height of the mosaic, in pixels.
        rng: Random number generator.
        draw_sample: Source of the other images.
        min_crop_fraction: Minimum crop size, as a fraction of its image's shorter side.
    """
    is_mixed = len(sample.points) < MIN_SELF_MOSAIC_OBJECTS
    default_fraction = MIN_MIXED_CROP_FRACTION if is_mixed else MIN_SELF_CROP_FRACTION
    min_crop_fraction = max(min_crop_fraction, default_fraction)
    seam_width = round(size * rng.uniform(*SEAM_FRACTION_RANGE))
    tile_size = size // 2 + seam_width

    def create_tile(source: Sample) -> Sample:
        fraction = rng.uniform(min_crop_fraction, 1)
        crop_size = max(1, round(min(source.width, source.height) * fraction))
        return crop_randomly(source, crop_size, crop_size, rng).resize(tile_size, tile_size)

    source_tile = create_tile(sample)
    tiles = [source_tile, *(create_tile(draw_sample() if is_mixed else sample) for _ in range(3))]
    if is_mixed and rng.random() < OMIT_SOURCE_PROBABILITY:
        tiles[0] = create_tile(draw_sample())
    fade = ((tile_size - torch.arange(tile_size) - 0.5) / (2 * seam_width)).clamp(max=1)
    image, points = torch.zeros(3, size, size), []
    for tile, quadrant in zip(tiles, rng.permutation(4).tolist(), strict=True):
        row, column = divmod(quadrant, 2)
        top, left = row * (size - tile_size), column * (size - tile_size)
        weights = torch.outer(fade.flip(0) if row else fade, fade.flip(0) if column else fade)
        image[:, top : top + tile_size, left : left + tile_size] += weights * tile.image
        shifted_points = tile.points + torch.tensor([left, top])
        is_in_quadrant = ((shifted_points >= size / 2) == torch.tensor([column, row])).all(dim=1)
        points.append(shifted_points[is_in_quadrant & (tile.category == sample.category)])
    return replace(source_tile, image=image, points=torch.cat(points), is_mixed_mosaic=is_mixed)
