"""The weights that training on a project saves: two heads, and how to blend them per category."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from phytoset.files import hash_values
from phytoset.training.weights import Weights

ADAPTED_PREFIX = "own."
CATEGORY_IDS, CATEGORY_SETTINGS, DEFAULT_BLEND = "categories", "category_settings", "default_blend"


class CategorySettings(NamedTuple):
    """How the images of a category are counted."""

    blend: float = 1.0  # the adapted head's fraction of the weights
    interval_factor: float = 1.0  # multiplies the width of count intervals


@dataclass(frozen=True)
class AdaptedWeights:
    """The contents of a weights file. The bundled weights have only `base`."""

    base: Weights  # the head and the verifier that training started from
    adapted_head: Weights = field(default_factory=dict)
    categories: dict[int, CategorySettings] = field(default_factory=dict)  # by `hash_category`
    default_blend: float = 0.0  # for a category that train lacks

    @classmethod
    def from_tensors(cls, tensors: Weights) -> "AdaptedWeights":
        """Return the inverse of `to_tensors`. Absent settings take their defaults."""
        base = dict(tensors)
        ids = base.pop(CATEGORY_IDS, torch.empty(0)).tolist()
        settings = base.pop(CATEGORY_SETTINGS, torch.ones(len(ids), 2)).tolist()
        default_blend = float(base.pop(DEFAULT_BLEND, 0.0))
        adapted_names = [name for name in base if name.startswith(ADAPTED_PREFIX)]
        adapted_head = {name.removeprefix(ADAPTED_PREFIX): base.pop(name) for name in adapted_names}
        categories = dict(zip(ids, map(CategorySettings._make, settings), strict=True))
        return cls(base, adapted_head, categories, default_blend)

    def to_tensors(self) -> Weights:
        """Return the named tensors to save."""
        ids = sorted(self.categories)
        return {
            **self.base,
            **{ADAPTED_PREFIX + name: tensor for name, tensor in self.adapted_head.items()},
            CATEGORY_IDS: torch.tensor(ids),
            CATEGORY_SETTINGS: torch.tensor([self.categories[key] for key in ids]),
            DEFAULT_BLEND: torch.tensor(self.default_blend),
        }

    def get_settings(self, category: str) -> CategorySettings:
        """Return the settings of `category`. An empty name means train's only category."""
        if not category and len(self.categories) == 1:
            return next(iter(self.categories.values()))
        return self.categories.get(hash_category(category), CategorySettings(self.default_blend))

    def blend_heads(self, blend: float) -> Weights:
        """Return a model's weights: `base` at a `blend` of 0, and the adapted head at 1."""
        return self.base | {
            name: torch.lerp(self.base[name], tensor, blend)
            for name, tensor in self.adapted_head.items()
            if tensor.is_floating_point()
        }


def hash_category(category: str) -> int:
    """Return an id of `category` that fits an int64 tensor."""
    return int(hash_values(category)[:15], 16)
