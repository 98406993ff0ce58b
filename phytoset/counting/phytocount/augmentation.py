"""Random transforms of generated scenes and random exemplar boxes, batched on the device."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from phytoset.counting.phytocount.panels import PATCH_SIZE

MAX_EXEMPLAR_COUNT = 3
ONE_SHOT_PROBABILITY, TWO_SHOT_PROBABILITY = 0.22, 0.08
ADJACENT_EXEMPLAR_PROBABILITY = 0.25  # of boxes drawn near each other
SQUARE_BOX_PROBABILITY = 0.12  # of equal squares, as derived from point annotations
TARGET_ROLE, LOOKALIKE_ROLE = 0, 1  # as stored with generated scenes


class SceneBatch(NamedTuple):
    """Square images with padded lists of objects."""

    images: Tensor  # batch x RGB x height x width, in 0..255
    boxes: Tensor  # batch x object x (x0, y0, x1, y1), in tokens
    visibility: Tensor  # batch x object: the visible fraction; 0 for padding
    roles: Tensor  # batch x object

    @property
    def centres(self) -> Tensor:
        return (self.boxes[..., :2] + self.boxes[..., 2:]) / 2

    @property
    def sizes(self) -> Tensor:
        return (self.boxes[..., 2:] - self.boxes[..., :2]).clamp(min=0.1).prod(dim=-1).sqrt()

    def select_role(self, role: int) -> Tensor:
        """Return the mask of the objects that have `role`."""
        return (self.visibility > 0) & (self.roles == role)


def sample_uniform(template: Tensor, *shape: int, low: float = 0, high: float = 1) -> Tensor:
    """Return uniform samples of `shape` on the device of `template`."""
    return torch.empty(shape, device=template.device).uniform_(low, high)


def sample_indices(weights: Tensor, count: int) -> Tensor:
    """Return `count` distinct indices per row, sampled in proportion to `weights`."""
    noise = torch.empty_like(weights).exponential_().clamp(min=1e-12)
    return (weights / noise).topk(count).indices


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Return the rows `indices` (batch x count) of `values` (batch x object x field)."""
    return values.take_along_dim(indices[..., None], dim=1)


def augment_scenes(
    images: Tensor, objects: Tensor, zoom: Tensor, reference_indices: Tensor
) -> SceneBatch:
    """Zoom, flip and recolour stored scenes.

    Args:
        images: Batch x height x width x RGB.
        objects: Batch x object x (x0, y0, x1, y1 in pixels, visibility, role).
        zoom: The magnification of each image. Below 1, its mean colour fills the margin.
        reference_indices: For each image, the one whose flips and colour transform it shares.
    """
    batch_size, side = images.shape[:2]

    def sample_shared(*shape: int, low: float = 0, high: float = 1) -> Tensor:
        return sample_uniform(images, batch_size, *shape, low=low, high=high)[reference_indices]

    pixels = images.permute(0, 3, 1, 2).float() / 255
    is_transposed = sample_shared(1, 1) < 0.5
    pixels = torch.where(is_transposed[..., None], pixels.mT, pixels)
    corners = objects[..., :4].reshape(batch_size, -1, 2) * (2 / side) - 1
    corners = torch.where(is_transposed, corners.flip(-1), corners)
    scale = torch.where(sample_shared(2) < 0.5, -1.0, 1.0) / zoom[:, None]
    shift = sample_uniform(images, batch_size, 2, low=-1) * (1 - 1 / zoom[:, None])
    transform = torch.cat([torch.diag_embed(scale), shift[..., None]], dim=2)
    grid = F.affine_grid(transform, list(pixels.shape), align_corners=False)
    mean_colour = pixels.mean(dim=(2, 3), keepdim=True)
    pixels = mean_colour + F.grid_sample(pixels - mean_colour, grid, "bicubic", align_corners=False)
    corners = ((corners - shift[:, None]) / scale[:, None]).reshape(batch_size, -1, 2, 2)
    is_inside = (corners.mean(dim=2).abs() < 1).all(dim=-1)
    boxes = torch.cat([corners.amin(dim=2), corners.amax(dim=2)], dim=-1).clamp(-1, 1)

    mixing = torch.eye(3, device=images.device) + sample_shared(3, 3, low=-0.1, high=0.1)
    pixels = (mixing @ pixels.flatten(2)).view(pixels.shape)
    detail = pixels - F.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False)
    pixels = pixels + sample_shared(1, 1, 1, low=-1, high=1.5).clamp(min=-0.5) * detail
    exposure = sample_uniform(images, batch_size, 1, 1, 1, low=-0.2, high=0.2).exp()
    white_balance = sample_uniform(images, batch_size, 3, 1, 1, low=0.95, high=1.05)
    gamma = sample_shared(1, 1, 1, low=-0.25, high=0.3).exp()
    pixels = (pixels * (exposure * white_balance)).clamp(1e-4, 1) ** gamma
    return SceneBatch(
        images=pixels * 255,
        boxes=(boxes + 1) * (side / PATCH_SIZE / 2),
        visibility=objects[..., 4] * is_inside,
        roles=objects[..., 5],
    )


