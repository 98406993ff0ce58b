"""Species with a single outline.

A `sample_*` function draws the parameters of a species whose objects are `size` pixels across,
and returns a factory that renders one more individual, in a given colour, at each call.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from phytoset.scenes.canvas import Sprite
from phytoset.scenes.sampling import (
    FloatArray,
    generate_noise,
    sample_colour,
    sample_item,
    sample_log_uniform,
    sample_uniform_or_zero,
)

SpriteFactory = Callable[[FloatArray], Sprite]


@dataclass(frozen=True, kw_only=True)
class Outline:
    """A deformed superellipse."""

    size: float
    aspect_ratio: float
    exponent: float  # 1 is a rhombus, 2 an ellipse, and more approaches a rectangle
    taper: float = 0
    roughness: float
    bend_std: float = 0.05
    margin: float = 0  # extra length of the sprite, in half-lengths
    lobe_count: int = 0
    lobe_depth: float = 0  # as a fraction of the radius

    def sample_coordinates(self, rng: Generator) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each pixel's x, y and radius in one individual; the edge has radius 1."""
        stretch = math.sqrt(self.aspect_ratio * rng.lognormal(0, 0.12))
        max_x, max_y = 1.15 + self.margin + self.lobe_depth, 1.35 + self.bend_std
        x, unbent_y = np.meshgrid(
            np.linspace(-max_x, max_x, max(6, round(max_x * self.size * stretch)), dtype="f4"),
            np.linspace(-max_y, max_y, max(6, round(max_y * self.size / stretch)), dtype="f4"),
        )
        y = (unbent_y + rng.normal(0, self.bend_std) * (x**2 - 0.5)) / (1 - self.taper * np.tanh(x))
        radius = (abs(x) ** self.exponent + abs(y) ** self.exponent) ** (1 / self.exponent)
        if self.lobe_depth:
            radius *= 1 - self.lobe_depth * np.cos(self.lobe_count * np.arctan2(y, x))
        return x, y, radius * (1 + self.roughness * _generate_texture(rng, radius, self.size / 3))


def sample_body(rng: Generator, size: float, *, is_boxy: bool = False) -> SpriteFactory:
    """Return a fruit or a seed, or with `is_boxy` a kernel on a cob."""
    elongation = 1.2 * sample_uniform_or_zero(rng, 0.7, 0, 1) ** 2
    outline = Outline(
        size=size,
        aspect_ratio=1 + elongation + sample_uniform_or_zero(rng, 0.12, 0, 3),
        exponent=rng.uniform(2, 4) if is_boxy else rng.uniform(1.7, 2.4),
        taper=sample_uniform_or_zero(rng, 0.4, 0, 0.35),
        roughness=sample_log_uniform(rng, 0.01, 0.08),
        lobe_count=sample_item(rng, [3, 3, 4, 5]),
        lobe_depth=sample_uniform_or_zero(rng, 0.2, 0.04, 0.14),
    )
    speckle, speckle_grain = sample_uniform_or_zero(rng, 0.5, 0, 0.25), size / rng.uniform(6, 16)
    blush, blush_colour = sample_uniform_or_zero(rng, 0.35, 0.2, 0.6), sample_colour(rng)
    spot_radius = sample_uniform_or_zero(rng, 0.25, 0.1, 0.35)
    crease = sample_uniform_or_zero(rng, 0.2, -0.7, 0.4)
    stripes, stripe_frequency = sample_uniform_or_zero(rng, 0.12, 0.05, 0.3), rng.uniform(6, 16)
    thickness = rng.uniform(0.1, 0.5)

    def render_sprite(colour: FloatArray) -> Sprite:
        x, y, radius = outline.sample_coordinates(rng)
        blend = (blush * _generate_texture(rng, radius, size / 1.5)).clip(0, 1)[..., None]
        shade = 1 + speckle * _generate_texture(rng, radius, speckle_grain)
        shade += stripes * np.cos(stripe_frequency * y)
        if rng.random() < 0.7:  # the other individuals lie with the crease facing down
            shade += crease * np.exp(-(((y - rng.normal(0, 0.2)) / 0.12) ** 2))
        spot_x, spot_y = rng.uniform(-0.6, 0.6, 2)
        shade[np.hypot(x - spot_x, y - spot_y) < spot_radius] *= 0.5
        surface = (colour + blend * (blush_colour - colour)) * shade[..., None]
        return _create_sprite(surface, thickness * _compute_dome(radius), radius, size)

    return render_sprite


