"""Local features and perceptual hashes of a grey thumbnail, each as a 64-bit code.

A feature is a blob in scale space. Its code holds the signs of the lowest Fourier-Bessel
coefficients of the disc around it. Rotating the disc only shifts their phases, and mirroring it
conjugates them, so the code is invariant to scale, rotation, mirroring and brightness.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# `angle` is in 256ths of a revolution, and `chirality` flips when the image is mirrored.
FEATURE_DTYPE = np.dtype(
    {
        "names": ["code", "x", "y", "radius", "angle", "chirality"],
        "formats": ["<u8", "<f2", "<f2", "<f2", "u1", "?"],
    }
)
FEATURES_PER_OCTAVE = (216, 84, 20)
MIN_OCTAVE_SIDE = 24  # px
SCALE_STEP = 2 ** (1 / 3)  # the ratio of successive Gaussian sigmas
PATCH_RADIUS = 7.5  # of a feature's disc, in units of its sigma
RING_COUNT, ANGLE_COUNT = 7, 28  # the polar grid on which a disc is sampled
MIN_RESPONSE = 0.3  # grey levels; a weaker difference of Gaussians is noise
MAX_EDGE_RESPONSE = 10  # the Hessian's squared trace over its determinant
FIXED_POINT_SCALE = 256  # differences of Gaussians are stored as int16, which is faster
GRID_CELL_SIDE = 32  # px; features are spread over cells, so that dim regions have some too

_RADII = (np.arange(RING_COUNT) + 0.5) / RING_COUNT
_DISC = np.outer(_RADII, np.exp(2j * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT)).ravel()
_DISC_X, _DISC_Y = _DISC.real.astype(np.float32), _DISC.imag.astype(np.float32)
_KERNEL = np.ones((3, 3), np.uint8)


def extract_local_features(grey: Array) -> Array:
    """Return the features of an 8-bit `grey` image, as an array of `FEATURE_DTYPE`."""
    base = apply_gaussian_blur(_equalise_histogram(grey), 0.8)
    keypoints, discs = [], []
    for octave, quota in enumerate(FEATURES_PER_OCTAVE):
        if min(base.shape) < MIN_OCTAVE_SIDE:
            break
        levels = [base]
        differences = np.empty((5, *base.shape), np.int16)
        for level, difference in enumerate(differences):
            sigma, scale = SCALE_STEP**level * (SCALE_STEP**2 - 1) ** 0.5, FIXED_POINT_SCALE
            levels.append(apply_gaussian_blur(levels[-1], sigma))
            cv2.addWeighted(levels[-1], scale, levels[-2], -scale, 0, difference, cv2.CV_16S)
        blobs = _detect_blobs(np.abs(differences, out=differences), quota)
        if blobs.size:
            x, y, radius = blobs[:, :, None]
            disc = x + radius * _DISC_X, y + radius * _DISC_Y
            discs.append(cv2.remap(base - levels[5], *disc, cv2.INTER_LINEAR))
            keypoints.append(blobs * 2**octave)
        base = np.ascontiguousarray(levels[3][::2, ::2])
    features = np.zeros(sum(map(len, discs)), FEATURE_DTYPE)
    if discs:
        features["x"], features["y"], features["radius"] = np.hstack(keypoints)
        features["code"], features["angle"], features["chirality"] = _encode_discs(np.vstack(discs))
    return features


def compute_perceptual_hashes(grey: Array) -> Array:
    """Return a hash of the whole image for each of its eight rotations and reflections."""
    small = cv2.resize(grey, (32, 32), interpolation=cv2.INTER_AREA).astype(np.float32)
    spectrum, odd = cv2.dct(small)[1:9, 1:9], (-1) ** np.arange(1, 9)
    poses = [w * x * y for w in (spectrum, spectrum.T) for x in (1, odd) for y in (1, odd[:, None])]
    return _pack_codes(np.reshape(poses, (8, 64)) > 0)


def compute_relative_pose(first: Array, second: Array) -> tuple[Array, Array]:
    """Return whether matched features are mirrored, and their angle in 256ths of a revolution."""
    mirrored = first["chirality"] ^ second["chirality"]
    angle = np.where(mirrored, first["angle"] + second["angle"], first["angle"] - second["angle"])
    return mirrored, angle


def compute_angle_difference(first: Array, second: Array) -> Array:
    """Return the absolute difference, from 0 to 128, between uint8 angles."""
    return np.asarray(np.abs((first - second).view(np.int8).astype(int)))


def apply_gaussian_blur(pixels: Array, sigma: float) -> Array:
    """Blur `pixels` by `sigma` px, with a kernel that is truncated at 2.5 sigma."""
    side = 2 * int(2.5 * sigma + 0.5) + 1
    return cv2.GaussianBlur(pixels, (side, side), sigma)


def _equalise_histogram(grey: Array) -> Array:
    """Equalise the histogram's square root, so that noise on a plain background stays weak."""
    widths = np.sqrt(cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel())
    return cv2.LUT(grey, (np.cumsum(widths) - widths / 2) * (255 / widths.sum()))


