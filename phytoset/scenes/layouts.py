"""Arrangements of objects.

Each layout takes a generator, the canvas `side`, the objects' median `size` and `size_std`, the
standard deviation of their log sizes, and returns their poses.
"""

import math

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from phytoset.scenes.canvas import Pose
from phytoset.scenes.sampling import (
    FloatArray,
    generate_noise,
    sample_item,
    sample_log_uniform,
    sample_uniform_or_zero,
)

GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def arrange_scattered(rng: Generator, side: int, size: float, size_std: float) -> list[Pose]:
    """Return few to many objects, apart or touching, sometimes in patches or bands."""
    positions = _sample_positions(rng, side, size, 0.04, 2.5)
    if rng.random() < 0.4:
        grain = size * sample_log_uniform(rng, 1, 5)
        field = generate_noise(rng, side, grain, sample_item(rng, [1, 1, 30]))
        columns, rows = positions.astype(int).T
        positions = positions[field[rows, columns] > rng.uniform(-0.8, 0.3)]
    positions = _enforce_spacing(positions, size * rng.uniform(0.75, 1.5))
    return _sample_poses(rng, positions, size, size_std)


def arrange_sparse(rng: Generator, side: int, size: float, size_std: float) -> list[Pose]:
    """Return a few separate objects."""
    positions = _sample_positions(rng, side, size, 0.01, 0.2)
    positions = _enforce_spacing(positions, size * rng.uniform(0.9, 2.5))
    return _sample_poses(rng, positions, size, size_std)


def arrange_bunches(rng: Generator, side: int, size: float, size_std: float) -> list[Pose]:
    """Return trusses and bunches, each with its own object size."""
    poses, max_count = [], sample_log_uniform(rng, 2, 70)
    bunch_count = round(side / size * sample_log_uniform(rng, 0.4, 2) / max_count**0.5) + 1
    for centre in rng.uniform(0, side, (bunch_count, 2)):
        count, member_size = rng.uniform(0.3, 1) * max_count, size * rng.lognormal(0, size_std)
        radius = member_size * count**0.5 * rng.uniform(0.18, 0.3)
        positions = centre + rng.normal(0, radius, (round(count * 1.5) + 1, 2))
        positions = _enforce_spacing(positions, member_size * rng.uniform(0.55, 0.95))
        poses += _sample_poses(rng, positions, member_size, size_std / 2)
    return poses


def arrange_heaps(rng: Generator, side: int, size: float, size_std: float) -> list[Pose]:
    """Return objects poured onto a surface, many of them in contact."""
    positions = _sample_positions(rng, side, size, 0.08, 2)
    contact_probability = rng.uniform(0.3, 0.97)
    for index in range(1, len(positions)):
        if rng.random() < contact_probability:
            angle = rng.uniform(0, 2 * math.pi)
            step = size * rng.uniform(0.8, 1.1) * np.array([math.cos(angle), math.sin(angle)])
            positions[index] = positions[rng.integers(index)] + step
    poses = _sample_poses(rng, _enforce_spacing(positions, size * 0.78), size, size_std / 2)
    return [pose._replace(elevation=0) for pose in poses]


def arrange_lattice(rng: Generator, side: int, size: float, size_std: float) -> list[Pose]:
    """Return a lattice over all or part of the canvas: a cob, a tray or a plantation."""
    pitch = size * (rng.uniform(0.75, 1.05) if rng.random() < 0.7 else rng.uniform(0.9, 1.7))
    steps = np.arange(-side / pitch, side / pitch)
    columns, rows = np.meshgrid(steps, steps)
    shifts = rng.random(len(steps)) if rng.random() < 0.5 else np.arange(len(steps)) / 2 % 1
    stretch, angle = rng.uniform(0.8, 1.2), sample_uniform_or_zero(rng, 0.5, 0, math.pi)
    lattice = ((columns + shifts[:, None]) * stretch + 1j * rows / stretch).ravel() * pitch
    lattice += pitch * rng.uniform(0.02, 0.16) * (rng.normal(size=(len(lattice), 2)) @ [1, 1j])
    lattice += 1j * pitch * rng.uniform(0, 0.4) * np.sin(lattice.real / pitch / 2)
    is_present = rng.random(len(lattice)) > sample_uniform_or_zero(rng, 0.4, 0, 0.3)
    if rng.random() < 0.5:
        is_present &= np.hypot(lattice.real / 1.6, lattice.imag) < side * rng.uniform(0.2, 0.5)
    positions = _transform_lattice(rng, lattice[is_present], angle, side, size)
    return [
        pose._replace(angle=angle + rng.normal(0, 0.15), elevation=pose.elevation / 8)
        for pose in _sample_poses(rng, positions, size, size_std / 2)
    ]


