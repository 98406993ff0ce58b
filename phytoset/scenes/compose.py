"""Scene composition: target objects among other species and clutter."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from phytoset.scenes import camera, distractors
from phytoset.scenes.canvas import Canvas, Pose, Sprite
from phytoset.scenes.context import Role, SceneContext
from phytoset.scenes.sampling import (
    FloatArray,
    jitter_colour,
    sample_brown,
    sample_colour,
    sample_green,
    sample_item,
    sample_log_uniform,
)
from phytoset.scenes.shapes import SpriteFactory, render_sprites
from phytoset.scenes.themes import ALL_SHAPES, THEMES, Shape

SUPERSAMPLING = 1.25  # canvas pixels per image pixel
MIN_VISIBILITY = 0.25  # visible fraction of an annotated object
MIN_BORDER_VISIBILITY = 0.5  # the same, for an object that the image border cuts
SPRITE_COUNT = 7  # distinct individuals of a species; the rest are transformed copies
MIN_TARGET_COUNT = 3  # in a mixture


class Scene(NamedTuple):
    """An image and its annotated objects."""

    pixels: NDArray[np.uint8]
    boxes: NDArray[np.float64]  # x0, y0, x1, y1 of each object's visible part, in pixels
    visibility: NDArray[np.float64]  # the visible fraction of each object
    roles: NDArray[np.int64]  # values of `Role`


class Species(NamedTuple):
    """A species that shares the targets' layout."""

    sprites: list[Sprite]
    relative_size: float
    role: Role


def generate_scene(seed: int, side: int, *, variant: int = 0, is_empty: bool = False) -> Scene:
    """Return a scene that depends only on the arguments.

    Args:
        seed: Selects the species, background, clutter and lighting.
        side: Width and height of the image, in pixels.
        variant: Selects the arrangement, like another photograph of the same field.
        is_empty: Whether to omit the targets and the lookalikes.
    """
    rng, layout_rng = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1, variant])
    theme_name = rng.choice(list(THEMES), p=[theme.probability for theme in THEMES.values()])
    theme = THEMES[theme_name]
    size, canvas_side = SUPERSAMPLING * rng.uniform(*theme.size_range), round(side * SUPERSAMPLING)
    shape = sample_item(rng, theme.shapes)
    is_green_plant = theme_name in ("rosettes", "seedlings", "crowns") and rng.random() < 0.7
    surround_colour = sample_brown(rng) if rng.random() < 0.25 else sample_colour(rng)
    background = sample_item(rng, theme.backgrounds)(rng, canvas_side, size, surround_colour)
    fields = (np.array(np.rot90(field, 2 * variant), np.float32, order="C") for field in background)
    context = SceneContext(Canvas.from_background(*fields), size, rng, layout_rng)

    if rng.random() < theme.foliage_probability:
        surround_colour = sample_green(rng) if rng.random() < 0.8 else sample_colour(rng)
        distractors.add_foliage(context, surround_colour)
    colour = sample_green(rng) if is_green_plant else sample_colour(rng)
    if rng.random() < theme.camouflage_probability:
        colour = jitter_colour(rng, surround_colour, 0.22)
    for _ in range(rng.choice(3, p=[0.45, 0.43, 0.12])):
        distractors.add_other_objects(context, shape, [colour, surround_colour])
    if rng.random() < theme.weed_probability:
        distractors.add_weeds(context, colour)
    if rng.random() < 0.15 + 0.3 * theme.foliage_probability:
        distractors.add_colour_decoys(context, colour)

    is_mixture = rng.random() < theme.mixture_probability
    factory = shape.sample_species(rng, size)
    targets = _render_targets(rng, shape, factory, size, colour, 0.15 if is_mixture else 0.5)
    distractors.add_hard_negatives(context, targets, surround_colour)
    other_species = [
        _sample_other_species(rng, shape, factory, size, colour)
        for _ in range(is_mixture * sample_item(rng, [1, 1, 1, 2, 3]))
    ]
    size_std = theme.max_size_std * rng.uniform(0.2, 1)
    poses = sample_item(rng, theme.layouts)(layout_rng, canvas_side, size, size_std)
    _paint_species(context, [Species(targets, 1, Role.TARGET), *other_species], poses, is_empty)

    radiance = camera.render_lighting(context.canvas, size, rng, layout_rng)
    pixels = camera.simulate_camera(radiance, side, size / SUPERSAMPLING, rng, layout_rng)
    return _annotate_scene(context, pixels)


