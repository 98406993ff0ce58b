"""Matching images against the descriptors of images whose pixels are not available."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd

from phytoset.parallel import map_files
from phytoset.quality import align, candidates
from phytoset.quality.backgrounds import MIN_FOREGROUND_CORRELATION, iterate_series
from phytoset.quality.compare import MAX_UNSMOOTHED_ZOOM
from phytoset.quality.features import FEATURE_DTYPE, FEATURES_PER_OCTAVE, Array, apply_gaussian_blur
from phytoset.quality.image_descriptors import ImageDescriptor
from phytoset.quality.persistent_descriptors import (
    GRID_SIZE,
    PersistentDescriptor,
    compute_sketch,
    get_capture_id,
)
from phytoset.store.caches import BlobCache

COPY, CROP, OVERLAP = "copy", "crop", "overlap"
_STATIC = "static"  # an overlap from a camera that has not moved
MAX_HASH_DISTANCE = 4  # bits, where only the perceptual hash can decide
PROJECTION_NOISE = 1.0  # grey levels in a projection
MAX_COPY_MISMATCH = 0.15  # in the worst cell, from 0 (equal) to 1 (unrelated)
MAX_CELL_MISMATCH = 0.3  # of a cell that counts as matching
MIN_TEXTURED_CELLS = 4
MIN_MATCHING_FRACTION, MIN_STATIC_MATCHING_FRACTION = 0.6, 0.7  # of the textured cells
MIN_CONTAINED_FRACTION = 0.97  # of a frame within another, allowing for the error of alignment
MIN_FRAME_FRACTION = 0.9  # of both frames in common, for them to be the same frame
MIN_COPY_FRACTION = 0.3  # of an image that the described one must cover to be its copy
MAX_CENTER_SHIFT = 0.01  # of the side
GAIN_RANGE = (0.4, 2.5)  # of the contrast, which is equalised before cells are compared
MIN_RELATIVE_ENERGY = 0.2  # of the mean, above the noise, in a textured cell


class DescriptorComparison(NamedTuple):
    """How an aligned image agrees with a descriptor. Fractions are between 0 and 1."""

    image_fraction: float  # of the image that lies within the described frame
    descriptor_fraction: float  # of the described frame that lies within the image
    center_shift: float
    is_rotated: bool  # or mirrored
    max_mismatch: float
    match_fraction: float
    textured_cell_count: int


def match_descriptors(
    image_ids: Sequence[str], cache: BlobCache, descriptors: Mapping[str, bytes]
) -> pd.DataFrame:
    """Return `image_id, other_id, relation` for each image that matches a descriptor.

    `cache` holds the `ImageDescriptor` of each of `image_ids`; `descriptors` is keyed by
    `other_id`. The relation is `copy`, `crop` (the image lies wholly within the other) or
    `overlap`. Images with different EXIF capture times can only overlap.
    """

    def classify_pair(pair: tuple[str, str]) -> str | None:
        image = ImageDescriptor.unpack(cache[pair[0]])
        descriptor = PersistentDescriptor.parse(descriptors[pair[1]])
        relation = _classify_match(image, descriptor)
        is_other_exposure = len({get_capture_id(image), descriptor.capture_id} - {0}) > 1
        return OVERLAP if is_other_exposure and relation in (COPY, CROP) else relation

    pairs = _find_candidates(image_ids, cache, descriptors) if image_ids and descriptors else []
    relations = map_files(classify_pair, pairs, "recognising")
    rows = [(*pair, relation) for pair, relation in zip(pairs, relations, strict=True) if relation]
    matches = pd.DataFrame(rows, columns=["image_id", "other_id", "relation"], dtype="str")
    static = matches[matches["relation"] == _STATIC]
    matches = matches.drop(index=list(_find_background_matches(static, cache, descriptors)))
    return matches.replace({"relation": {_STATIC: OVERLAP}})


def _find_candidates(
    image_ids: Sequence[str], cache: BlobCache, descriptors: Mapping[str, bytes]
) -> list[tuple[str, str]]:
    ids = [*image_ids, *descriptors]
    features = np.zeros(len(ids) * sum(FEATURES_PER_OCTAVE), FEATURE_DTYPE)
    feature_counts, hashes, end = [], [], 0
    for index, image_id in enumerate(ids):
        if index < len(image_ids):
            image = ImageDescriptor.unpack(cache[image_id])
            own_features, own_hashes = image.features, image.hashes.copy()
        else:
            descriptor = PersistentDescriptor.parse(descriptors[image_id])
            own_features, own_hashes = descriptor.features, np.array([descriptor.phash])
        features[end : (end := end + len(own_features))] = own_features
        feature_counts.append(len(own_features))
        hashes.append(own_hashes)
    pairs = candidates.find_cross_pairs(features[:end], feature_counts, hashes, len(image_ids))
    return [(ids[first], ids[second]) for first, second in pairs]


def _classify_match(image: ImageDescriptor, descriptor: PersistentDescriptor) -> str | None:
    distances = np.bitwise_count(image.hashes ^ descriptor.phash)
    is_same_hash = bool(distances.min() <= MAX_HASH_DISTANCE)
    if not len(descriptor.sketch):
        return COPY if is_same_hash else None
    thumbnail = image.thumbnail
    affines = [
        align.create_frame_transform(thumbnail.shape[::-1], descriptor.size, pose)
        for pose in np.flatnonzero(distances <= candidates.MAX_HASH_DISTANCE).tolist()
    ]
    if (affine := align.align_by_features(image.features, descriptor.features)) is not None:
        affines.append(affine)
    comparisons = (_compare_with_sketch(thumbnail, descriptor, affine) for affine in affines)
    relations = {_get_relation(comparison, is_same_hash) for comparison in comparisons}
    return next((name for name in (COPY, CROP, _STATIC, OVERLAP) if name in relations), None)


def _get_relation(comparison: DescriptorComparison, is_same_hash: bool) -> str | None:
    image_fraction, descriptor_fraction = comparison.image_fraction, comparison.descriptor_fraction
    is_same_frame = min(image_fraction, descriptor_fraction) >= MIN_FRAME_FRACTION
    is_centered = comparison.center_shift <= MAX_CENTER_SHIFT
    if comparison.textured_cell_count < (1 if is_same_hash else MIN_TEXTURED_CELLS):
        return None
    if comparison.max_mismatch <= MAX_COPY_MISMATCH:
        if image_fraction >= MIN_CONTAINED_FRACTION and not is_same_frame:
            return CROP
        is_contained = max(image_fraction, descriptor_fraction) >= MIN_CONTAINED_FRACTION
        if image_fraction >= MIN_COPY_FRACTION and (is_contained or is_centered):
            return COPY
    if is_same_frame and not comparison.is_rotated:
        return _STATIC if comparison.match_fraction >= MIN_STATIC_MATCHING_FRACTION else None
    return OVERLAP if comparison.match_fraction >= MIN_MATCHING_FRACTION else None


def _compare_with_sketch(
    thumbnail: Array, descriptor: PersistentDescriptor, affine: Array
) -> DescriptorComparison:
    size, determinant = descriptor.size, np.linalg.det(affine[:, :2])
    zoom = abs(determinant) ** 0.5
    smoothed = thumbnail
    if zoom < MAX_UNSMOOTHED_ZOOM:
        smoothed = apply_gaussian_blur(thumbnail, 0.4 * (zoom**-2 - 1) ** 0.5)
    warped = cv2.warpAffine(
        smoothed, affine, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    mask = cv2.warpAffine(np.full_like(thumbnail, 255), affine, size, flags=cv2.INTER_NEAREST)
    common_area = cv2.countNonZero(mask)
    interior = cv2.erode(mask, np.ones((5, 5), np.uint8))
    is_covered = cv2.resize(interior, (GRID_SIZE,) * 2, interpolation=cv2.INTER_AREA).ravel() == 255
    mismatch, is_textured = _compare_cells(
        compute_sketch(warped)[is_covered], descriptor.sketch[is_covered]
    )
    center = affine @ (*((np.array(thumbnail.shape[::-1]) - 1) / 2), 1)
    matching_count = (mismatch[is_textured] <= MAX_CELL_MISMATCH).sum()
    return DescriptorComparison(
        image_fraction=common_area / (thumbnail.size * zoom**2),
        descriptor_fraction=common_area / mask.size,
        center_shift=float(np.hypot(*(center - (np.array(size) - 1) / 2))) / mask.size**0.5,
        is_rotated=bool(affine.diagonal().min() < 10 * abs(affine[0, 1])),
        max_mismatch=float(mismatch.max(initial=0)),
        match_fraction=matching_count / (is_textured.sum() or 1),
        textured_cell_count=int(is_textured.sum()),
    )


def _compare_cells(actual: Array, expected: Array) -> tuple[Array, Array]:
    """Return each cell's mismatch at equal contrast, and whether the cell has texture."""
    expected_energy, actual_energy = (
        np.square(s).sum() + PROJECTION_NOISE for s in (expected, actual)
    )
    actual = actual * np.clip((expected_energy / actual_energy) ** 0.5, *GAIN_RANGE)
    energy = (actual**2 + expected**2).mean(axis=1)
    floor = 2 * PROJECTION_NOISE**2 + MIN_RELATIVE_ENERGY * energy.sum() / (len(energy) or 1)
    return ((actual - expected) ** 2).mean(axis=1) / (energy + floor), energy > floor


def _find_background_matches(
    static: pd.DataFrame, cache: BlobCache, descriptors: Mapping[str, bytes]
) -> Iterator[int]:
    """Yield the index of each fixed-camera match in which only the background agrees."""
    for members, pairs in iterate_series(static):
        sketches = {
            image_id: PersistentDescriptor.parse(descriptors[image_id]).sketch
            if image_id in descriptors
            else compute_sketch(ImageDescriptor.unpack(cache[image_id]).thumbnail)
            for image_id in members
        }
        background = np.median(list(sketches.values()), axis=0)
        for index, *pair in pairs[["image_id", "other_id"]].itertuples():
            first, second = ((sketches[image_id] - background).ravel() for image_id in pair)
            norms = np.linalg.norm(first) * np.linalg.norm(second)
            if first @ second < MIN_FOREGROUND_CORRELATION * norms:
                yield index
