"""The state of a scene while it is painted."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.random import Generator

from phytoset.scenes.canvas import Canvas, Pose, Sprite, compute_area, paint_sprite
from phytoset.scenes.sampling import sample_log_uniform


class Role(IntEnum):
    """How an annotated object relates to the exemplars."""

    TARGET = 0
    LOOKALIKE = 1  # another species of the target's shape family
    DISTRACTOR = 2  # a species of another shape family


@dataclass
class SceneContext:
    """A canvas, its random generators and the objects annotated so far."""

    canvas: Canvas
    object_size: float  # of the targets
    style_rng: Generator  # decides appearance; shared by the variants of a scene
    layout_rng: Generator  # decides positions
    areas: list[float] = field(default_factory=list)  # unoccluded, by instance id minus 1
    roles: list[Role] = field(default_factory=list)

    @property
    def side(self) -> int:
        return len(self.canvas.depth)

    def sample_count(self, size: float, min_coverage: float, max_coverage: float) -> int:
        """Return how many objects of `size` cover a canvas fraction between the two bounds."""
        coverage = sample_log_uniform(self.style_rng, min_coverage, max_coverage)
        return round(coverage * (self.side / size) ** 2)

    def sample_poses(
        self, size: float, count: int, min_elevation: float, max_elevation: float
    ) -> list[Pose]:
        """Return `count` independent, uniformly placed poses of about `size`."""
        rng = self.layout_rng
        x, y, angles = rng.uniform(0, self.side, (3, count)).tolist()
        sizes = (size * rng.lognormal(0, 0.3, count)).tolist()
        elevations = rng.uniform(min_elevation, max_elevation, count).tolist()
        stretches = rng.lognormal(0, 0.15, count).tolist()
        return list(map(Pose, x, y, sizes, angles, elevations, stretches))

    def paint_sprites(
        self, sprites: list[Sprite], poses: list[Pose], tint_std: float, role: Role | None = None
    ) -> None:
        """Paint one of `sprites` at each pose, and annotate it if it has a `role`.

        `tint_std` is the standard deviation of log brightness. Half of the tint's variance is
        spatially smooth, as neighbouring fruit ripen together.
        """
        rng = self.layout_rng
        positions = np.reshape([pose[:2] for pose in poses], (-1, 2)) / self.side
        smooth_noise = np.sin(positions @ rng.normal(0, 6, (2, 4)) + rng.uniform(0, 2 * np.pi, 4))
        noise = tint_std * (smooth_noise + rng.normal(0, 0.7, smooth_noise.shape))
        tints = np.exp(noise[:, :1] + noise[:, 1:] / 3).astype(np.float32)
        indices = rng.integers(len(sprites), size=len(poses))
        for pose, index, tint in zip(poses, indices, tints, strict=True):
            if role is not None:
                self.areas.append(compute_area(sprites[index], pose))
                self.roles.append(role)
            instance_id = 0 if role is None else len(self.areas)
            paint_sprite(self.canvas, sprites[index], pose, tint, instance_id)
