"""Detection of coordinates that are fractions of the image size in a format that uses pixels."""

import numpy as np
import pandas as pd

from phytoset.sources.annotations import Rejection
from phytoset.sources.geometry import COORDINATE_COLUMNS
from phytoset.sources.matching import MatchedAnnotation

MAX_FRACTION = 1.5  # Above 1, because a box can extend past the edge of the image.
_REPAIR = "normalised-coordinates", "fractions of the image size converted to pixels"


def resolve_fractional_coordinates(
    matches: list[MatchedAnnotation], objects: pd.DataFrame
) -> list[Rejection]:
    """Mark as relative, in `matches`, the annotations that have only coordinates from 0 to 1.

    The decision covers a whole label file, or all label files that each describe one image.

    Args:
        objects: The result of `tabulate_shapes` for `matches`.

    Returns:
        A rejection for each image with such coordinates whose label file otherwise uses pixels.
    """
    is_relative = np.array([match.annotation.relative for match in matches], dtype=bool)
    owner = objects["owner"].to_numpy()
    has_pixels = np.zeros(len(matches), dtype=bool)
    for column in COORDINATE_COLUMNS:
        has_pixels[owner[np.abs(objects[column].to_numpy()) > MAX_FRACTION]] = True
    has_pixels &= ~is_relative
    candidates = objects[~(has_pixels | is_relative)[owner]]
    if candidates.empty:
        return []
    # A pixel's corners, and its centre as a point, are valid pixel coordinates.
    grid_steps = np.where(candidates["is_point"], 0.5, 1)[:, None]
    is_off_grid = (candidates[COORDINATE_COLUMNS[2:]].to_numpy() % grid_steps > 0).any(axis=1)
    fractional_indexes = set(candidates.loc[is_off_grid, "owner"])
    groups = ["" if m.annotation.paired else m.annotation.label_file for m in matches]
    pixel_groups = {groups[index] for index in np.flatnonzero(has_pixels)}
    fractional_groups = {groups[index] for index in fractional_indexes} - pixel_groups
    rejections = []
    for index in candidates["owner"].unique():
        annotation, image_match, *_ = match = matches[index]
        if groups[index] in fractional_groups:
            annotation = annotation._replace(relative=True, repairs=[*annotation.repairs, _REPAIR])
            matches[index] = match._replace(annotation=annotation)
        elif index in fractional_indexes:
            detail = (
                f"All its objects in {annotation.label_file} lie within one pixel, but those of "
                "other images do not. Convert its coordinates to pixels."
            )
            rejections.append(Rejection(image_match.file, "implausible-coordinates", detail))
    return rejections
