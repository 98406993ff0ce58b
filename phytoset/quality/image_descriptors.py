"""What is cached from an image's single decode: measures, codes and a thumbnail."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from phytoset import images
from phytoset.errors import InputError
from phytoset.files import hash_file
from phytoset.parallel import map_files
from phytoset.quality.features import (
    FEATURE_DTYPE,
    Array,
    apply_gaussian_blur,
    compute_perceptual_hashes,
    extract_local_features,
)
from phytoset.quality.padding import measure_corner_padding
from phytoset.store.caches import BlobCache
from phytoset.store.code_versions import get_code_version

THUMBNAIL_SIDE = 224  # px; a thumbnail has the area of this square, or less if the image has less
MIN_DECODE_SIDE = 180  # px; a JPEG is decoded at the smallest scale that has this shorter side
MAX_THUMBNAIL_SIDE = 16 * THUMBNAIL_SIDE
THUMBNAIL_QUALITY = 92
FINE_SIGMA = 1.3  # px; this blur removes noise before anything is measured
CLIPPING_MARGIN = 4  # grey levels from the darkest or the lightest
QUANTISATION_NOISE = 0.06  # what rounding to 8 bits adds to the finest Laplacian


class ImageDescriptor(NamedTuple):
    """An image's cached description. For an undecodable one, `measures` has only `fault`."""

    measures: dict[str, Any]
    hashes: Array
    features: Array
    jpeg: Array

    @property
    def thumbnail(self) -> Array:
        return np.asarray(cv2.imdecode(self.jpeg, cv2.IMREAD_GRAYSCALE))

    @classmethod
    def unpack(cls, blob: bytes) -> ImageDescriptor:
        """Parse a value of the descriptor cache."""
        text, _, rest = blob.partition(b"\n")
        measures, *sizes = json.loads(text)
        codes, features, jpeg = np.split(np.frombuffer(rest, np.uint8), sizes)
        return cls(measures, codes.view("<u8"), features.view(FEATURE_DTYPE), jpeg)


@contextmanager
def open_descriptor_cache(
    records: pd.DataFrame, source_directories: Mapping[str, Path], cache_directory: Path
) -> Iterator[BlobCache]:
    """Yield the packed descriptors of `records` by image id. Only uncached images are decoded."""
    with closing(BlobCache(cache_directory / "images", get_code_version(__name__))) as cache:
        paths = get_image_paths(records, source_directories)
        cache.fill(_describe_verified_image, {item[0]: item for item in paths.items()}, "decoding")
        yield cache


@contextmanager
def extend_descriptor_cache(
    paths: Mapping[str, Path], cache_directory: Path
) -> Iterator[BlobCache]:
    """Yield the cached descriptors, extended by those of `paths`, which is keyed by image id.

    Unlike `open_descriptor_cache`, it evicts nothing, and it skips a file that is missing or has
    another hash.
    """
    with closing(BlobCache(cache_directory / "images", get_code_version(__name__))) as cache:
        cached_ids = cache.list_keys()
        uncached = [item for item in paths.items() if item[0] not in cached_ids]
        intact = compress(uncached, map_files(_is_intact, uncached, "hashing"))
        cache.add(_describe_verified_image, {item[0]: item for item in intact}, "decoding")
        yield cache


def _is_intact(image: tuple[str, Path]) -> bool:
    image_id, path = image
    return path.is_file() and hash_file(path) == image_id


def get_image_paths(
    records: pd.DataFrame, source_directories: Mapping[str, Path]
) -> dict[str, Path]:
    """Return a file for each image id of `records`, given the root of each source."""
    rows = records[["image_id", "source", "file"]].to_numpy()
    return {image_id: source_directories[source] / file for image_id, source, file in rows}


def _describe_verified_image(image: tuple[str, Path]) -> bytes:
    """Describe a file, and fail if it was rewritten, so that no stale entry is cached."""
    image_id, path = image
    descriptor = _describe_image(path)
    if hash_file(path) != image_id:
        raise InputError(f"{path} changed during the build. Build again.")
    return descriptor


def _describe_image(path: Path) -> bytes:
    try:
        grey = np.asarray(images.decode_image(path, min_side=MIN_DECODE_SIDE).convert("L"))
    except images.DECODE_ERRORS as error:
        if getattr(error, "errno", None):  # an I/O error, which must not be cached
            raise
        return json.dumps([{"fault": str(error)}, 0, 0]).encode()
    scaled = _resize_to_thumbnail_area(grey)
    thumbnail = scaled if scaled.size < grey.size else grey
    codes = compute_perceptual_hashes(thumbnail).tobytes()
    features = extract_local_features(thumbnail).tobytes()
    measures = _compute_measures(scaled) | {"bytes": path.stat().st_size, "phash": codes[:8].hex()}
    measures["capture_time"] = _read_capture_time(path)
    text = json.dumps([measures, len(codes), len(codes + features)]).encode()
    jpeg = cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, THUMBNAIL_QUALITY])[1]
    return text + b"\n" + codes + features + jpeg.tobytes()


def _read_capture_time(path: Path) -> str:
    """Return the digits of EXIF's DateTimeOriginal, which an edit keeps or removes, or else ''."""
    with images.open_image(path) as image:
        try:
            # The base method reads only the header, whereas PNG's override decodes the image.
            tags = Image.Image.getexif(image).get_ifd(ExifTags.IFD.Exif)
        except images.DECODE_ERRORS:
            return ""
    return "".join(filter(str.isdigit, str(tags.get(ExifTags.Base.DateTimeOriginal)))).lstrip("0")[
        :14
    ]


def _resize_to_thumbnail_area(grey: Array) -> Array:
    zoom = THUMBNAIL_SIDE / grey.size**0.5
    size = [min(max(round(side * zoom), 1), MAX_THUMBNAIL_SIDE) for side in grey.shape[::-1]]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)


def _compute_measures(grey: Array) -> dict[str, Any]:
    fine = apply_gaussian_blur(grey.astype(np.float32), FINE_SIGMA)
    darkest, lightest, _, _ = cv2.minMaxLoc(fine)
    limits = np.array(darkest + CLIPPING_MARGIN), np.array(lightest - CLIPPING_MARGIN)
    measures = {
        "sharpness": _measure_sharpness(fine),
        "brightness": cv2.mean(grey)[0] / 255,
        "contrast": (lightest - darkest) / 255,
        "clipped": 1 - cv2.countNonZero(cv2.inRange(fine, *limits)) / grey.size,
        "padding": sum(measure_corner_padding(grey)),
    }
    return {name: round(float(value), 3) for name, value in measures.items()}


def _measure_sharpness(fine: Array) -> float:
    """Return by how much a further blur reduces the Laplacian, which contrast does not affect.

    It is the minimum over two scales, because JPEG blocks resemble fine detail in a smooth image.
    """
    middle = apply_gaussian_blur(fine, 2.6)
    coarse = apply_gaussian_blur(np.ascontiguousarray(middle[::2, ::2]), 2.9)
    detail = max(_measure_edges(fine) ** 2 - QUANTISATION_NOISE**2, 0) ** 0.5
    edges = np.array([detail, _measure_edges(middle), _measure_edges(coarse) / 4]) + 0.001
    return max(float((edges[:-1] / edges[1:]).min()) - 1, 0)


def _measure_edges(pixels: Array) -> float:
    """Return the Laplacian's root mean square, excluding the border."""
    margin = min(6, (min(pixels.shape) - 1) // 2)
    laplacian = cv2.Laplacian(pixels, -1)[margin : -margin or None, margin : -margin or None]
    return float(cv2.norm(laplacian) / laplacian.size**0.5)