def sample_exemplar_boxes(scenes: SceneBatch) -> tuple[Tensor, Tensor]:
    """Return boxes as a user draws them: around typical targets, off-centre and mostly loose.

    Returns:
        The boxes, batch x MAX_EXEMPLAR_COUNT x 4 in tokens, and the mask of those in use. The
        first is always in use, and is meaningless in a scene with no target.
    """
    batch_size, is_target = len(scenes.boxes), scenes.select_role(TARGET_ROLE)

    def sample_per_image(low: float = 0, high: float = 1) -> Tensor:
        return sample_uniform(is_target, batch_size, 1, low=low, high=high)

    log_sizes = scenes.sizes.log()
    target_count = is_target.sum(dim=1, keepdim=True).clamp(min=1)
    typical_log_size = (log_sizes * is_target).sum(dim=1, keepdim=True) / target_count
    weights = scenes.visibility.clamp(1e-3, 1) ** sample_per_image(high=4)
    weights = weights * (-(((log_sizes - typical_log_size) / 0.6) ** 4)).exp()
    focus = gather_rows(scenes.centres, sample_indices(is_target.float(), 1))
    distances = (scenes.centres - focus).norm(dim=-1) / typical_log_size.exp()
    is_adjacent = sample_per_image() < ADJACENT_EXEMPLAR_PROBABILITY
    weights = weights * (-0.7 * distances * is_adjacent).exp()
    indices = sample_indices((weights + 1e-8) * is_target, MAX_EXEMPLAR_COUNT)

    shot_sample = sample_per_image()
    exemplar_count = 1 + (shot_sample > ONE_SHOT_PROBABILITY).int()
    exemplar_count += shot_sample > ONE_SHOT_PROBABILITY + TWO_SHOT_PROBABILITY
    ranks = torch.arange(MAX_EXEMPLAR_COUNT, device=indices.device)
    mask = (is_target.gather(1, indices) & (ranks < exemplar_count)) | (ranks == 0)

    boxes = gather_rows(scenes.boxes, indices)
    sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0.3)
    centres = gather_rows(scenes.centres, indices) + 0.05 * torch.randn_like(sides) * sides
    log_margin = 0.06 * torch.randn_like(shot_sample) - 0.09 * sample_per_image(low=0.01).log()
    sides = sides * (log_margin[..., None] + 0.05 * torch.randn_like(sides)).exp()
    square_side = (typical_log_size + sample_per_image(-0.35, 0.35)).exp().clamp(min=0.5)
    is_square = sample_per_image() < SQUARE_BOX_PROBABILITY
    sides = torch.where(is_square[..., None], square_side[..., None], sides)
    return torch.cat([centres - sides / 2, centres + sides / 2], dim=-1), mask
