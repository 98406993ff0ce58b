"""Estimating the affine transform between two thumbnails."""

import cv2
import numpy as np

from phytoset.quality.features import Array, compute_angle_difference, compute_relative_pose

MAX_MATCH_DISTANCE = 17  # Hamming distance between the codes of matching features
MAX_ANGLE_DIFFERENCE = 14  # in 256ths of a revolution, between matches of one pose
MIN_INLIERS = 5
REPROJECTION_TOLERANCE = 2.5  # px
MAX_ZOOM, MAX_STRETCH = 6, 2  # of a plausible transform; the stretch is the ratio of its axes


def align_by_features(first: Array, second: Array) -> Array | None:
    """Return the 2 x 3 transform between two images that fits the most feature matches.

    `first` and `second` have `FEATURE_DTYPE`. Returns None if no plausible transform exists.
    """
    if min(len(first), len(second)) < MIN_INLIERS:
        return None
    distances = np.bitwise_count(first["code"][:, None] ^ second["code"])
    nearest = distances.argmin(axis=1)
    rows = np.arange(len(first))
    is_mutual = (distances[rows, nearest] <= MAX_MATCH_DISTANCE) & (
        distances.argmin(axis=0)[nearest] == rows
    )
    first, second = first[is_mutual], second[nearest[is_mutual]]
    mirrored, angle = compute_relative_pose(first, second)
    has_same_angle = compute_angle_difference(angle[:, None], angle) <= MAX_ANGLE_DIFFERENCE
    has_same_pose = has_same_angle & (mirrored[:, None] == mirrored)
    if has_same_pose.sum(axis=1).max(initial=0) < MIN_INLIERS:
        return None
    in_consensus = has_same_pose[has_same_pose.sum(axis=1).argmax()]
    source, target = (
        np.stack([f["x"], f["y"]], 1).astype(np.float32)
        for f in (first[in_consensus], second[in_consensus])
    )
    affine, inliers = cv2.estimateAffine2D(
        source, target, ransacReprojThreshold=REPROJECTION_TOLERANCE, maxIters=300
    )
    if affine is None or inliers.sum() < MIN_INLIERS:
        return None
    major, minor = np.linalg.svd(affine[:, :2], compute_uv=False)
    return affine if minor > 1 / MAX_ZOOM and major < min(MAX_ZOOM, MAX_STRETCH * minor) else None


def align_by_frames(first: Array, second: Array) -> Array:
    """Return the frame-to-frame transform under which two grey images correlate best."""
    source, target = (
        cv2.resize(grey, (32, 32), interpolation=cv2.INTER_AREA).astype(float)
        for grey in (first, second)
    )
    target -= target.mean()
    posed = (image[::y, ::x] for image in (source, source.T) for x in (1, -1) for y in (1, -1))
    pose = int(np.argmax([(image * target).sum() for image in posed]))
    return create_frame_transform(first.shape[::-1], second.shape[::-1], pose)


def create_frame_transform(
    source_size: tuple[int, ...], target_size: tuple[int, ...], pose: int
) -> Array:
    """Return the 2 x 3 transform of one whole frame onto another.

    Args:
        source_size: Width and height in pixels.
        target_size: Width and height in pixels.
        pose: From 0 to 7. Bit 4 transposes, then bit 2 flips x and bit 1 flips y.
    """
    x_sign, y_sign = (-1 if pose & 2 else 1), (-1 if pose & 1 else 1)
    signs = np.array([[0, x_sign], [y_sign, 0]] if pose & 4 else [[x_sign, 0], [0, y_sign]])
    source, target = np.array(source_size), np.array(target_size)
    linear = target[:, None] * signs / source
    return np.column_stack([linear, (target - 1) / 2 - linear @ (source - 1) / 2])
