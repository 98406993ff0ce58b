"""A release as a PyTorch dataset. It needs no Dagster and no DuckDB."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import Dataset

from phytoset.errors import InputError, suggest_choice
from phytoset.exports.contents import iter_samples_with_objects, require_images, select_contents
from phytoset.images import decode_image
from phytoset.integrity import require_intact_images
from phytoset.store import Store
from phytoset.vocabulary import SPLITS

CountingItem = dict[str, Any]
DEFAULT_IMAGE_SIZE = 224


class _SplitDataset(Dataset[Any]):
    def __init__(self, store: Path | str, split: str, release: str | None) -> None:
        if split not in SPLITS:
            raise InputError(f"'{split}' is not a split. {suggest_choice(split, SPLITS)}")
        self.release = Store.open(store).get_release(release)
        self.contents = select_contents(self.release)
        self.samples = self.contents.samples.query("split == @split").reset_index(drop=True)
        require_images(self.release, self.samples["image_id"])
        require_intact_images(self.release, self.samples["image_id"])

    def __len__(self) -> int:
        return len(self.samples)

    def _load_image(self, index: int) -> Image.Image:
        return decode_image(self.release.get_image_path(self.samples["image_id"].iloc[index]))


class ClassificationDataset(_SplitDataset):
    """Pairs of an image and its index in `classes`, which is the same for all splits.

    `transform` receives the upright PIL image. The default is a centre crop of 224 pixels.
    """

    def __init__(
        self,
        store: Path | str = ".phytoset",
        split: str = "train",
        release: str | None = None,
        transform: Callable[[Image.Image], Any] | None = None,
    ) -> None:
        super().__init__(store, split, release)
        self.transform = transform or _crop_centre
        self.classes: list[str] = sorted(self.release.samples["taxon"].unique())
        class_indices = {taxon: index for index, taxon in enumerate(self.classes)}
        self.targets: list[int] = self.samples["taxon"].map(class_indices).tolist()

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self._load_image(index)), self.targets[index]


class CountingDataset(_SplitDataset):
    """Dictionaries of an image at its own size, its objects and its exemplars.

    `transform` receives and returns such a dictionary, so it can transform points with pixels.
    `exemplar_size` is the side of each exemplar crop, in pixels.
    """

    def __init__(
        self,
        store: Path | str = ".phytoset",
        split: str = "train",
        release: str | None = None,
        transform: Callable[[CountingItem], Any] | None = None,
        exemplar_size: int = 64,
    ) -> None:
        super().__init__(store, split, release)
        if not self.contents.is_counting:
            raise InputError(f"Release {self.release.id} has no points. Use ClassificationDataset.")
        self.transform, self.exemplar_size = transform, exemplar_size
        samples_with_objects = iter_samples_with_objects(self.release, self.samples)
        self._objects = [objects[:, :6].astype(np.float32) for _, objects in samples_with_objects]

    def __getitem__(self, index: int) -> Any:
        image, objects = self._load_image(index), torch.tensor(self._objects[index])
        record_id = self.samples["record_id"].iloc[index]
        exemplars = self.contents.get_exemplars(record_id)
        crops = [
            self._crop_exemplar(
                decode_image(self.release.get_image_path(image_id)) if borrowed else image, box
            )
            for image_id, box, borrowed in exemplars
        ]
        own_boxes = [box for _, box, borrowed in exemplars if not borrowed]
        item = {
            "record_id": record_id,
            "image": _to_tensor(image),
            "count": len(objects),
            "points": objects[:, :2],
            "boxes": objects[:, 2:],
            "exemplars": torch.stack(crops),
            "exemplar_boxes": torch.tensor(own_boxes, dtype=torch.float32).reshape(-1, 4),
        }
        return self.transform(item) if self.transform else item

    def _crop_exemplar(self, image: Image.Image, box: list[float]) -> torch.Tensor:
        x0, y0, x1, y1 = box
        crop = image.crop((int(x0), int(y0), max(x1, int(x0) + 1), max(y1, int(y0) + 1)))
        return _to_tensor(crop.resize((self.exemplar_size, self.exemplar_size)))


def _crop_centre(image: Image.Image) -> torch.Tensor:
    return _to_tensor(ImageOps.fit(image, (DEFAULT_IMAGE_SIZE, DEFAULT_IMAGE_SIZE)))


def _to_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255
