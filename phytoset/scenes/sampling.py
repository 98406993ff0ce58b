"""Random scalars, colours and noise fields. Colours are RGB arrays in 0..1."""

import colorsys
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

FloatArray = NDArray[Any]
MIN_BLUR_SIGMA = 0.2  # pixels; a narrower Gaussian has no visible effect


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a sample between `low` and `high` whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_uniform_or_zero(rng: Generator, probability: float, low: float, high: float) -> float:
    """Return a sample of U(`low`, `high`) with probability `probability`, and 0.0 otherwise."""
    return rng.uniform(low, high) if rng.random() < probability else 0.0


def sample_item[T](rng: Generator, items: Sequence[T]) -> T:
    """Return one of `items`, chosen uniformly."""
    return items[int(rng.integers(len(items)))]


def sample_colour(rng: Generator) -> FloatArray:
    """Return a colour whose hue is green, brown or arbitrary with equal probability."""
    hue = rng.choice([rng.uniform(0.17, 0.42), rng.normal(0.07, 0.06), rng.random()])
    saturation = rng.uniform(0, 0.15) if rng.random() < 0.2 else rng.uniform(0.15, 0.9)
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, rng.uniform(0.12, 0.95)), np.float32)


def sample_green(rng: Generator) -> FloatArray:
    """Return a foliage colour."""
    hue, saturation, value = rng.uniform([0.16, 0.2, 0.25], [0.39, 0.8, 0.8])
    return np.array(colorsys.hsv_to_rgb(hue, saturation, value), np.float32)


def sample_brown(rng: Generator) -> FloatArray:
    """Return a colour of soil, straw or seeds."""
    hue, saturation, value = rng.uniform([0.04, 0.08, 0.2], [0.14, 0.6, 0.8])
    return np.array(colorsys.hsv_to_rgb(hue, saturation, value), np.float32)


def jitter_colour(rng: Generator, colour: FloatArray, log_std: float) -> FloatArray:
    """Return `colour` with log-normal noise: `log_std` in brightness, half that per channel."""
    jittered = colour * np.exp(rng.normal(0, log_std) + rng.normal(0, log_std / 2, 3))
    return np.asarray(jittered.clip(0.02, 1), np.float32)


def generate_noise(rng: Generator, side: int, grain: float, stretch: float = 1) -> FloatArray:
    """Return `side` x `side` smooth noise of about unit variance.

    Its blobs are `grain` pixels high and `stretch` times as wide.
    """
    shape = [max(2, min(side, round(side / length))) for length in (grain, grain * stretch)]
    cells = rng.standard_normal(shape, np.float32)
    return np.asarray(cv2.resize(cells, (side, side), interpolation=cv2.INTER_CUBIC))


def generate_fractal_noise(
    rng: Generator, side: int, grain: float, stretch: float = 1
) -> FloatArray:
    """Return three octaves of `generate_noise`, the coarsest with the given `grain`."""
    decay = rng.uniform(0.4, 0.9)
    octaves = (
        decay**octave * generate_noise(rng, side, grain / 2.5**octave, stretch)
        for octave in range(3)
    )
    return np.asarray(sum(octaves) / (1 + decay**2 / 2), np.float32)


def blur_field(field: FloatArray, sigma: float) -> FloatArray:
    """Return `field` convolved with a Gaussian of `sigma` pixels."""
    return np.asarray(cv2.GaussianBlur(field, (0, 0), sigma)) if sigma > MIN_BLUR_SIGMA else field
