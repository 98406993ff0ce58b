"""Selection of the object classes that are counted."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phytoset.errors import InputError, suggest_choice
from phytoset.sources.annotations import Annotation, Shape
from phytoset.sources.directory import SourceDirectory, normalise_name
from phytoset.sources.settings import TargetSettings


def compute_target_mask(
    objects: pd.DataFrame, annotations: Sequence[Annotation], target: TargetSettings
) -> NDArray[np.bool_]:
    """Return whether each of `objects` has one of the classes of `target`.

    Args:
        objects: The result of `tabulate_shapes`.
        annotations: The annotations that `owner` indexes. Their class numbers may differ.
    """
    if not target.classes or objects.empty:
        return np.ones(len(objects), dtype=bool)
    class_maps = {id(annotation.classes): annotation.classes for annotation in annotations}
    map_indexes = pd.Index(class_maps).get_indexer(pd.Index([id(a.classes) for a in annotations]))
    labels = pd.Index(list(map(normalise_name, objects["label"].cat.categories)))
    is_selected = np.array(
        [labels.isin(_resolve_classes(target.classes, names)) for names in class_maps.values()]
    )
    return np.asarray(is_selected[map_indexes[objects["owner"]], objects["label"].cat.codes])


def check_classes(
    targets: list[TargetSettings], objects: pd.DataFrame, annotations: Sequence[Annotation]
) -> None:
    """Raise InputError if a target names an unknown class, or selects none of several."""
    counts = Counter({str(label): n for label, n in objects["label"].value_counts().items()})
    used_names = set(map(normalise_name, counts))
    class_maps = {id(annotation.classes): annotation.classes for annotation in annotations}
    known_names = used_names | {
        normalise_name(name) for names in class_maps.values() for name in (*names, *names.values())
    }
    for target in targets:
        if not target.classes and len(used_names) > 1:
            raise InputError(
                f"it has several classes: {format_class_counts(counts)}. "
                "List the classes to count under `classes`, or set `targets`."
            )
        for name in target.classes:
            if normalise_name(name) not in known_names:
                raise InputError(f"it has no class '{name}'. {suggest_choice(name, known_names)}")


def ignore_unselected_objects(
    directory: SourceDirectory, objects: pd.DataFrame, annotations: Sequence[Annotation]
) -> None:
    """Record one ignored input for each class among `objects`, which no target selects."""
    for label, rows in objects.groupby("label", observed=True):
        detail = (
            f"`classes` does not list '{label}'. Objects of that class in the source: {len(rows)}."
        )
        directory.ignore(annotations[rows["owner"].iloc[0]].label_file, "unselected-class", detail)


def format_class_counts(counts: Counter[str]) -> str:
    """Return text such as `stoma (2), hair (1)`."""
    return ", ".join(f"{name or 'unnamed'} ({count})" for name, count in counts.most_common())


def extract_exemplars(annotation: Annotation, classes: Sequence[str]) -> Annotation:
    """Move the boxes of `classes` to `exemplars`, each with the class of the nearest object."""
    names = _resolve_classes(classes, annotation.classes)
    boxes: list[Shape] = []
    objects: list[Shape] = []
    for shape in annotation.shapes or ():
        is_exemplar = normalise_name(shape.label) in names and not shape.is_point
        (boxes if is_exemplar else objects).append(shape)
    if not boxes:
        return annotation
    exemplars = [box._replace(label=_find_nearest(box, objects).label) for box in boxes if objects]
    return annotation._replace(shapes=objects, exemplars=[*annotation.exemplars, *exemplars])


def _find_nearest(box: Shape, objects: list[Shape]) -> Shape:
    return min(objects, key=lambda shape: abs(complex(shape.x - box.x, shape.y - box.y)))


def _resolve_classes(classes: Sequence[str], class_map: Mapping[str, str]) -> set[str]:
    """Return the normalised names of `classes`, which are names or keys of `class_map`."""
    known_names = set(map(normalise_name, class_map.values()))
    return {
        normalise_name(name if normalise_name(name) in known_names else class_map.get(name, name))
        for name in classes
    }
