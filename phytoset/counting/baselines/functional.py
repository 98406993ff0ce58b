"""Tensor operations that several methods share.

Bilinear resizing and grouped convolution have slow CUDA kernels at these shapes, so on CUDA
they are computed as matrix products.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

POSITION_TEMPERATURE = 10_000
MIN_MATMUL_RESIZE_CHANNELS = 16
MAX_MATMUL_CORRELATION_ELEMENTS = 2**30  # limits the memory of the intermediate products


def to_tokens(maps: Tensor) -> Tensor:
    """Reshape (images, channels, rows, columns) to (images, rows * columns, channels)."""
    return maps.flatten(2).mT


def to_maps(tokens: Tensor, rows: int) -> Tensor:
    """Invert `to_tokens` for maps with `rows` rows."""
    return torch.unflatten(tokens.mT, 2, (rows, -1))


@lru_cache(16)
def encode_mae_positions(rows: int, columns: int, width: int, device: torch.device) -> Tensor:
    """Return MAE's (rows * columns, width) sinusoidal encoding: sin x, cos x, sin y, cos y."""
    frequency_count = width // 4
    exponents = torch.arange(frequency_count, device=device) / frequency_count
    frequencies = POSITION_TEMPERATURE**-exponents
    cells = torch.arange(rows * columns, device=device)[:, None]
    x_angles, y_angles = cells % columns * frequencies, cells // columns * frequencies
    return torch.cat([x_angles.sin(), x_angles.cos(), y_angles.sin(), y_angles.cos()], dim=1)


@lru_cache(16)
def encode_loca_positions(rows: int, columns: int, width: int, device: torch.device) -> Tensor:
    """Return LOCA's (rows * columns, width) encoding: 1-based y, then x, with sin and cos paired.

    Its lowest frequency is the square root of MAE's.
    """
    exponents = 2 * torch.arange(width // 4, device=device) / width
    cells = torch.arange(rows * columns, device=device)
    coordinates = torch.stack([cells // columns, cells % columns], dim=1) + 1
    angles = coordinates[..., None] / POSITION_TEMPERATURE**exponents
    return torch.stack([angles.sin(), angles.cos()], dim=3).flatten(1)


def resize_maps(maps: Tensor, size: Sequence[int], align_corners: bool = False) -> Tensor:
    """Resize `maps` bilinearly to `size`, given as rows and columns."""
    is_mixed_cuda = maps.is_cuda and torch.is_autocast_enabled("cuda")
    if is_mixed_cuda and maps.shape[1] >= MIN_MATMUL_RESIZE_CHANNELS:
        return resize_by_matmul(maps, size, align_corners)
    return F.interpolate(maps, list(size), mode="bilinear", align_corners=align_corners)


def resize_by_matmul(maps: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """Compute `resize_maps` with one interpolation matrix per axis, in channels-last layout."""

    def resize_axis(values: Tensor, length: int) -> Tensor:
        identity = torch.eye(values.shape[1], device=values.device)[None]
        matrix = F.interpolate(identity, length, mode="linear", align_corners=align_corners).mT
        return torch.bmm(matrix.to(values.dtype).expand(len(values), -1, -1), values)

    image_count, channels, rows, columns = maps.shape
    values = resize_axis(maps.permute(0, 2, 3, 1).reshape(-1, columns, channels), size[1])
    values = resize_axis(values.view(image_count, rows, -1), size[0])
    return values.view(image_count, *size, channels).permute(0, 3, 1, 2)


def concatenate_maps(stages: list[Tensor], align_corners: bool = False) -> Tensor:
    """Resize all `stages` to the size of the first, and concatenate their channels."""
    resized = [resize_maps(maps, stages[0].shape[2:], align_corners) for maps in stages[1:]]
    return torch.cat([stages[0], *resized], dim=1)


def interpolate_at_points(maps: Tensor, points: Tensor) -> Tensor:
    """Return (images, points, channels) values at `x, y` `points`, given as fractions of a side."""
    values = F.grid_sample(maps.float(), 2 * points[:, None] - 1, "bilinear", "border", False)
    return values[:, :, 0].mT


def correlate(maps: Tensor, kernels: Tensor, groups: int) -> Tensor:
    """Cross-correlate each image with its own kernels, with zero padding.

    Args:
        maps: Shape (images, channels, height, width).
        kernels: Shape (images, kernels, channels, rows, columns).
        groups: Number of channel groups. Products are summed within a group.

    Returns:
        Shape (images, kernels, groups, height, width).
    """
    image_count, kernel_count, channels, rows, columns = kernels.shape
    product_count = image_count * groups * kernel_count * rows * columns * maps[0, 0].numel()
    if maps.is_cuda and groups < channels and product_count <= MAX_MATMUL_CORRELATION_ELEMENTS:
        return correlate_by_matmul(maps, kernels, groups)
    padded = F.pad(maps, (columns // 2, (columns - 1) // 2, rows // 2, (rows - 1) // 2))
    weights = _group_kernels(kernels, groups).flatten(0, 2)
    responses = F.conv2d(padded.flatten(0, 1)[None], weights, groups=image_count * groups)
    return responses.reshape(image_count, groups, kernel_count, *maps.shape[2:]).transpose(1, 2)


def correlate_by_matmul(maps: Tensor, kernels: Tensor, groups: int) -> Tensor:
    """Compute `correlate` by multiplying each kernel tap with each cell and summing the shifts."""
    (image_count, kernel_count, _, rows, columns), (height, width) = kernels.shape, maps.shape[2:]
    taps = _group_kernels(kernels.flip(3, 4), groups).movedim(3, 5).flatten(2, 4)
    products = taps @ maps.reshape(image_count, groups, -1, height * width)
    full_size = height + rows - 1, width + columns - 1
    responses = F.fold(products.view(1, -1, height * width), full_size, (rows, columns))
    top, left = (rows - 1) // 2, (columns - 1) // 2
    responses = responses.view(image_count, groups, kernel_count, *full_size)
    return responses[..., top : top + height, left : left + width].transpose(1, 2)


def aggregate_kernels(weights: Tensor, kernels: Tensor) -> Tensor:
    """Return the transposed convolution that is the adjoint of `correlate`, for odd kernel sizes.

    Args:
        weights: Shape (images, kernels, groups, height, width).
        kernels: Shape (images, kernels, channels, size, size).

    Returns:
        Shape (images, channels, height, width).
    """
    (image_count, _, groups, height, width), size = weights.shape, kernels.shape[3]
    padded = F.pad(weights.transpose(1, 2).to(kernels.dtype), [size // 2] * 4)
    shifts = [
        padded[..., row : row + height, column : column + width]
        for row in range(size)
        for column in range(size)
    ]
    taps = _group_kernels(kernels.flip(3, 4), groups).transpose(2, 3).flatten(3)
    maps = taps @ torch.stack(shifts, dim=3).view(image_count, groups, -1, height * width)
    return maps.view(image_count, -1, height, width)


def _group_kernels(kernels: Tensor, groups: int) -> Tensor:
    """Return shape (images, groups, kernels, channels per group, rows, columns)."""
    return torch.unflatten(kernels, 2, (groups, -1)).transpose(1, 2)
