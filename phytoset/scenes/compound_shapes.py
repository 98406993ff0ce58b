"""Species that consist of several parts. The functions follow the convention of `shapes`."""

import math

import numpy as np
from numpy.random import Generator

from phytoset.scenes.canvas import COLOUR, Canvas, Pose, Sprite, paint_sprite
from phytoset.scenes.sampling import (
    FloatArray,
    blur_field,
    sample_colour,
    sample_log_uniform,
    sample_uniform_or_zero,
)
from phytoset.scenes.shapes import SpriteFactory, sample_body, sample_leaf


def sample_star(rng: Generator, size: float) -> SpriteFactory:
    """Return blades or petals around a centre: a flower or a palm."""
    blade_count = round(sample_log_uniform(rng, 3, 26))
    aspect_ratio = max(1.2, blade_count / 3 * rng.uniform(0.7, 1.6))
    render_blade = sample_leaf(rng, size / 2 / aspect_ratio**0.5, aspect_ratio)
    render_disc, disc_colour = sample_body(rng, size / 4), sample_colour(rng)
    disc_size = size * sample_uniform_or_zero(rng, 0.5, 0.1, 0.35)
    irregularity = rng.uniform(0.03, 0.25)

    def render_sprite(colour: FloatArray) -> Sprite:
        parts, blade = [], render_blade(colour)
        for index in range(blade_count):
            angle = 2 * math.pi * (index + rng.normal(0, irregularity * 2)) / blade_count
            length = size / 2 * max(0.2, 1 - abs(rng.normal(0, irregularity)))
            parts.append((blade, _create_radial_pose(rng, length, angle, aspect_ratio)))
        if disc_size:
            parts.append((render_disc(disc_colour), Pose(0, 0, disc_size, 0, size / 10)))
        return _merge_parts(rng, parts, size, 1.2)

    return render_sprite


def sample_tuft(rng: Generator, size: float) -> SpriteFactory:
    """Return a few unequal blades, whose number varies: a seedling, a tassel or a blossom."""
    mean_blade_count = sample_log_uniform(rng, 2.5, 8)
    aspect_ratio = max(1.2, mean_blade_count * sample_log_uniform(rng, 0.4, 2))
    render_blade = sample_leaf(rng, size / 2 / aspect_ratio**0.5, aspect_ratio)
    arc = 2 * math.pi * min(1, rng.uniform(0.4, 1.8))

    def render_sprite(colour: FloatArray) -> Sprite:
        blade_count = max(2, round(mean_blade_count * rng.uniform(0.6, 1.4)))
        parts, blade = [], render_blade(colour)
        for index in range(blade_count):
            angle = arc * (index + rng.normal(0, 0.3)) / blade_count
            length = size * rng.uniform(0.35, 0.75)
            parts.append((blade, _create_radial_pose(rng, length, angle, aspect_ratio)))
        return _merge_parts(rng, parts, size, 1.6)

    return render_sprite


def sample_cluster(rng: Generator, size: float, aspect_ratio: float | None = None) -> SpriteFactory:
    """Return many small parts that count as one object: a panicle, a bunch or a tree crown."""
    stretch = math.sqrt(aspect_ratio or 1 + sample_uniform_or_zero(rng, 0.5, 0, 2))
    part_size = size * sample_log_uniform(rng, 0.14, 0.33)
    render_part = sample_body(rng, part_size)
    part_count = round(rng.uniform(0.8, 1.5) * (size / part_size) ** 2)
    taper = sample_uniform_or_zero(rng, 0.4, 0, 0.6)

    def render_sprite(colour: FloatArray) -> Sprite:
        parts, part = [], render_part(colour)
        for squared_radius, turn in rng.random((part_count, 2)).tolist():
            radius, angle = math.sqrt(squared_radius), 2 * math.pi * turn
            x, y = radius * math.cos(angle), radius * math.sin(angle)
            y *= 1 - taper * x
            elevation = size * 0.3 * math.sqrt(1 - squared_radius)
            position = 0.43 * size * x * stretch, 0.43 * size * y / stretch
            parts.append((part, Pose(*position, part_size, y, elevation)))
        return _merge_parts(rng, parts, size, 1.25 * stretch)

    return render_sprite


def sample_spike(rng: Generator, size: float) -> SpriteFactory:
    """Return an elongated cluster: a cereal ear or a catkin."""
    return sample_cluster(rng, size, aspect_ratio=rng.uniform(2.5, 6))


def _create_radial_pose(rng: Generator, length: float, angle: float, aspect_ratio: float) -> Pose:
    x, y = length / 2 * math.cos(angle), length / 2 * math.sin(angle)
    return Pose(x, y, length / aspect_ratio**0.5, angle, rng.random())


def _merge_parts(
    rng: Generator, parts: list[tuple[Sprite, Pose]], size: float, relative_side: float
) -> Sprite:
    side = round(size * relative_side) + 2
    mean_colour = parts[0][0].planes[..., COLOUR].mean(axis=(0, 1))
    canvas = Canvas.from_background(
        np.tile(mean_colour, (side, side, 1)), np.zeros((side, side), np.float32)
    )
    log_tints = rng.normal(0, 0.14, (len(parts), 1)) + rng.normal(0, 0.05, (len(parts), 3))
    for (sprite, pose), tint in zip(parts, np.exp(log_tints).astype(np.float32), strict=True):
        centred_pose = pose._replace(x=pose.x + side / 2, y=pose.y + side / 2)
        paint_sprite(canvas, sprite, centred_pose, tint, instance_id=1)
    alpha = blur_field(canvas.instance_ids.astype(np.float32), 0.5)
    return Sprite(np.dstack([canvas.colour, canvas.depth.clip(0) / size, alpha]), size)
