"""Finding candidate pairs of images by sorting their codes, without comparing all pairs.

A pair of indices is packed into one int64, as `first << 32 | second`.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from phytoset.parallel import get_cpu_count
from phytoset.progress import track_progress
from phytoset.quality.features import Array, compute_angle_difference, compute_relative_pose

PERMUTATION_COUNT = 40  # sorts, each by another permutation of the bits
NEIGHBOUR_WINDOW = 3  # successors in a sorted list that a code is compared with
MAX_FEATURE_DISTANCE, MAX_HASH_DISTANCE = 13, 10  # Hamming distances of matching codes
# Candidates per image. They bound the comparisons in a collection of similar images.
MAX_MOVED_CANDIDATES = 100  # with another field of view, as in a flight
MAX_STATIC_CANDIDATES = 12  # with the same field of view, as from a fixed camera
MAX_MATCHES = 48_000_000  # bounds the memory: a large collection keeps only its nearest matches
MAX_VOTE_ANGLE = 16  # in 256ths of a revolution, between the two matches of a vote
MIN_VOTE_LENGTH = 6  # px, of the segment between them
MAX_VOTE_ERROR = 0.3  # of that segment's length
MAX_STATIC_SHIFT = 3  # px
_CHUNK_SIZE = 1 << 17
_MAX_CONCURRENT_SORTS = 4  # each holds a key for every code


def find_pairs_by_features(features: Array, owners: Array) -> Array:
    """Return rows of two image indices, the lower first. `owners` has each feature's image."""
    matches = _find_similar_codes(features["code"], owners, MAX_FEATURE_DISTANCE)
    return _rank_feature_matches(features, owners, matches)


def find_cross_pairs(
    features: Array, feature_counts: list[int], hashes: list[Array], boundary: int
) -> Array:
    """Return rows of two image indices, the first below `boundary` and the second not.

    `features` holds `feature_counts[i]` features of each image in turn, and `hashes[i]` its hashes.
    """
    indices = np.arange(len(hashes), dtype=np.int32)
    owners = np.repeat(indices, feature_counts)
    matches = _find_similar_codes(features["code"], owners < boundary, MAX_FEATURE_DISTANCE)
    hash_owners = np.repeat(indices, list(map(len, hashes))).astype(np.int64)
    pairs = [
        _rank_feature_matches(features, owners, matches),
        _match_hashes(np.concatenate(hashes), hash_owners, hash_owners < boundary),
    ]
    return np.unique(np.concatenate(pairs), axis=0)


def _rank_feature_matches(features: Array, owners: Array, matches: Array) -> Array:
    # Chunks end where an image's features do, so that all votes of a pair are in one chunk.
    chunk_starts = np.searchsorted(owners, owners[matches[_CHUNK_SIZE::_CHUNK_SIZE] >> 32])
    chunks = np.split(matches, np.searchsorted(matches, chunk_starts << 32))
    pairs, votes, static_votes = np.hstack(
        [_count_votes(features, owners, chunk) for chunk in chunks]
    )
    has_moved = static_votes < votes / 2
    moved = _select_top_pairs(pairs[has_moved], votes[has_moved], MAX_MOVED_CANDIDATES)
    static = _select_top_pairs(pairs[~has_moved], votes[~has_moved], MAX_STATIC_CANDIDATES)
    return np.vstack([moved, static])


def find_pairs_by_hashes(hashes: Array) -> Array:
    """Return rows of two image indices. `hashes` has a row of eight hashes for each image."""
    codes, owners = hashes.ravel(), np.arange(hashes.size) // 8
    return _match_hashes(codes, owners, owners)


def _match_hashes(codes: Array, owners: Array, groups: Array) -> Array:
    """Return the best pairs of `owners` whose codes are similar and lie in different `groups`."""
    first, second = _unpack_pairs(_find_similar_codes(codes, groups, MAX_HASH_DISTANCE))
    equal_bits = 64 - np.bitwise_count(codes[first] ^ codes[second]).astype(int)
    return _select_top_pairs(
        owners[first] << 32 | owners[second], equal_bits, MAX_STATIC_CANDIDATES
    )


def has_matching_hash(first: Array, second: Array) -> bool:
    """Return whether the `first` image's hash matches that of the `second` in any pose."""
    return bool(np.bitwise_count(first[0] ^ second).min() <= MAX_HASH_DISTANCE)