def _render_targets(
    rng: Generator,
    shape: Shape,
    factory: SpriteFactory,
    size: float,
    colour: FloatArray,
    variation_probability: float,
) -> list[Sprite]:
    """Return individuals that may vary in colour, as ripening fruit does, and in form."""
    colours = [colour]
    if shape.family == "round" and rng.random() < variation_probability:
        ripe_colour = sample_colour(rng)
        blends = np.append(1, rng.random(rng.integers(4))).astype(np.float32)
        colours += [colour + blend * (ripe_colour - colour) for blend in blends]
    sprites = render_sprites(factory, colours, SPRITE_COUNT)
    if shape.family != "leaf" and rng.random() < variation_probability / 2:
        sprites += render_sprites(shape.sample_species(rng, size), colours, 3)
    return sprites


def _sample_other_species(
    rng: Generator, shape: Shape, factory: SpriteFactory, size: float, colour: FloatArray
) -> Species:
    """Return the targets' form in another colour, or another form in any colour."""
    if rng.random() < 0.15:
        sprites = render_sprites(factory, [sample_colour(rng)], SPRITE_COUNT)
        return Species(sprites, 1, Role.LOOKALIKE)
    other_shape = shape if rng.random() < 0.65 else sample_item(rng, ALL_SHAPES)
    relative_size = sample_log_uniform(rng, 0.65, 1.3)
    other_colour = jitter_colour(rng, colour, 0.25) if rng.random() < 0.65 else sample_colour(rng)
    other_factory = other_shape.sample_species(rng, size * relative_size)
    role = Role.LOOKALIKE if other_shape.family == shape.family else Role.DISTRACTOR
    return Species(render_sprites(other_factory, [other_colour], SPRITE_COUNT), relative_size, role)


def _paint_species(
    context: SceneContext, species: list[Species], poses: list[Pose], is_empty: bool
) -> None:
    """Divide `poses` among `species`, of which the first is the target."""
    tint_std = sample_log_uniform(context.style_rng, 0.03, 0.28)
    target_fraction = sample_log_uniform(context.style_rng, 0.05, 0.85)
    indices = np.zeros(len(poses), int)
    if len(species) > 1:
        indices = context.layout_rng.integers(1, len(species), len(poses))
        target_count = max(MIN_TARGET_COUNT, round(target_fraction * len(poses)))
        indices[context.layout_rng.permutation(len(poses))[:target_count]] = 0
    for index, (sprites, relative_size, role) in enumerate(species):
        if role == Role.DISTRACTOR or not is_empty:
            selected = (poses[position] for position in np.flatnonzero(indices == index))
            resized = [pose._replace(size=pose.size * relative_size) for pose in selected]
            context.paint_sprites(sprites, resized, tint_std, role)


def _annotate_scene(context: SceneContext, pixels: NDArray[np.uint8]) -> Scene:
    instance_ids, count = context.canvas.instance_ids, len(context.areas)
    visible_areas = np.bincount(instance_ids.ravel(), minlength=count + 1)[1:]
    visibility = visible_areas / np.maximum(context.areas, 1)
    border = np.concatenate([instance_ids[[0, -1]], instance_ids.T[[0, -1]]])
    is_cut = np.isin(np.arange(count) + 1, border)
    indices = np.flatnonzero(visibility >= np.where(is_cut, MIN_BORDER_VISIBILITY, MIN_VISIBILITY))
    windows = ndimage.find_objects(instance_ids, count)
    annotated_windows = filter(None, (windows[index] for index in indices))
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in annotated_windows]
    roles = np.array(context.roles, np.int64)[indices]
    return Scene(pixels, np.reshape(boxes, (-1, 4)) / SUPERSAMPLING, visibility[indices], roles)
