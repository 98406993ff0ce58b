"""Unannotated clutter, which a counter must learn to ignore."""

import numpy as np
from numpy.random import Generator

from phytoset.scenes.canvas import ALPHA, HEIGHT, Sprite
from phytoset.scenes.compound_shapes import sample_cluster
from phytoset.scenes.context import SceneContext
from phytoset.scenes.sampling import (
    FloatArray,
    blur_field,
    generate_noise,
    jitter_colour,
    sample_brown,
    sample_colour,
    sample_item,
    sample_log_uniform,
    sample_uniform_or_zero,
)
from phytoset.scenes.shapes import render_sprites, sample_fragment, sample_leaf
from phytoset.scenes.themes import ALL_SHAPES, BODY, LEAF, STAR, TUFT, Shape

MIN_SPRITE_SIZE = 10  # pixels; smaller objects are rendered at this size and then reduced
MAX_LEAF_COUNT, MAX_WEED_PART_COUNT, MAX_CLUTTER_COUNT = 350, 900, 150  # bound the render time


def add_foliage(context: SceneContext, colour: FloatArray) -> None:
    """Paint leaves of `colour` and twigs, most behind the targets and some in front."""
    rng, size = context.style_rng, context.object_size
    leaf_size = size * sample_log_uniform(rng, 0.45, 3.5)
    is_grass = rng.random() < 0.25
    aspect_ratio = sample_log_uniform(rng, *((5, 16) if is_grass else (1.2, 4)))
    leaf_size = min(leaf_size, 1.6 * size) if is_grass else leaf_size
    colours = [colour, colour, jitter_colour(rng, colour, 0.3)]
    leaves = render_sprites(sample_leaf(rng, leaf_size, aspect_ratio), colours, 5)
    count = min(MAX_LEAF_COUNT, context.sample_count(leaf_size, 0.4, 2.5))
    occluder_count = round(count * sample_uniform_or_zero(rng, 0.8, 0, 0.12))
    base = -0.1 * leaf_size
    poses = context.sample_poses(leaf_size, count, base - size, base)
    poses += context.sample_poses(leaf_size, occluder_count, 0, 2 * size)
    context.paint_sprites(leaves, poses, sample_log_uniform(rng, 0.12, 0.45))
    twig_colour = sample_item(rng, [sample_brown(rng), jitter_colour(rng, colour, 0.4)])
    twigs = render_sprites(sample_leaf(rng, size, 40), [twig_colour], 2)
    twig_count = round(sample_uniform_or_zero(rng, 0.6, 0, 9))
    context.paint_sprites(twigs, context.sample_poses(size * 1.3, twig_count, -size, size), 0.2)


def add_other_objects(
    context: SceneContext, target_shape: Shape, scene_colours: list[FloatArray]
) -> None:
    """Paint objects of another family than `target_shape`, or of a very different size."""
    rng, size = context.style_rng, context.object_size
    shape = sample_item(rng, ALL_SHAPES)
    size_range = (0.5, 1.8)
    if shape.family == target_shape.family or rng.random() < 0.3:
        size_range = (0.12, 0.3) if rng.random() < 0.8 else (3, 4.5)
    size *= sample_log_uniform(rng, *size_range)
    similar_colour = jitter_colour(rng, sample_item(rng, scene_colours), 0.25)
    colour = sample_item(rng, [similar_colour, sample_colour(rng)])
    count = min(MAX_CLUTTER_COUNT, context.sample_count(size, 0.01, 0.25) + 1)
    sprites = render_sprites(shape.sample_species(rng, max(size, MIN_SPRITE_SIZE)), [colour], 2)
    context.paint_sprites(sprites, context.sample_poses(size, count, -size / 2, 0), 0.15)


def add_weeds(context: SceneContext, target_colour: FloatArray) -> None:
    """Paint dense patches of small plants in about `target_colour`."""
    rng, size = context.style_rng, context.object_size
    part_size = size * rng.uniform(0.17, 0.45)
    factory = sample_item(rng, [LEAF, BODY, STAR, TUFT]).sample_species(
        rng, max(part_size, MIN_SPRITE_SIZE)
    )
    sprites = render_sprites(factory, [jitter_colour(rng, target_colour, 0.3)], 4)
    field = generate_noise(context.layout_rng, context.side, size * sample_log_uniform(rng, 1, 5))
    is_covered = field > rng.uniform(-0.3, 1)
    poses = context.sample_poses(
        part_size, context.sample_count(part_size, 0.3, 1.5), -size, -size / 3
    )
    poses = [pose for pose in poses if is_covered[int(pose.y), int(pose.x)]]
    context.paint_sprites(sprites, poses[:MAX_WEED_PART_COUNT], 0.25)


def add_colour_decoys(context: SceneContext, target_colour: FloatArray) -> None:
    """Paint irregular patches of about the targets' size, in their colour, white or brown."""
    rng, size = context.style_rng, context.object_size
    patch_size = size * sample_log_uniform(rng, 0.35, 1.3)
    colours = [target_colour, target_colour, np.full(3, 0.9, np.float32), sample_brown(rng)]
    colour = jitter_colour(rng, sample_item(rng, colours), 0.2)
    sprites = render_sprites(sample_fragment(rng, max(patch_size, MIN_SPRITE_SIZE)), [colour], 6)
    count = min(MAX_CLUTTER_COUNT, context.sample_count(patch_size, 0.02, 0.3))
    context.paint_sprites(sprites, context.sample_poses(patch_size, count, -size, -size / 8), 0.2)


def add_hard_negatives(
    context: SceneContext, targets: list[Sprite], background_colour: FloatArray
) -> None:
    """Paint copies of `targets` that are too small or too faint to annotate, and dirt."""
    rng, size = context.style_rng, context.object_size
    if rng.random() < 0.3:
        count = context.sample_count(size, 0.02, 0.3)
        poses = context.sample_poses(size * rng.uniform(0.15, 0.3), count, -size, 0)
        context.paint_sprites(targets, poses, 0.2)
    if rng.random() < 0.3:
        colour = background_colour * sample_log_uniform(rng, 0.15, 1.6)
        dirt = render_sprites(sample_cluster(rng, size / 2), [colour], 2)
        count = context.sample_count(size, 0.02, 0.25)
        poses = context.sample_poses(size * rng.uniform(0.15, 0.45), count, -size, -size / 2)
        context.paint_sprites(dirt, poses, 0.3)
    if rng.random() < 0.3:
        count = context.sample_count(size, 0.02, 0.2)
        faded = [_fade_sprite(rng, sprite) for sprite in targets[:4]]
        context.paint_sprites(faded, context.sample_poses(size * 0.8, count, -size, -size / 2), 0.2)


def _fade_sprite(rng: Generator, sprite: Sprite) -> Sprite:
    """Return a blurred, flat, translucent part of `sprite`."""
    planes = blur_field(sprite.planes, sprite.size * rng.uniform(0.04, 0.12)).copy()
    planes[..., HEIGHT] *= 0.2
    planes[..., ALPHA] *= rng.uniform(0.3, 0.7)
    planes[: round(len(planes) * rng.uniform(0, 0.55)), :, ALPHA] = 0
    return Sprite(planes, sprite.size)
