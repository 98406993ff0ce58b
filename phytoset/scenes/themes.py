"""Which backgrounds, species and layouts occur together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from phytoset.scenes import backgrounds, compound_shapes, layouts, shapes
from phytoset.scenes.backgrounds import Background
from phytoset.scenes.canvas import Pose
from phytoset.scenes.shapes import SpriteFactory


@dataclass(frozen=True)
class Shape:
    """A generator of species. Two species of one `family` can be hard to tell apart."""

    family: str
    sample_species: Callable[..., SpriteFactory]


@dataclass(frozen=True, kw_only=True)
class Theme:
    """A type of scene. An entry that is listed twice is sampled twice as often."""

    probability: float
    backgrounds: list[Callable[..., Background]]
    shapes: list[Shape]
    layouts: list[Callable[..., list[Pose]]]
    foliage_probability: float = 0
    camouflage_probability: float = 0  # of targets in the colour of their surroundings
    mixture_probability: float = 0  # of further species in the targets' layout
    weed_probability: float = 0.15
    max_size_std: float = 0.3  # of log sizes
    size_range: tuple[float, float] = (17, 46)  # pixels


BODY = Shape("round", shapes.sample_body)
KERNEL = Shape("round", partial(shapes.sample_body, is_boxy=True))
RINGS = Shape("rings", shapes.sample_rings)
LEAF = Shape("leaf", shapes.sample_leaf)
STALKED_LEAF = Shape("leaf", partial(shapes.sample_leaf, petiole_length=1.0))
STAR = Shape("radial", compound_shapes.sample_star)
TUFT = Shape("radial", compound_shapes.sample_tuft)
CLUSTER = Shape("cluster", compound_shapes.sample_cluster)
SPIKE = Shape("cluster", compound_shapes.sample_spike)
ALL_SHAPES = [BODY, BODY, BODY, LEAF, RINGS, STAR, TUFT, CLUSTER]

_PLAIN_BACKGROUND, _MOTTLED_BACKGROUND = backgrounds.generate_plain, backgrounds.generate_mottled
_OPEN_BACKGROUNDS = [
    _PLAIN_BACKGROUND,
    _MOTTLED_BACKGROUND,
    _MOTTLED_BACKGROUND,
    backgrounds.generate_structures,
]
_SEPARATE_LAYOUTS = [layouts.arrange_sparse, layouts.arrange_sparse, layouts.arrange_scattered]

THEMES = {
    "seeds": Theme(
        probability=0.13,
        backgrounds=[_PLAIN_BACKGROUND, _PLAIN_BACKGROUND, _PLAIN_BACKGROUND, *_OPEN_BACKGROUNDS],
        shapes=[BODY],
        layouts=[layouts.arrange_heaps],
        mixture_probability=0.55,
        weed_probability=0.03,
        size_range=(12, 44),
    ),
    "assorted": Theme(
        probability=0.09,
        backgrounds=_OPEN_BACKGROUNDS,
        shapes=ALL_SHAPES,
        layouts=[layouts.arrange_heaps, layouts.arrange_bunches, *_SEPARATE_LAYOUTS[1:]],
        foliage_probability=0.1,
        camouflage_probability=0.1,
        mixture_probability=0.4,
    ),
    "fruit": Theme(
        probability=0.21,
        backgrounds=_OPEN_BACKGROUNDS,
        shapes=[BODY],
        layouts=[layouts.arrange_bunches, layouts.arrange_bunches, layouts.arrange_sparse],
        foliage_probability=0.9,
        camouflage_probability=0.3,
        mixture_probability=0.08,
        max_size_std=0.55,
    ),
    "inflorescences": Theme(
        probability=0.14,
        backgrounds=_OPEN_BACKGROUNDS,
        shapes=[CLUSTER, CLUSTER, SPIKE, SPIKE, STAR, TUFT, TUFT, RINGS],
        layouts=_SEPARATE_LAYOUTS,
        foliage_probability=1,
        camouflage_probability=0.25,
        mixture_probability=0.12,
        max_size_std=0.4,
        size_range=(15, 44),
    ),
    "lattices": Theme(
        probability=0.1,
        backgrounds=_OPEN_BACKGROUNDS,
        shapes=[KERNEL, KERNEL, KERNEL, STAR, STAR, BODY, RINGS],
        layouts=[layouts.arrange_lattice],
        foliage_probability=0.15,
        camouflage_probability=0.2,
        mixture_probability=0.12,
    ),
    "cells": Theme(
        probability=0.13,
        backgrounds=[backgrounds.generate_tissue],
        shapes=[*[RINGS] * 5, BODY],
        layouts=[layouts.arrange_sparse, *_SEPARATE_LAYOUTS],
        camouflage_probability=0.85,
        mixture_probability=0.08,
        weed_probability=0.05,
        max_size_std=0.28,
        size_range=(16, 42),
    ),
    "rosettes": Theme(
        probability=0.07,
        backgrounds=_OPEN_BACKGROUNDS,
        shapes=[STALKED_LEAF, STALKED_LEAF, LEAF],
        layouts=[layouts.arrange_rosettes],
        camouflage_probability=0.05,
        size_range=(24, 46),
    ),
    "seedlings": Theme(
        probability=0.06,
        backgrounds=[_MOTTLED_BACKGROUND],
        shapes=[TUFT, TUFT, STAR, CLUSTER],
        layouts=[layouts.arrange_rows, layouts.arrange_rows, layouts.arrange_scattered],
        mixture_probability=0.15,
        weed_probability=0.5,
        max_size_std=0.35,
    ),
    "crowns": Theme(
        probability=0.07,
        backgrounds=[
            backgrounds.generate_structures,
            backgrounds.generate_structures,
            _MOTTLED_BACKGROUND,
        ],
        shapes=[CLUSTER, CLUSTER, STAR],
        layouts=[layouts.arrange_scattered, *_SEPARATE_LAYOUTS],
        camouflage_probability=0.2,
        mixture_probability=0.1,
        max_size_std=0.5,
    ),
}