def sample_leaf(
    rng: Generator, size: float, aspect_ratio: float | None = None, petiole_length: float = 0
) -> SpriteFactory:
    """Return a leaf, with a petiole of `petiole_length` half-lengths that points to -x."""
    aspect_ratio = aspect_ratio or sample_log_uniform(rng, 1.1, 3.5)
    outline = Outline(
        size=size,
        aspect_ratio=aspect_ratio,
        exponent=rng.uniform(1.35, 2.1),
        taper=rng.uniform(-0.3, 0.4),
        roughness=sample_log_uniform(rng, 0.015, 0.1),
        bend_std=0.25 if aspect_ratio < 5 else 0.6,
        margin=petiole_length,
        lobe_count=sample_item(rng, [3, 5, 5, 7, 15]),
        lobe_depth=sample_uniform_or_zero(rng, 0.2, 0.04, 0.18) * (aspect_ratio < 2),
    )
    midrib = sample_uniform_or_zero(rng, 0.8, -0.15, 0.5)
    veins, vein_frequency = sample_uniform_or_zero(rng, 0.5, -0.1, 0.25), rng.uniform(10, 25)
    fold = sample_uniform_or_zero(rng, 0.6, 0, 0.15)
    wrinkles = sample_uniform_or_zero(rng, 0.5, 0, 0.025)

    def render_sprite(colour: FloatArray) -> Sprite:
        x, y, radius = outline.sample_coordinates(rng)
        shade = 1 + midrib * np.exp(-((y / 0.07) ** 2))
        shade += 0.1 * _generate_texture(rng, radius, size / 2)
        shade += veins * np.cos(vein_frequency * (x - 0.5 * abs(y))).clip(0) ** 4
        shade *= 1 + rng.normal(0, fold) * np.sign(y) + rng.normal(0, 0.1) * x
        height = 0.06 * _compute_dome(radius) + fold * abs(y).clip(0, 1)
        height += wrinkles * _generate_texture(rng, radius, size / 6)
        if petiole_length:
            radius = np.where((x < 0) & (abs(y) < 0.11), radius.clip(0, 0.9), radius)
        return _create_sprite(colour * shade[..., None], height, radius, size)

    return render_sprite


def sample_rings(rng: Generator, size: float) -> SpriteFactory:
    """Return a stoma, a cell or a flower head: concentric bands that may be translucent."""
    outline = Outline(
        size=size,
        aspect_ratio=sample_log_uniform(rng, 1, 2.6),
        exponent=rng.uniform(1.8, 3),
        roughness=sample_log_uniform(rng, 0.01, 0.07),
    )
    bands = rng.normal(0, 0.35, rng.integers(3, 8))
    band_std = rng.uniform(0.05, 0.2)
    slit_width = sample_uniform_or_zero(rng, 0.7, 0.08, 0.35)
    slit_shade = sample_item(rng, [0.4, 0.6, 1.5])
    ripple = sample_uniform_or_zero(rng, 0.6, 0.02, 0.1)
    opacity = sample_item(rng, [1, rng.uniform(0.5, 1)])

    def render_sprite(colour: FloatArray) -> Sprite:
        x, y, radius = outline.sample_coordinates(rng)
        log_shades = (bands + rng.normal(0, band_std, len(bands))) * rng.uniform(0.5, 1.2)
        profile = np.interp(radius, np.linspace(0, 1, len(bands)), log_shades)
        shade = np.exp(profile) + 0.08 * _generate_texture(rng, radius, size / 6)
        if slit_width:
            shade[np.hypot(x / 0.6, y / (slit_width * rng.uniform(0.4, 1.4))) < 1] *= slit_shade
        height = ripple * (_compute_dome(radius) + 2 * profile).clip(0)
        return _create_sprite(colour * shade[..., None], height, radius, size, opacity)

    return render_sprite


def sample_fragment(rng: Generator, size: float) -> SpriteFactory:
    """Return an irregular flat patch: a stone, debris, a sun fleck or a gap in a canopy."""
    outline = Outline(
        size=size,
        aspect_ratio=sample_log_uniform(rng, 1.2, 5),
        exponent=rng.uniform(0.9, 1.6),
        taper=0.4,
        roughness=rng.uniform(0.2, 0.45),
        bend_std=0.4,
    )

    def render_sprite(colour: FloatArray) -> Sprite:
        _, _, radius = outline.sample_coordinates(rng)
        shade = 1 + 0.12 * _generate_texture(rng, radius, size / 4)
        return _create_sprite(colour * shade[..., None], 0.03 * _compute_dome(radius), radius, size)

    return render_sprite


def render_sprites(factory: SpriteFactory, colours: list[FloatArray], count: int) -> list[Sprite]:
    """Return `count` individuals, which cycle through `colours`."""
    return [factory(colours[index % len(colours)]) for index in range(count)]


def _generate_texture(rng: Generator, template: FloatArray, grain: float) -> FloatArray:
    rows, columns = template.shape
    return generate_noise(rng, max(rows, columns), grain)[:rows, :columns]


def _compute_dome(radius: FloatArray) -> FloatArray:
    return np.asarray(np.sqrt((1 - radius**2).clip(0)))


def _create_sprite(
    colour: FloatArray, height: FloatArray, radius: FloatArray, size: float, opacity: float = 1
) -> Sprite:
    alpha = ((1 - radius) * size / 2 + 0.5).clip(0, 1) * opacity
    return Sprite(np.dstack([colour, height, alpha]).astype(np.float32), size)
