"""A descriptor by which an image is recognised after its pixels are gone.

It holds a perceptual hash, a checksum of the EXIF capture time, a sketch and local features. The
sketch is four random projections of each cell of a grid, orthogonal to the cell's brightness and
gradient, so it cannot be viewed.
Descriptors are stored permanently: a change to `features` or to the sketch needs a new
`DESCRIPTOR_VERSION`.
"""

import hashlib
import struct
import zlib
from functools import cache
from typing import NamedTuple, Self

import cv2
import numpy as np

from phytoset.quality.features import FEATURE_DTYPE, Array, apply_gaussian_blur
from phytoset.quality.image_descriptors import ImageDescriptor

DESCRIPTOR_VERSION = 1
GRID_SIZE = 12  # cells along each side
CELL_SIZE = 12  # px
PROJECTION_COUNT = 4
SKETCH_STEP = 0.5  # grey levels per stored unit
_HEADER = struct.Struct("<BHH8sI")  # version, thumbnail width and height, phash, capture id
_SKETCH_BYTES = GRID_SIZE**2 * PROJECTION_COUNT


class PersistentDescriptor(NamedTuple):
    """The serialised form may end after the header or after the sketch, and then matches less."""

    size: tuple[int, int]  # of the thumbnail, in px
    phash: np.uint64
    capture_id: int  # see `get_capture_id`
    sketch: Array  # a row for each cell, in grey levels
    features: Array

    @classmethod
    def parse(cls, content: bytes) -> Self:
        _, width, height, phash, capture_id = _HEADER.unpack_from(content)
        body = content[_HEADER.size :]
        sketch = np.frombuffer(body[:_SKETCH_BYTES], np.int8).reshape(-1, PROJECTION_COUNT)
        features = np.frombuffer(body[_SKETCH_BYTES:], FEATURE_DTYPE)
        phash = np.frombuffer(phash, "<u8")[0]
        return cls((width, height), phash, capture_id, sketch * SKETCH_STEP, features)


def get_capture_id(descriptor: ImageDescriptor) -> int:
    """Return a checksum of the image's EXIF capture time, or 0 if it has none."""
    return zlib.crc32(descriptor.measures["capture_time"].encode())


def serialize_descriptor(descriptor: ImageDescriptor) -> bytes | None:
    """Return the descriptor of an image, or None if the image could not be decoded."""
    if not len(descriptor.hashes):
        return None
    thumbnail = descriptor.thumbnail
    phash, capture_id = descriptor.hashes[:1].tobytes(), get_capture_id(descriptor)
    header = _HEADER.pack(DESCRIPTOR_VERSION, *thumbnail.shape[::-1], phash, capture_id)
    sketch = np.round(compute_sketch(thumbnail) / SKETCH_STEP).astype(np.int8)
    return b"".join([header, sketch.tobytes(), descriptor.features.tobytes()])


def remove_features(descriptor: bytes) -> bytes:
    """Return `descriptor` without its local features. It then matches only whole-frame edits."""
    return descriptor[: _HEADER.size + _SKETCH_BYTES]


def serialize_phash(phash: str) -> bytes:
    """Return the descriptor of an image of which only the column `phash` remains."""
    return _HEADER.pack(DESCRIPTOR_VERSION, 0, 0, bytes.fromhex(phash), 0)


def compute_sketch(grey: Array) -> Array:
    """Return the projections of each cell of `grey`, in grey levels, in row-major cell order."""
    side = GRID_SIZE * CELL_SIZE
    resized = cv2.resize(grey.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    cells = apply_gaussian_blur(resized, 1.2).reshape((GRID_SIZE, CELL_SIZE) * 2).swapaxes(1, 2)
    limit = np.iinfo(np.int8).max * SKETCH_STEP
    sketch: Array = cells.reshape(GRID_SIZE**2, -1) @ _build_projections()
    return sketch.clip(-limit, limit)


@cache
def _build_projections() -> Array:
    # SHAKE, because NumPy does not promise the same random stream in every version.
    noise = hashlib.shake_128(b"phytoset").digest(CELL_SIZE**2 * PROJECTION_COUNT)
    vectors = np.frombuffer(noise, np.int8).reshape(-1, PROJECTION_COUNT).astype(float)
    plane = np.column_stack([np.ones(CELL_SIZE**2), *np.indices((CELL_SIZE,) * 2).reshape(2, -1)])
    vectors -= plane @ np.linalg.lstsq(plane, vectors)[0]
    projections: Array = vectors / np.linalg.norm(vectors, axis=0)
    return projections
