"""Measuring the largest local difference between two aligned RGB images."""

import cv2
import numpy as np

from phytoset.quality.features import Array

LUMA_SIGMA, CHROMA_SIGMA = 1.0, 2.0  # px; JPEG stores chroma at half the resolution
BORDER_WIDTH = 6  # px; resampling and padding alter the border of the shared region
# The tolerance, in 8-bit levels, is a minimum plus multiples of the noise and the local contrast.
MIN_LUMA_TOLERANCE, MIN_CHROMA_TOLERANCE = 8, 5
NOISE_FACTOR, NOISE_PERCENTILE, MAX_NOISE = 3, 90, 6
CONTRAST_FACTOR = 0.2
MAX_GRAYSCALE_CHROMA = 2
MAX_TONE_ERROR = 2  # levels; below it, two images have the same tone curve
BLACK_LEVEL, WHITE_LEVEL = 8, 247  # levels beyond these are clipped
MIN_UNCLIPPED_PERCENTILES, MIN_SLOPE_RANGE = 5, 32  # for a tone curve; the range is in levels
SAMPLE_SIZE = 100_000  # pixels from which statistics are estimated


def measure_residual(first: Array, second: Array, mask: Array) -> float:
    """The largest local difference inside `mask`, as a multiple of what an edit explains.

    `first` and `second` are aligned RGB images of one size, and `mask` is 255 where both have
    content. Resampling, compression and one tone curve for all channels give less than 1.
    """
    mask = cv2.erode(mask, np.ones((2 * BORDER_WIDTH + 1,) * 2, np.uint8), borderValue=(0,))
    stride = int((mask.size / SAMPLE_SIZE) ** 0.5) | 1  # odd, so as not to follow JPEG's blocks
    is_sampled = mask[::stride, ::stride] > 0
    if not is_sampled.any():
        return 0

    def sample_pixels(image: Array) -> Array:
        return np.asarray(image[::stride, ::stride][is_sampled])

    samples = sample_pixels(first), sample_pixels(second)
    if any(np.ptp(sample, axis=1).max() <= MAX_GRAYSCALE_CHROMA for sample in samples):
        first, second = map(_remove_chroma, (first, second))
    if samples[0].std() < samples[1].std():  # a curve that adds contrast would amplify noise
        first, second = second, first
    curve = _fit_tone_curve(sample_pixels(first), sample_pixels(second))
    images = cv2.LUT(first, curve), second.clip(curve[0], curve[-1])
    channels = (cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)) for image in images)
    parameters = [(LUMA_SIGMA, MIN_LUMA_TOLERANCE), *[(CHROMA_SIGMA, MIN_CHROMA_TOLERANCE)] * 2]
    residuals = []
    for left, right, (sigma, min_tolerance) in zip(*channels, parameters, strict=True):
        left, right = (cv2.GaussianBlur(channel, (0, 0), sigma) for channel in (left, right))
        noise = np.percentile(sample_pixels(cv2.absdiff(left, right)), NOISE_PERCENTILE)
        tolerance = min_tolerance + NOISE_FACTOR * min(float(noise), MAX_NOISE)
        residuals.append(_measure_channel_residual(left, right, mask, tolerance))
    return max(residuals)


def _measure_channel_residual(first: Array, second: Array, mask: Array, tolerance: float) -> float:
    """A pixel may take any value in the other image's 3 x 3 window, as alignment is inexact."""
    excesses, contrasts = [], []
    for image, other in ((first, second), (second, first)):
        low, high = cv2.erode(other, _create_kernel(3)), cv2.dilate(other, _create_kernel(3))
        excesses.append(cv2.max(cv2.subtract(image, high), cv2.subtract(low, image)))
        contrasts.append(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _create_kernel(7)))
    # Only contrast that both images have raises the tolerance, so a new object does not.
    tolerances = cv2.convertScaleAbs(cv2.min(*contrasts), alpha=CONTRAST_FACTOR, beta=tolerance)
    return float(cv2.minMaxLoc(cv2.divide(cv2.max(*excesses), tolerances, scale=50), mask)[1] / 50)


def _fit_tone_curve(source: Array, target: Array) -> Array:
    """The lookup table that gives `source` the levels of `target`.

    All channels share it, so it absorbs a change of exposure but not of hue. It is extrapolated
    beyond the outer percentiles, so that a small bright or dark object keeps its contrast.
    """
    levels = np.arange(256)
    quantiles = np.array([_compute_percentiles(pixels) for pixels in (source, target)])
    if np.percentile(np.abs(quantiles[0] - quantiles[1]), 90) <= MAX_TONE_ERROR:
        return levels.astype(np.uint8)
    # Clipped percentiles say nothing of the curve. If few others remain, the innermost are used.
    start = max(int((quantiles.min(axis=0) < BLACK_LEVEL).sum()) - 1, 0)
    end = max(int((quantiles.max(axis=0) <= WHITE_LEVEL).sum()), start) + 1
    is_unclipped = (quantiles.min(axis=0) >= BLACK_LEVEL) & (quantiles.max(axis=0) <= WHITE_LEVEL)
    has_enough = is_unclipped.sum() >= MIN_UNCLIPPED_PERCENTILES
    x, y = quantiles[:, is_unclipped if has_enough else slice(start, end)]
    is_wide = np.ptp(x) >= MIN_SLOPE_RANGE
    slope = np.ptp(y) / np.ptp(x) if is_wide else (y.mean() + 1) / (x.mean() + 1)
    curve = np.interp(levels, x, y) + slope * (levels - levels.clip(x[0], x[-1]))
    curve = curve.clip(curve[BLACK_LEVEL], curve[WHITE_LEVEL]).clip(BLACK_LEVEL, WHITE_LEVEL)
    return np.asarray(curve.round(), np.uint8)


def _compute_percentiles(pixels: Array) -> Array:
    """Percentiles 1 to 99 of 8-bit values, interpolated within a level."""
    cumulative = np.append(0, np.bincount(pixels.ravel(), minlength=256).cumsum()) / pixels.size
    return np.asarray(np.interp(np.arange(1, 100) / 100, cumulative, np.arange(257) - 0.5))


def _remove_chroma(image: Array) -> Array:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _create_kernel(side: int) -> Array:
    return np.ones((side, side), np.uint8)
