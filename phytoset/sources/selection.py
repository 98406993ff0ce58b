"""Selection of one annotation for each image."""

from collections import defaultdict
from collections.abc import Iterator

from phytoset.sources.annotations import Rejection
from phytoset.sources.geometry import COORDINATE_COLUMNS, NormalisedShapes
from phytoset.sources.matching import LICENSE_FILTERED, MatchedAnnotation
from phytoset.vocabulary import MODEL_LABELLED

# A rejection for one of these reasons is dropped if the image has another, usable annotation.
_OVERRIDABLE_REASONS = frozenset(
    {"not-annotated", MODEL_LABELLED, "filtered-out", "no-taxon", "no-published-split"}
)


def select_annotations(
    matches: list[MatchedAnnotation], objects: list[NormalisedShapes], rejections: list[Rejection]
) -> tuple[list[int], list[Rejection]]:
    """Return an index into `matches` for each usable image, and the updated `rejections`.

    Args:
        objects: For each target, the shapes of `matches`.
    """
    indexes_by_file = defaultdict(list)
    for index, match in enumerate(matches):
        indexes_by_file[match.image_match.file].append(index)
    rejections = [
        rejection
        for rejection in rejections
        if rejection.reason not in _OVERRIDABLE_REASONS
        or rejection.file not in indexes_by_file
        or (rejection.reason, rejection.detail) == LICENSE_FILTERED
    ]
    selected_indexes = []
    for file in sorted(indexes_by_file.keys() - {rejection.file for rejection in rejections}):
        indexes = indexes_by_file[file]
        results = indexes if len(indexes) == 1 else _resolve_conflict(indexes, matches, objects)
        for result in results:
            if isinstance(result, Rejection):
                rejections.append(result)
            else:
                selected_indexes.append(result)
    return selected_indexes, rejections


def _resolve_conflict(
    indexes: list[int], matches: list[MatchedAnnotation], objects: list[NormalisedShapes]
) -> Iterator[int | Rejection]:
    """Yield rejections, and one of the `indexes` of an image's annotations if they agree.

    An annotation that matches the image's path has priority over one that matches its base name.
    """

    def get_content(index: int) -> object:
        coordinates = []
        for shapes in objects:
            start, end = shapes.objects["owner"].searchsorted([index, index + 1])
            coordinates.append(shapes.objects[start:end][COORDINATE_COLUMNS].to_numpy().tolist())
        return matches[index].annotation.facts.name, coordinates

    preferred = [index for index in indexes if matches[index].image_match.is_path_match] or indexes
    selected, *alternatives = preferred
    file, label_file = matches[selected].image_match.file, matches[selected].annotation.label_file
    for annotation in (matches[index].annotation for index in indexes if index not in preferred):
        name = None if annotation.paired or annotation.image == file else annotation.image
        detail = f"The only image with that name, {file}, has its own labels."
        yield Rejection(name or annotation.label_file, "missing-image", detail)
    for index in alternatives:
        if get_content(selected) != get_content(index):
            other_file = matches[index].annotation.label_file
            detail = f"{label_file} and {other_file} disagree. Set `labels` to one of them."
            if label_file == other_file:
                detail = f"{label_file} has two entries for it that disagree. Remove one."
            yield Rejection(file, "conflicting-labels", detail)
            return
    yield selected
