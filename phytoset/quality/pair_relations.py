"""Classifying pairs of images as edited copies, as overlapping, or as unrelated."""

import json
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from phytoset.files import hash_values, write_json
from phytoset.quality import align, candidates
from phytoset.quality.backgrounds import find_background_only_pairs
from phytoset.quality.compare import MIN_VISIBLE_TILT, ImageComparison, compare_images
from phytoset.quality.features import FEATURE_DTYPE, FEATURES_PER_OCTAVE, Array
from phytoset.quality.image_descriptors import ImageDescriptor, open_descriptor_cache
from phytoset.store.caches import BlobCache, read_json_cache
from phytoset.store.code_versions import get_code_version

MIN_WINDOW_COUNT = 12  # textured windows; with fewer, a pair is unrelated
MAX_CENTRE_SHIFT = 0.01  # of the side, between frames that count as concentric

# A copy's maximum `change`. A tone curve clips detail, and augmentation clips the most.
MAX_CHANGE, MAX_CHANGE_RETONED, MAX_CHANGE_AUGMENTED = 0.12, 0.45, 0.7
MIN_FULL_FRAME_FRACTION = 0.985  # of a frame inside another, allowing for the alignment error
MIN_AUGMENTED_FRAME_FRACTION = 0.6  # the same, for a mirrored or rotated copy
MIN_CROP_FRACTION = 0.3  # of the area; a smaller part is a tile, not a copy
MAX_ZOOMED_AREA_RATIO = 0.75  # a rotated frame that is this much smaller was also zoomed

# The minimum fraction of the textured windows that match.
MIN_COPY_MATCH = 0.95
MIN_STATIC_OVERLAP_MATCH = 0.7  # higher, because a fixed camera's background also matches
MIN_MOVED_OVERLAP_MATCH = 0.4

PAIR_COLUMNS = ["image_id", "other_id", "relation", "inside", "other_inside"]


def find_related_pairs(
    records: pd.DataFrame, source_directories: Mapping[str, Path], cache_directory: Path
) -> pd.DataFrame:
    """Return the `ties` of `records`, with the fraction of each frame that lies within the other.

    The result depends on the images alone, and is cached in `cache_directory` by their ids.
    """
    ids = sorted(set(records["image_id"]))
    key, cache_path = hash_values(get_code_version(__name__), ids), cache_directory / "ties.json"
    if (rows := read_json_cache(cache_path).get(key)) is None:
        rows = _search_pairs(ids, records, source_directories, cache_directory)
        write_json(cache_path, {key: rows})
    return pd.DataFrame(rows, columns=PAIR_COLUMNS)


def _search_pairs(
    ids: list[str],
    records: pd.DataFrame,
    source_directories: Mapping[str, Path],
    cache_directory: Path,
) -> list[Any]:
    with (
        open_descriptor_cache(records, source_directories, cache_directory) as cache,
        closing(BlobCache(cache_directory / "pairs", get_code_version(__name__))) as compared,
    ):
        pairs = {f"{ids[a]} {ids[b]}": (ids[a], ids[b]) for a, b in _find_candidates(ids, cache)}
        compared.fill(partial(_classify_pair, cache), pairs, "comparing")
        results = ((pair, json.loads(compared[key])) for key, pair in pairs.items())
        rows = [(*pair, *result) for pair, result in results if result]
        ties = pd.DataFrame(rows, columns=[*PAIR_COLUMNS, "is_static_change"])
        static_pairs = ties[ties["is_static_change"].astype(bool) & (ties["relation"] == "overlap")]
        ties = ties.drop(index=find_background_only_pairs(static_pairs, cache))
        return list(ties[PAIR_COLUMNS].to_numpy().tolist())


def _find_candidates(ids: list[str], cache: BlobCache) -> Array:
    features = np.zeros(len(ids) * sum(FEATURES_PER_OCTAVE), FEATURE_DTYPE)
    hashes, counts, end = {}, [], 0
    for index, image_id in enumerate(ids):
        descriptor = ImageDescriptor.unpack(cache[image_id])
        counts.append(len(descriptor.features))
        features[end : (end := end + counts[-1])] = descriptor.features
        if len(descriptor.hashes):
            hashes[index] = descriptor.hashes.copy()
    owners = np.repeat(np.arange(len(ids), dtype=np.int32), counts)
    readable = np.array(list(hashes), int)
    pairs = [
        candidates.find_pairs_by_features(features[:end], owners),
        readable[candidates.find_pairs_by_hashes(np.array(list(hashes.values()), np.uint64))],
    ]
    return np.unique(np.concatenate(pairs), axis=0)


def _classify_pair(cache: BlobCache, pair: tuple[str, str]) -> bytes:
    """Return JSON: null, or the relation, `inside`, and whether a fixed camera saw a change."""
    first, second = (ImageDescriptor.unpack(cache[image_id]) for image_id in pair)
    thumbnails, comparisons = (first.thumbnail, second.thumbnail), []
    if (affine := align.align_by_features(first.features, second.features)) is not None:
        comparisons.append(compare_images(*thumbnails, affine))
    has_matching_hash = candidates.has_matching_hash(first.hashes, second.hashes)
    if has_matching_hash and not any(map(_is_copy, filter(None, comparisons))):
        comparisons.append(compare_images(*thumbnails, align.align_by_frames(*thumbnails)))
    for relation, predicate in (("copy", _is_copy), ("overlap", _is_overlap)):
        for comparison in filter(predicate, filter(None, comparisons)):
            is_fixed = comparison.is_static and comparison.shift <= 2 * MAX_CENTRE_SHIFT
            is_static_change = is_fixed and comparison.change > MAX_CHANGE
            return json.dumps([relation, *comparison.inside, is_static_change]).encode()
    return b"null"


def _is_copy(comparison: ImageComparison) -> bool:
    """Whether the scene is unchanged, and an edit explains the frames better than a camera move."""
    if not _has_enough_texture(comparison) or comparison.match_fraction < MIN_COPY_MATCH:
        return False
    min_inside, max_inside = sorted(comparison.inside)
    is_zoomed = min_inside < MAX_ZOOMED_AREA_RATIO * max_inside
    is_tilted = comparison.tilt > MIN_VISIBLE_TILT
    is_augmented = comparison.mirrored or comparison.padded or (is_tilted and is_zoomed)
    max_retoned_change = MAX_CHANGE_AUGMENTED if is_augmented else MAX_CHANGE_RETONED
    if comparison.change > (max_retoned_change if comparison.retoned else MAX_CHANGE):
        return False
    min_fraction = MIN_AUGMENTED_FRAME_FRACTION if is_augmented else MIN_FULL_FRAME_FRACTION
    is_concentric = comparison.shift <= MAX_CENTRE_SHIFT
    return min_inside >= MIN_CROP_FRACTION and (max_inside >= min_fraction or is_concentric)


def _is_overlap(comparison: ImageComparison) -> bool:
    min_fraction = MIN_STATIC_OVERLAP_MATCH if comparison.is_static else MIN_MOVED_OVERLAP_MATCH
    return _has_enough_texture(comparison) and comparison.match_fraction >= min_fraction


def _has_enough_texture(comparison: ImageComparison) -> bool:
    """A shifted pair needs twice as much, since any single seed on white matches any other."""
    is_concentric = comparison.shift <= MAX_CENTRE_SHIFT
    return comparison.window_count >= MIN_WINDOW_COUNT * (1 if is_concentric else 2)
