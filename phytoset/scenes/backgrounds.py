"""Background generators.

Each takes a generator, the canvas `side`, the targets' `size` and a base `colour`, and returns
a colour field and a relief field.
"""

import cv2
import numpy as np
from numpy.random import Generator

from phytoset.scenes.sampling import (
    FloatArray,
    blur_field,
    generate_fractal_noise,
    generate_noise,
    jitter_colour,
    sample_colour,
    sample_item,
    sample_log_uniform,
    sample_uniform_or_zero,
)

Background = tuple[FloatArray, FloatArray]


def generate_plain(rng: Generator, side: int, size: float, colour: FloatArray) -> Background:
    """Return paper, a tray or the sky."""
    shade = 1 + sample_log_uniform(rng, 0.005, 0.06) * generate_fractal_noise(rng, side, side / 2)
    return shade[..., None] * colour, np.zeros_like(shade)


def generate_mottled(rng: Generator, side: int, size: float, colour: FloatArray) -> Background:
    """Return soil, moss, bark or a distant canopy."""
    stretch = 1 + sample_uniform_or_zero(rng, 0.25, 1, 8)
    patches = generate_fractal_noise(rng, side, size * sample_log_uniform(rng, 0.3, 5), stretch)
    blend = (patches * sample_log_uniform(rng, 0.2, 3) + 0.3).clip(0, 1)
    second_colour = sample_colour(rng) if rng.random() < 0.3 else jitter_colour(rng, colour, 0.4)
    blended = colour + blend[..., None] * (second_colour - colour)
    grain = generate_fractal_noise(rng, side, size * sample_log_uniform(rng, 0.1, 0.8), stretch)
    shade = np.exp(sample_log_uniform(rng, 0.03, 0.35) * grain)
    return blended * shade[..., None], grain * sample_uniform_or_zero(rng, 0.6, 0, 2)


def generate_tissue(rng: Generator, side: int, size: float, colour: FloatArray) -> Background:
    """Return cell walls: lobed cells, polygonal cells, or rows of long cells between veins."""
    pattern = sample_item(rng, ["lobed", "polygonal", "rows"])
    cell_size = size * sample_log_uniform(rng, 0.4, 2.2)
    stretch = sample_log_uniform(rng, 2, 7) if pattern == "rows" else 1
    regions: FloatArray
    if pattern == "lobed":
        lobes = generate_noise(rng, side, cell_size / 2.5)
        regions = generate_noise(rng, side, cell_size) + rng.uniform(0.3, 0.8) * lobes > 0
    else:
        is_interior = rng.random((side, round(side / stretch))) > stretch**0.5 / cell_size**2
        _, labels = cv2.distanceTransformWithLabels(is_interior.astype(np.uint8), cv2.DIST_L2, 3)
        regions = cv2.resize(labels, (side, side), interpolation=cv2.INTER_NEAREST)
    edges = (regions != np.roll(regions, 1, 0)) | (regions != np.roll(regions, 1, 1))
    wall_width = size * sample_log_uniform(rng, 0.025, 0.09)
    walls = blur_field(edges.astype(np.float32), wall_width) * wall_width * 2
    walls *= 1 + rng.uniform(0.2, 0.6) * generate_noise(rng, side, size * rng.uniform(0.4, 2))
    shade = sample_item(rng, [-1, 1]) * rng.uniform(0.1, 0.7) * walls
    texture = generate_fractal_noise(rng, side, size / 2, stretch)
    shade += sample_log_uniform(rng, 0.02, 0.15) * texture
    papillae = (generate_noise(rng, side, size * rng.uniform(0.08, 0.2)) - 1).clip(0)
    shade += sample_uniform_or_zero(rng, 0.3, -0.4, 0.4) * papillae
    veins = generate_fractal_noise(rng, side, size * 0.8, 40) * rng.uniform(0.05, 0.25)
    tint = 1 + veins[..., None] * rng.uniform(0.3, 1.3, 3).astype(np.float32) * (pattern == "rows")
    return np.exp(shade)[..., None] * tint * colour, walls * sample_uniform_or_zero(rng, 0.6, -4, 4)


def generate_structures(rng: Generator, side: int, size: float, colour: FloatArray) -> Background:
    """Return roofs, roads, pots and labels on a plain or mottled background."""
    field, relief = sample_item(rng, [generate_plain, generate_mottled])(rng, side, size, colour)
    field, angle = np.ascontiguousarray(field, np.float32), rng.uniform(0, 90)
    for _ in range(round(sample_log_uniform(rng, 2, 70))):
        fill = sample_colour(rng) if rng.random() < 0.3 else jitter_colour(rng, colour, 0.5)
        x, y = rng.integers(side, size=2).tolist()
        if rng.random() < 0.1:
            thickness = round(size * sample_log_uniform(rng, 0.1, 1)) + 1
            cv2.circle(field, (x, y), round(side * rng.uniform(0.2, 0.6)), fill.tolist(), thickness)
            continue
        sides = size * sample_log_uniform(rng, 0.1, 4), size * sample_log_uniform(rng, 0.5, 12)
        corners = cv2.boxPoints(((x, y), sides, angle + sample_item(rng, [0, 90])))
        cv2.fillConvexPoly(field, corners.astype(np.int32), fill.tolist())
    return field * (1 + 0.04 * generate_noise(rng, side, 3))[..., None], relief
