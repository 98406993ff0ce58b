"""Operations on boxes in `x0, y0, x1, y1` format."""

import torch
from torch import Tensor
from torchvision.ops import generalized_box_iou


def get_box_sizes(boxes: Tensor) -> Tensor:
    """Return the `width, height` of `boxes`, which may have any leading dimensions."""
    return boxes[..., 2:] - boxes[..., :2]


def get_box_centres(boxes: Tensor) -> Tensor:
    """Return the `x, y` centres of `boxes`, which may have any leading dimensions."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def is_inside(points: Tensor, boxes: Tensor) -> Tensor:
    """Return a (boxes, points) mask of the `points` that each of `boxes` contains."""
    return ((points >= boxes[:, None, :2]) & (points <= boxes[:, None, 2:])).all(dim=2)


def slice_boxes(grid: Tensor, boxes: Tensor, end_padding: int = 0) -> list[Tensor]:
    """Return a non-empty view of `grid` for each box, with every cell that the box overlaps.

    Args:
        grid: Tensor whose last two dimensions are rows and columns.
        boxes: Shape (boxes, 4), in cells. Boxes on a GPU cause a synchronisation.
        end_padding: Number of extra cells after the right and bottom edges.
    """
    boxes = boxes.cpu()
    last_cell = boxes.new_tensor([grid.shape[-1] - 1, grid.shape[-2] - 1])
    starts = boxes[:, :2].floor().clamp(min=0).minimum(last_cell)
    ends = (boxes[:, 2:].ceil() + end_padding).maximum(starts + 1)
    corners = torch.cat([starts, ends], dim=1).long().tolist()
    return [grid[..., top:bottom, left:right] for left, top, right, bottom in corners]


def compute_giou_loss(predicted: Tensor, expected: Tensor) -> Tensor:
    """Return the mean generalised IoU loss of two (boxes, 4) tensors, paired by row.

    torchvision's `generalized_box_iou_loss` indexes with a mask, which synchronises a GPU.
    """
    return 1 - torch.diagonal(generalized_box_iou(predicted, expected)).mean()
