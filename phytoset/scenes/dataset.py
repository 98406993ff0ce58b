"""A numbered sequence of scenes, generated in parallel and stored in shards."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from phytoset.files import write_atomically
from phytoset.parallel import get_cpu_count
from phytoset.progress import track_progress
from phytoset.scenes.compose import generate_scene

SHARD_SIZE = 12  # scenes
MAX_OBJECT_COUNT = 320  # of a stored scene; a denser one is replaced by another seed's
OBJECT_FIELD_COUNT = 6  # x0, y0, x1, y1, visibility and role
# The last scene of every GROUP_SIZE is a variant of its predecessor. A shard's last is empty.
GROUP_SIZE = 3
RETRY_SEED_STRIDE = 2**32


def load_scenes(
    directory: Path, shard_count: int, side: int
) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.float32]]]:
    """Yield each shard's images and objects, generating the shards that `directory` lacks.

    Images are scenes x `side` x `side` x RGB. Objects are scenes x MAX_OBJECT_COUNT x
    OBJECT_FIELD_COUNT, and padding rows have visibility 0.
    """
    paths = [directory / f"{index}.npz" for index in range(shard_count)]
    missing_indices = [index for index, path in enumerate(paths) if not path.is_file()]
    context = multiprocessing.get_context("spawn")  # forking a process with threads can deadlock
    with ProcessPoolExecutor(get_cpu_count(), context, partial(cv2.setNumThreads, 1)) as pool:
        futures = {
            index: pool.submit(write_shard, paths[index], index, side) for index in missing_indices
        }
        for index, path in enumerate(track_progress(paths, shard_count, "scenes")):
            if index in futures:
                futures[index].result()
            with np.load(path) as shard:
                yield shard["images"], shard["objects"]


def list_variant_pairs(scene_count: int) -> NDArray[np.int64]:
    """Return the index pairs of a scene and its variant among the first `scene_count` scenes."""
    variants = np.arange(GROUP_SIZE - 1, scene_count, GROUP_SIZE)
    return np.column_stack([variants - 1, variants])


def write_shard(path: Path, shard_index: int, side: int) -> None:
    """Generate the scenes of shard `shard_index`, `side` pixels square, and save them at `path`."""
    images = np.empty((SHARD_SIZE, side, side, 3), np.uint8)
    objects = np.zeros((SHARD_SIZE, MAX_OBJECT_COUNT, OBJECT_FIELD_COUNT), np.float32)
    for index in range(SHARD_SIZE):
        variant = int(index % GROUP_SIZE == GROUP_SIZE - 1)
        if not variant:
            seed = shard_index * SHARD_SIZE + index
        scene = generate_scene(seed, side, variant=variant, is_empty=index == SHARD_SIZE - 1)
        if variant and len(scene.boxes) > MAX_OBJECT_COUNT:  # its seed is fixed, so empty it
            scene = generate_scene(seed, side, variant=variant, is_empty=True)
        while not variant and len(scene.boxes) > MAX_OBJECT_COUNT:
            seed += RETRY_SEED_STRIDE
            scene = generate_scene(seed, side)
        rows = np.column_stack([scene.boxes, scene.visibility, scene.roles])[:MAX_OBJECT_COUNT]
        images[index], objects[index, : len(rows)] = scene.pixels, rows
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, images=images, objects=objects)