def arrange_rows(rng: Generator, side: int, size: float, size_std: float) -> list[Pose]:
    """Return widely spaced crop rows with gaps."""
    pitch, row_pitch = size * rng.uniform(0.7, 2), size * rng.uniform(1.8, 5)
    x, y = np.meshgrid(np.arange(-side, side, pitch), np.arange(-side, side, row_pitch))
    lattice = x + pitch * rng.normal(0, 0.18, x.shape) + 1j * (y + rng.normal(0, size / 8, x.shape))
    lattice = lattice[rng.random(x.shape) > rng.uniform(0, 0.35)]
    positions = _transform_lattice(rng, lattice, rng.uniform(0, math.pi), side, size)
    return _sample_poses(rng, positions, size, size_std)


def arrange_rosettes(rng: Generator, side: int, size: float, size_std: float) -> list[Pose]:
    """Return leaves a golden angle apart, the youngest smallest and on top."""
    poses, max_leaf_count = [], sample_log_uniform(rng, 4, 20)
    min_scale, extension = rng.uniform(0.2, 0.55), rng.uniform(0.85, 1.35)
    centres = rng.uniform(0.2 * side, 0.8 * side, (rng.integers(1, 6), 2))
    for x, y in _enforce_spacing(centres, size * 4.5).tolist():
        leaf_count = round(max_leaf_count * rng.uniform(0.7, 1.1))
        first_angle = rng.uniform(0, 2 * math.pi)
        for index in range(leaf_count):
            age = (1 - index / leaf_count) ** 0.7
            scale = max(0.1, min_scale + (1.5 - min_scale) * age + rng.normal(0, 0.06))
            angle = first_angle + GOLDEN_ANGLE * index + rng.normal(0, 0.15)
            radius = size * scale**1.15 * (0.55 + leaf_count / 25) * extension
            radius *= rng.uniform(0.85, 1.15)
            position = x + radius * math.cos(angle), y + radius * math.sin(angle)
            poses.append(Pose(*position, size * scale * 0.9, angle, index * size / 10))
    return poses


def _sample_positions(
    rng: Generator, side: int, size: float, min_coverage: float, max_coverage: float
) -> FloatArray:
    coverage = sample_log_uniform(rng, min_coverage, max_coverage)
    return rng.uniform(0, side, (round(coverage * (side / size) ** 2) + 2, 2))


def _transform_lattice(
    rng: Generator, lattice: FloatArray, angle: float, side: int, size: float
) -> FloatArray:
    """Rotate complex positions, move their origin near the centre, and drop those outside."""
    lattice = lattice * np.exp(1j * angle) + side * complex(*rng.uniform(0.4, 0.6, 2))
    positions = np.column_stack([lattice.real, lattice.imag])
    return np.asarray(positions[(abs(positions - side / 2) < (side + size) / 2).all(axis=1)])


def _enforce_spacing(positions: FloatArray, min_distance: float) -> FloatArray:
    is_kept = np.ones(len(positions), bool)
    for first, second in sorted(KDTree(positions).query_pairs(min_distance)):
        is_kept[second] &= not is_kept[first]
    return positions[is_kept]


def _sample_poses(
    rng: Generator, positions: FloatArray, size: float, size_std: float
) -> list[Pose]:
    count = len(positions)
    angles = rng.normal(rng.uniform(0, math.pi), sample_item(rng, [0.1, 0.4, 9, 9]), count)
    elevations = rng.uniform(0, sample_item(rng, [0.05, 0.7]) * size, count)
    sizes = size * np.exp(rng.normal(0, size_std, count).clip(-1, 1))
    stretches = rng.lognormal(0, size_std * rng.uniform(0, 0.5), count)
    columns = np.column_stack([positions, sizes, angles, elevations, stretches])
    return [Pose(*row) for row in columns.tolist()]