def _detect_blobs(strength: Array, quota: int) -> Array:
    """Return the x, y and radius of the `quota` strongest blobs that lie within the image."""
    _, height, width = strength.shape
    inner, plane = strength[1:-1].reshape(-1, width), height * width
    is_peak = (inner == cv2.dilate(inner, _KERNEL)) & (inner > MIN_RESPONSE * FIXED_POINT_SCALE)
    indices = np.flatnonzero(is_peak) + plane
    peak = strength.take(indices)
    indices = indices[
        (peak >= strength.take(indices - plane)) & (peak >= strength.take(indices + plane))
    ]
    level, y, x = np.unravel_index(indices, strength.shape)
    margin = np.minimum(np.minimum(x, width - 1 - x), np.minimum(y, height - 1 - y))
    inside = margin > 0.8 * PATCH_RADIUS * SCALE_STEP**level
    indices, level, y, x = indices[inside], level[inside], y[inside], x[inside]

    steps = np.array([[1], [width], [plane], [width + 1], [width - 1]])
    before, peak, after = (strength.take(indices + k * steps).astype(float) for k in (-1, 0, 1))
    curvature = np.minimum(before + after - 2 * peak, -1e-6)
    mixed_curvature = (curvature[3] - curvature[4]) / 4
    trace, determinant = (
        curvature[0] + curvature[1],
        curvature[0] * curvature[1] - mixed_curvature**2,
    )
    isotropic = np.flatnonzero(trace**2 < MAX_EDGE_RESPONSE * determinant)
    cells = y[isotropic] // GRID_CELL_SIDE * width + x[isotropic] // GRID_CELL_SIDE
    best = isotropic[_rank_across_cells(cells, peak[0, isotropic])[:quota]]
    shift = (before - after)[:3, best] / (2 * curvature[:3, best])
    radius = PATCH_RADIUS * SCALE_STEP ** (level[best] + shift[2])
    return np.array([x[best] + shift[0], y[best] + shift[1], radius], np.float32)


def _rank_across_cells(cells: Array, strength: Array) -> Array:
    """Return the order by `strength`, divided by each peak's rank within its cell."""
    order = np.lexsort((-strength, cells))
    rank = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return order[np.argsort(-strength[order] / (1 + rank), kind="stable")]


def _encode_discs(discs: Array) -> tuple[Array, Array, Array]:
    """Return the code, angle and chirality of each sampled disc."""
    orders, basis = _build_basis()
    # Products this small stay on one thread, so the result is independent of the core count.
    products = [discs[n : n + 16] @ basis for n in range(0, len(discs), 16)]
    spectrum = np.vstack(products).view("c8")
    angle = np.angle(spectrum[:, 0])
    phase = angle[:, None] * orders.astype(np.float32)
    spectrum *= np.cos(phase) - 1j * np.sin(phase)
    chirality = spectrum[:, 1].imag < 0
    odd = (spectrum[:, 2:][:, orders[2:] > 0].imag > 0) ^ chirality[:, None]
    bits = np.hstack([spectrum[:, 1:].real > 0, odd])
    return _pack_codes(bits[:, :64]), np.round(angle * 128 / np.pi).astype(int) % 256, chirality


@cache
def _build_basis() -> tuple[Array, Array]:
    """Return the angular orders and the basis. Function 0 gives the angle, 1 the chirality."""
    from scipy.special import jn_zeros, jv

    modes = sorted((zero, order) for order in range(13) for zero in jn_zeros(order, 6))
    zeros, orders = np.array(modes[1:37]).T
    radial = _RADII[:, None] * jv(orders, np.outer(_RADII, zeros))
    angular = np.exp(-2j * np.pi * np.outer(np.arange(ANGLE_COUNT) / ANGLE_COUNT, orders))
    basis = np.ascontiguousarray(radial[:, None] * angular, np.complex64)
    return orders.astype(int), basis.reshape(RING_COUNT * ANGLE_COUNT, -1).view(np.float32)


def _pack_codes(bits: Array) -> Array:
    return np.ascontiguousarray(np.packbits(bits, axis=1)).view("<u8").ravel()