def _count_votes(features: Array, owners: Array, matches: Array) -> Array:
    """Return three rows: packed image pairs, their votes, and the votes of static features.

    A vote is two matches that agree on mirroring, angle and zoom, as does the segment between them.
    """
    first_indices, second_indices = _unpack_pairs(matches)
    pairs = owners[first_indices].astype(np.int64) << 32 | owners[second_indices]
    first, second = features.take(first_indices), features.take(second_indices)
    mirrored, angle = compute_relative_pose(first, second)
    order = np.argsort(pairs << 9 | mirrored * 256 | angle, kind="stable")
    poses = (pairs << 1 | mirrored)[order]
    links = [(gap, np.flatnonzero(poses[gap:] == poses[:-gap])) for gap in (1, 2)]
    i, j = np.hstack([(order[starts], order[starts + gap]) for gap, starts in links])
    has_same_angle = compute_angle_difference(angle[i], angle[j]) <= MAX_VOTE_ANGLE
    i, j = i[has_same_angle], j[has_same_angle]

    segment = _get_positions(first[i]) - _get_positions(first[j])
    actual = _get_positions(second[i]) - _get_positions(second[j])
    is_vote = np.abs(segment) > MIN_VOTE_LENGTH
    for k in (i, j):
        zoom = second["radius"][k] / first["radius"][k]
        rotated = segment * zoom * np.exp(1j * np.pi / 128 * angle[k])
        expected = np.where(mirrored[k], rotated.conj(), rotated)
        is_vote &= np.abs(expected - actual) < MAX_VOTE_ERROR * np.abs(actual)
    i = i[is_vote]
    voted_pairs, inverse, votes = np.unique(pairs[i], return_inverse=True, return_counts=True)
    is_static = np.abs(_get_positions(first[i]) - _get_positions(second[i])) < MAX_STATIC_SHIFT
    return np.array([voted_pairs, votes, np.bincount(inverse[is_static], minlength=len(votes))])


def _get_positions(features: Array) -> Array:
    return np.asarray(features["x"] + 1j * features["y"], np.complex64)


def _select_top_pairs(pairs: Array, votes: Array, max_per_image: int) -> Array:
    """Return the pairs that rank within `max_per_image` by `votes` for either of their images."""
    pairs = pairs[np.argsort(-votes, kind="stable")]
    pairs = pairs[np.sort(np.unique(pairs, return_index=True)[1])]
    ends = np.stack(_unpack_pairs(pairs), axis=1)
    order = np.argsort(ends.ravel(), kind="stable")
    images = ends.ravel()[order]
    rank = np.arange(len(order)) - np.searchsorted(images, images)
    return ends[np.unique(order[rank < max_per_image] // 2)]


def _find_similar_codes(codes: Array, owners: Array, max_distance: int) -> Array:
    """Return the sorted, packed index pairs of similar `codes` that have different `owners`."""
    codes = np.ascontiguousarray(codes)

    def search_permutation(seed: int) -> Array:
        chunks = _match_neighbours(codes, owners, max_distance, seed)
        return np.concatenate([np.zeros(0, np.int64), *chunks])

    with ThreadPoolExecutor(min(get_cpu_count(), _MAX_CONCURRENT_SORTS)) as pool:
        results = pool.map(search_permutation, range(PERMUTATION_COUNT))
        pairs = np.concatenate(list(track_progress(results, PERMUTATION_COUNT, "searching")))
    pairs.sort()
    return np.delete(pairs, np.flatnonzero(pairs[1:] == pairs[:-1]))


def _match_neighbours(codes: Array, owners: Array, max_distance: int, seed: int) -> Iterator[Array]:
    keys, salt = _build_sorted_keys(codes, seed)
    quota = MAX_MATCHES // (PERMUTATION_COUNT * NEIGHBOUR_WINDOW * (len(codes) // _CHUNK_SIZE + 1))
    for start in range(0, len(codes), _CHUNK_SIZE):
        order = _unpack_pairs(keys[start : start + _CHUNK_SIZE + NEIGHBOUR_WINDOW])[1] ^ salt
        sorted_codes = codes.take(order)
        for gap in range(1, NEIGHBOUR_WINDOW + 1):
            distances = np.bitwise_count(sorted_codes[gap:] ^ sorted_codes[:-gap])
            match_indices = np.flatnonzero(distances <= max_distance)
            match_indices = match_indices[
                np.argsort(distances[match_indices], kind="stable")[:quota]
            ]
            first, second = order[match_indices], order[match_indices + gap]
            pairs = np.minimum(first, second) << 32 | np.maximum(first, second)
            yield pairs[owners[first] != owners[second]]


def _build_sorted_keys(codes: Array, seed: int) -> tuple[Array, int]:
    """Return sorted keys and their salt. A key is 31 permuted bits of a code, then its index."""
    rng = np.random.default_rng(seed)
    weights = np.zeros(64, np.int64)
    weights[rng.permutation(64)[:31]] = 1 << np.arange(32, 63)
    byte_tables = weights.reshape(8, 8) @ (np.arange(256) >> np.arange(8)[:, None] & 1)
    low, high = byte_tables.reshape(4, 2, 256).swapaxes(0, 1)
    tables = (high[:, :, None] | low[:, None]).reshape(4, -1)
    salt = int(rng.integers(1 << 32))  # gives equal codes other neighbours in each sort
    keys = np.arange(len(codes), dtype=np.int64)
    keys ^= salt
    for start in range(0, len(codes), _CHUNK_SIZE):
        part = slice(start, start + _CHUNK_SIZE)
        for table, word in zip(tables, codes[part].view("<u2").reshape(-1, 4).T, strict=True):
            keys[part] |= table.take(word)
    keys.sort()
    return keys, salt


def _unpack_pairs(pairs: Array) -> tuple[Array, Array]:
    return pairs >> 32, pairs & 0xFFFFFFFF
