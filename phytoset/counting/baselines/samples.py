"""An annotated image, its geometric transforms, and batch collation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.transforms.v2.functional import crop, resize, to_dtype

from phytoset.counting.baselines.geometry import is_inside, slice_boxes


@dataclass(frozen=True)
class Sample:
    """An image with its annotations. Transforms return a new sample, and all sizes are in pixels.

    Attributes:
        image: Shape (3, height, width). Either uint8 or float32 in [0, 1]; float32 once resized.
        points: Shape (objects, 2), as `x, y`.
        boxes: Shape (exemplars, 4), as `x0, y0, x1, y1`.
        counted_region: The box that the source image occupies, without padding.
        exemplar_crops: Shape (exemplars, 3, size, size) after `crop_exemplars`; empty before.
        is_mixed_mosaic: Whether the image is a mosaic of different source images.
    """

    image: Tensor
    points: Tensor
    boxes: Tensor
    counted_region: Tensor
    record_id: str = ""
    category: str = ""
    lineage: tuple[str, ...] = ()
    exemplar_crops: Tensor = field(default_factory=lambda: torch.empty(0))
    is_mixed_mosaic: bool = False

    @property
    def height(self) -> int:
        return self.image.shape[1]

    @property
    def width(self) -> int:
        return self.image.shape[2]

    def resize(self, width: float, height: float, multiple: int = 1) -> Self:
        """Resize to `width` by `height`, each rounded to a multiple of `multiple`."""
        width, height = (max(1, round(size / multiple)) * multiple for size in (width, height))
        scale = torch.tensor([width / self.width, height / self.height])
        return self._transform(_resize_image(self.image, width, height), scale, torch.zeros(2))

    def rescale(self, factor: float, multiple: int = 1) -> Self:
        """Resize both axes by `factor`, rounding to a multiple of `multiple`."""
        return self.resize(self.width * factor, self.height * factor, multiple)

    def limit_size(self, max_size: int, multiple: int) -> Self:
        """Downscale if the longer side exceeds `max_size`, rounding to a multiple of `multiple`."""
        return self.rescale(min(1, max_size / max(self.width, self.height)), multiple)

    def crop(self, left: int, top: int, width: int, height: int) -> Self:
        """Crop with zero padding. Points outside the crop are dropped, and all boxes are kept."""
        image = crop(self.image, top, left, height, width)
        return self._transform(image, torch.ones(2), -torch.tensor([left, top])).filter_points()

    def crop_centre(self, width: int, height: int) -> Self:
        """Crop or zero-pad symmetrically to `width` by `height`."""
        return self.crop((self.width - width) // 2, (self.height - height) // 2, width, height)

    def filter_points(self) -> Self:
        """Drop the points that lie outside the image."""
        bounds = torch.tensor([[0, 0, self.width, self.height]])
        return replace(self, points=self.points[is_inside(self.points, bounds)[0]])

    def flip_horizontally(self) -> Self:
        scale, shift = torch.tensor([-1, 1]), torch.tensor([self.width, 0])
        return self._transform(self.image.flip(2), scale, shift)

    def transpose(self) -> Self:
        axis_order, crops = [1, 0, 3, 2], self.exemplar_crops
        return replace(
            self,
            image=self.image.mT,
            points=self.points.flip(1),
            boxes=self.boxes[:, axis_order],
            counted_region=self.counted_region[axis_order],
            exemplar_crops=crops.mT if len(crops) else crops,
        )

    def crop_exemplars(self, size: int) -> Self:
        """Fill `exemplar_crops` with the content of each box, resized to `size` by `size`."""
        crops = [_resize_image(part, size, size) for part in slice_boxes(self.image, self.boxes)]
        return replace(self, exemplar_crops=torch.stack(crops))

    def select_exemplars(self, indices: Sequence[int]) -> Self:
        """Keep only the exemplars at `indices`, which may repeat."""
        crops = self.exemplar_crops
        crops = crops[list(indices)] if len(crops) else crops
        return replace(self, boxes=self.boxes[list(indices)], exemplar_crops=crops)

    def _transform(self, image: Tensor, scale: Tensor, shift: Tensor) -> Self:
        def transform_boxes(boxes: Tensor) -> Tensor:
            corners = torch.unflatten(boxes, -1, (2, 2)) * scale + shift
            return corners.sort(dim=-2).values.flatten(-2)

        return replace(
            self,
            image=image,
            points=self.points * scale + shift,
            boxes=transform_boxes(self.boxes),
            counted_region=transform_boxes(self.counted_region),
        )


class Batch(NamedTuple):
    """Collated samples. Fields that are not tensors stay on the host, so reading them is free."""

    images: Tensor  # zero-padded at the right and the bottom
    image_sizes: Tensor  # (images, 2): width and height before padding
    points: Tensor  # (images, maximum point count, 2), zero-padded
    point_mask: Tensor  # (images, maximum point count): False for padding
    point_counts: list[int]
    boxes: Tensor  # (images, exemplars, 4)
    host_boxes: NDArray[np.float32]
    exemplar_crops: Tensor
    record_ids: list[str]
    categories: list[str]
    lineages: list[tuple[str, ...]]
    has_mixed_mosaic: bool

    def get_points(self, index: int) -> Tensor:
        """Return the points of image `index`, without padding."""
        return self.points[index, : self.point_counts[index]]


def collate_samples(samples: list[Sample]) -> Batch:
    """Pad `samples` to one size and stack them. They must have equal numbers of exemplars."""
    width = max(sample.width for sample in samples)
    height = max(sample.height for sample in samples)
    images = [
        sample.image
        if (sample.width, sample.height) == (width, height)
        else F.pad(sample.image, (0, width - sample.width, 0, height - sample.height))
        for sample in samples
    ]
    point_counts = [len(sample.points) for sample in samples]
    boxes = torch.stack([sample.boxes for sample in samples])
    return Batch(
        images=torch.stack(images),
        image_sizes=torch.tensor([[sample.width, sample.height] for sample in samples]),
        points=pad_sequence([sample.points for sample in samples], batch_first=True),
        point_mask=torch.arange(max(point_counts)) < torch.tensor(point_counts)[:, None],
        point_counts=point_counts,
        boxes=boxes,
        host_boxes=boxes.numpy().copy(),
        exemplar_crops=torch.stack([sample.exemplar_crops for sample in samples]),
        record_ids=[sample.record_id for sample in samples],
        categories=[sample.category for sample in samples],
        lineages=[sample.lineage for sample in samples],
        has_mixed_mosaic=any(sample.is_mixed_mosaic for sample in samples),
    )


def _resize_image(image: Tensor, width: int, height: int) -> Tensor:
    resized: Tensor = to_dtype(resize(image, [height, width]).contiguous(), scale=True)
    return resized
