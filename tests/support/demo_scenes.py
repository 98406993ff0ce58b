"""Counting inputs from the demo's scenes, which the pretrained counter was not trained on."""

import numpy as np

from phytoset.counting.inputs import CountingInput, Exemplar
from phytoset.demo.project import DEMO_SOURCES
from phytoset.demo.scenes import IMAGE_SIDE, draw_scene
from support.factories import write_file


def create_demo_input(path, object_count, *, seed, source="apple-orchard"):
    """Write a scene to `path`, and return it with three exemplars and every object's centre."""
    scene = draw_scene(DEMO_SOURCES[source].style, np.random.default_rng(seed), object_count)
    write_file(path, scene.image)
    boxes = [(*outline.min(axis=0), *outline.max(axis=0)) for outline in scene.outlines[:3]]
    points = np.reshape([outline.mean(axis=0) for outline in scene.outlines], (-1, 2))
    exemplars = [Exemplar(path, box) for box in boxes]
    return CountingInput(
        path.name, path, IMAGE_SIDE, IMAGE_SIDE, exemplars, points=points, include_one_shot=False
    )


def compute_nearest_distances(points, other_points):
    return np.linalg.norm(np.array(points)[:, None] - np.array(other_points), axis=2).min(axis=1)
