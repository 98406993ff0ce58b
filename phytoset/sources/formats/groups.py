"""Merging the shapes that an annotation tool groups as the parts of one object."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from statistics import fmean

from phytoset.sources.annotations import Shape, create_box

type GroupedShape = tuple[Shape, Hashable | None]  # With its group id, or None if it has none.


def merge_groups(parts: Iterable[GroupedShape]) -> tuple[list[Shape], list[tuple[str, str]]]:
    """Return one shape for each class and group id, and the repairs to record.

    Several points in a group stay separate objects, such as the berries of one cluster.
    """
    groups: dict[Hashable, list[Shape]] = defaultdict(list)
    for index, (shape, group_id) in enumerate(parts):
        groups[index if group_id is None else (shape.label, group_id)].append(shape)
    shapes = [shape for group in groups.values() for shape in _merge_group(group)]
    merged_count = sum(map(len, groups.values())) - len(shapes)
    repair = "grouped-shapes", f"{merged_count} merged with another part of the same object"
    return shapes, [repair] if merged_count else []


def _merge_group(group: list[Shape]) -> list[Shape]:
    if len(group) == 1:
        return group
    points = [shape for shape in group if shape.is_point]
    regions = [shape for shape in group if not shape.is_point]
    if len(points) > 1:
        return [*points, *_merge_group(regions)] if regions else points
    xs = [x for shape in regions for x in (shape.x0, shape.x1)]
    ys = [y for shape in regions for y in (shape.y0, shape.y1)]
    box = create_box(group[0].label, min(xs), min(ys), max(xs), max(ys))
    # The centre is the group's point, or the mean of the parts' centres weighted by box area.
    anchors = points or regions
    weights = [abs((shape.x1 - shape.x0) * (shape.y1 - shape.y0)) or 1 for shape in anchors]
    x = fmean([shape.x for shape in anchors], weights)
    y = fmean([shape.y for shape in anchors], weights)
    return [box._replace(x=x, y=y, outline=hash(tuple(shape[1:] for shape in group)))]
