"""Procedural plant scenes, with the outline of every object."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

FloatArray = NDArray[np.float64]
Colour = tuple[int, int, int]
IMAGE_SIDE = 448  # px
SUPERSAMPLING_FACTOR = 2
CANVAS_SIDE = IMAGE_SIDE * SUPERSAMPLING_FACTOR
DISTRACTOR_COUNT = 110
OUTLINE_VERTEX_COUNT = 72
GOLDEN_ANGLE = 2.39996  # radians


class DemoScene(NamedTuple):
    """A generated image, and each object's outline as an array of (x, y) in pixels."""

    image: Image.Image
    outlines: list[FloatArray]


@dataclass(frozen=True)
class SceneStyle:
    """The appearance of one kind of object and of its background."""

    background_colour: Colour
    object_colour: Colour
    radius: float  # px
    count_range: tuple[int, int]  # The upper bound is exclusive.
    aspect_ratio: float = 1.0
    lobe_count: int = 0
    centre_colour: Colour | None = None  # Of a pore, a disc or a growing point.
    midrib: bool = False
    distractor_colour: Colour | None = None  # Of leaves, weeds or cells that are not counted.
    aligned: bool = False
    rosette: bool = False


class ObjectPose(NamedTuple):
    """An object's centre and radius in pixels, and its orientation in radians."""

    centre: FloatArray
    radius: float
    angle: float


def draw_scene(style: SceneStyle, rng: Generator, count: int | None = None) -> DemoScene:
    """Draw a scene of at most `count` objects. By default, sample it from `style.count_range`."""
    count = int(rng.integers(*style.count_range)) if count is None else count
    canvas = _draw_background(style.background_colour, rng)
    draw = ImageDraw.Draw(canvas)
    if colour := style.distractor_colour:
        distractor = SceneStyle(colour, colour, 0, (0, 0), aspect_ratio=2.6, midrib=True)
        for centre in rng.uniform(0, IMAGE_SIDE, (DISTRACTOR_COUNT, 2)):
            angle = 0 if style.aligned else rng.uniform(0, np.pi)
            pose = ObjectPose(centre, style.radius * rng.uniform(0.7, 1.5), angle)
            _draw_object(draw, distractor, pose, rng)
    if style.rosette:
        poses = _sample_rosette_poses(style, count, rng)
        for pose in poses:
            petiole = [CANVAS_SIDE / 2, CANVAS_SIDE / 2, *(pose.centre * SUPERSAMPLING_FACTOR)]
            draw.line(petiole, style.object_colour, width=5 * SUPERSAMPLING_FACTOR)
    else:
        poses = _sample_disjoint_poses(style, count, rng)
    outlines = [_draw_object(draw, style, pose, rng) for pose in poses]
    pixels = np.asarray(canvas.reduce(SUPERSAMPLING_FACTOR).filter(ImageFilter.GaussianBlur(0.6)))
    noisy_pixels = pixels * rng.uniform(0.85, 1.1) + rng.normal(0, 4, pixels.shape)
    return DemoScene(Image.fromarray(noisy_pixels.clip(0, 255).astype(np.uint8)), outlines)


def _draw_background(colour: Colour, rng: Generator) -> Image.Image:
    octaves = (
        Image.fromarray(rng.normal(0, 0.06, (cell_count, cell_count)).astype(np.float32))
        for cell_count in (4, 16, 64)
    )
    gain = 1 + sum(np.asarray(octave.resize((CANVAS_SIDE, CANVAS_SIDE))) for octave in octaves)
    return Image.fromarray(np.multiply.outer(gain, colour).clip(0, 255).astype(np.uint8))


def _sample_disjoint_poses(style: SceneStyle, count: int, rng: Generator) -> list[ObjectPose]:
    """Return up to `count` poses by rejection sampling, so that no two objects touch."""
    radius = style.radius * rng.uniform(0.85, 1.15)
    margin = 1.2 * radius * style.aspect_ratio**0.5
    poses: list[ObjectPose] = []
    for centre in rng.uniform(margin, IMAGE_SIDE - margin, (40 * count, 2)):
        if len(poses) < count and all(np.hypot(*(centre - p.centre)) > 2 * margin for p in poses):
            angle = rng.normal(0, 0.08) if style.aligned else rng.uniform(0, np.pi)
            poses.append(ObjectPose(centre, radius * rng.uniform(0.8, 1.1), angle))
    return poses


def _sample_rosette_poses(style: SceneStyle, count: int, rng: Generator) -> list[ObjectPose]:
    """Return the poses of leaves a golden angle apart, the oldest and largest first."""
    start_angle = rng.uniform(0, 2 * np.pi)
    poses = []
    for index in range(count):
        age = 1 - 0.7 * index / count
        angle = start_angle + GOLDEN_ANGLE * index + rng.normal(0, 0.06)
        offset = 3.0 * style.radius * age**1.6 * np.array([np.cos(angle), np.sin(angle)])
        poses.append(ObjectPose(IMAGE_SIDE / 2 + offset, style.radius * age, angle))
    return poses


def _draw_object(
    draw: ImageDraw.ImageDraw, style: SceneStyle, pose: ObjectPose, rng: Generator
) -> FloatArray:
    """Draw one object, shaded from a dark edge to a bright centre, and return its outline."""
    angles = np.linspace(0, 2 * np.pi, OUTLINE_VERTEX_COUNT, endpoint=False)
    radii = pose.radius * (1 + 0.04 * np.sin(3 * angles + rng.uniform(0, 6)))
    radii *= 0.78 + 0.22 * np.cos(style.lobe_count * angles)
    direction = np.array([np.cos(pose.angle), np.sin(pose.angle)])
    major_axis = direction * style.aspect_ratio**0.5
    minor_axis = direction[::-1] * (-1, 1) / style.aspect_ratio**0.5
    offsets = np.outer(radii * np.cos(angles), major_axis)
    offsets += np.outer(radii * np.sin(angles), minor_axis)
    colour = np.array(style.object_colour) * rng.uniform(0.85, 1.15) + rng.normal(0, 5, 3)

    def map_to_canvas(points: FloatArray) -> list[float]:
        return list((points + pose.centre).ravel() * SUPERSAMPLING_FACTOR)

    def scale_colour(gain: float) -> tuple[int, ...]:
        return tuple((colour * gain).clip(0, 255).astype(int))

    for scale in np.linspace(1, 0.2, 7):
        highlight_offset = (scale - 1) * pose.radius * 0.18
        vertices = map_to_canvas(offsets * scale + highlight_offset)
        draw.polygon(vertices, fill=scale_colour(1.25 - 0.55 * scale**2))
    if style.centre_colour:
        draw.polygon(map_to_canvas(offsets * 0.45), fill=style.centre_colour)
    if style.midrib:
        endpoints = map_to_canvas(offsets[[0, OUTLINE_VERTEX_COUNT // 2]] * 0.9)
        draw.line(endpoints, fill=scale_colour(1.3), width=SUPERSAMPLING_FACTOR)
    outline: FloatArray = (offsets + pose.centre).clip(0, IMAGE_SIDE)
    return outline
