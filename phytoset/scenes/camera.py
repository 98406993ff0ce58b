"""Lighting, and the effects of a lens and a sensor.

`style_rng` decides the type and strength of each effect, and `layout_rng` where it falls.
"""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from phytoset.scenes.canvas import Canvas
from phytoset.scenes.sampling import (
    FloatArray,
    blur_field,
    generate_fractal_noise,
    generate_noise,
    sample_log_uniform,
    sample_uniform_or_zero,
)


def render_lighting(
    canvas: Canvas, object_size: float, style_rng: Generator, layout_rng: Generator
) -> FloatArray:
    """Return the RGB radiance of `canvas`, with shading, shadows and specular highlights."""
    rng = style_rng
    relief = blur_field(canvas.relief, rng.uniform(0.6, 1.5))
    slope_y, slope_x = (np.asarray(slope).clip(-2.5, 2.5) for slope in np.gradient(relief))
    light_x, light_y = rng.normal(0, 0.6, 2).tolist()
    light_norm = (1 + light_x**2 + light_y**2) ** 0.5
    normal_norm = np.sqrt(1 + slope_x**2 + slope_y**2)
    incidence = ((1 + light_x * slope_x + light_y * slope_y) / (normal_norm * light_norm)).clip(0)
    shade = 1 + rng.uniform(0.05, 0.9) * (incidence - 1 / light_norm)

    depth = canvas.depth.clip(-object_size * rng.uniform(0.25, 1.2))
    smooth_depth = blur_field(depth, object_size * rng.uniform(0.08, 0.22))
    ambient_occlusion = ((smooth_depth - depth) / object_size).clip(0, 0.3)
    shade *= np.exp(-sample_uniform_or_zero(rng, 0.8, 0, 3.5) * ambient_occlusion)

    shadow_length = object_size * sample_log_uniform(rng, 0.1, 1)
    shift = round(light_y * shadow_length), round(light_x * shadow_length)
    is_shadow = np.roll(depth, shift, (0, 1)) > depth + object_size / 6
    shadow = blur_field(is_shadow.astype(np.float32), sample_log_uniform(rng, 0.6, 4))
    shade *= 1 - sample_uniform_or_zero(rng, 0.55, 0.1, 0.75) * shadow

    patch_size = object_size * sample_log_uniform(rng, 1, 10)
    patches = generate_fractal_noise(layout_rng, len(depth), patch_size)
    sunlight = np.tanh(patches * sample_log_uniform(rng, 0.5, 6))
    shade *= np.exp(sample_uniform_or_zero(rng, 0.6, 0, 0.55) * sunlight)

    specular = np.exp((incidence - 1) * sample_log_uniform(rng, 15, 120)) * (canvas.depth > 0)
    specular *= sample_uniform_or_zero(rng, 0.45, 0.1, 0.7)
    return np.asarray(canvas.colour * shade[..., None] + specular[..., None], np.float32)


def simulate_camera(
    radiance: FloatArray, side: int, object_size: float, style_rng: Generator, layout_rng: Generator
) -> NDArray[np.uint8]:
    """Return a `side` x `side` RGB image, in which the targets are `object_size` pixels across."""
    rng = style_rng
    sensor_side = min(side, round(side * sample_log_uniform(rng, 10, 160) / object_size))
    image: FloatArray = cv2.resize(
        radiance, (sensor_side, sensor_side), interpolation=cv2.INTER_AREA
    )
    defocus = (generate_noise(layout_rng, sensor_side, sensor_side / 3) + 0.3).clip(0, 1)
    sigma = sample_uniform_or_zero(rng, 0.35, 0.01, 0.07) * object_size * sensor_side / side
    image = image + defocus[..., None] * (blur_field(image, sigma) - image)
    exposure = (0.45 / max(float(image.mean()), 0.02)) ** rng.uniform(0, 0.8)
    image = (image * exposure).clip(1e-4) ** sample_log_uniform(rng, 0.7, 1.3)
    grey = (image[..., :1] + image[..., 1:2] + image[..., 2:]) / 3
    saturation = 0 if rng.random() < 0.08 else rng.uniform(0.6, 1.3)
    image = grey + (image - grey) * saturation
    haze = sample_uniform_or_zero(rng, 0.25, 0, 0.5)
    image += haze * (np.array(cv2.mean(image)[:3], np.float32) - image)
    noise = layout_rng.standard_normal(grey.shape, np.float32)
    image += sample_log_uniform(rng, 0.002, 0.03) * noise
    bgr = (image * 255).clip(0, 255).astype(np.uint8)[..., ::-1]
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 98))])
    decoded = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB))
    return np.asarray(cv2.resize(decoded, (side, side), interpolation=cv2.INTER_CUBIC))
