"""Adding and removing objects, exactly once however the label files change.

The first application of a point records its baseline: the centres of the nearby objects that the
point does not refer to. In a later build, or on a copy of the image, only an object outside the
baseline can be the one that the reviewer meant.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phytoset.errors import InputError
from phytoset.files import hash_values
from phytoset.schema import Tables, create_frame

BOX_COLUMNS = ["x0", "y0", "x1", "y1"]
POINT_OPERATIONS = ("remove_points", "add_points")  # in the order in which a row applies them
# Distances between centres, as fractions of the shorter side of the object's box.
COINCIDENT_FRACTION = 0.1  # an added point this near is the object itself
DRIFT_FRACTION = 0.25  # a redrawn label may move this far
MIN_TOLERANCE_PIXELS = 1.5
# A derived box can be far larger than its object, so this fraction of the image's longer side
# caps the side that tolerances use.
MAX_DERIVED_SIDE_FRACTION = 0.1


class PointBaseline(TypedDict):
    """The centres of a point's neighbours, and of the object that it removed, in pixels."""

    neighbours: list[list[float]]
    centre: list[float] | None


PointBaselines = dict[str, PointBaseline]
Row = dict[Any, Any]


class PointEdit(NamedTuple):
    """One point of a correction. `key` identifies its baseline."""

    key: str
    operation: str
    point: NDArray[np.float64]
    correction: Row


@dataclass
class _EditedRecord:
    record: Row
    objects: pd.DataFrame
    removals: list[tuple[Row, pd.DataFrame]] = field(default_factory=list)


def list_point_edits(corrections: pd.DataFrame) -> Iterator[PointEdit]:
    """The points of `corrections`, in the order of application."""
    occurrences: Counter[str] = Counter()
    with_points = corrections.dropna(subset=list(POINT_OPERATIONS), how="all")
    for correction in with_points.to_dict("records"):
        for operation in POINT_OPERATIONS:
            points = correction[operation]
            for point in map(np.array, points if isinstance(points, list | np.ndarray) else []):
                organ = correction["record_organ"]
                subject = correction["image_id"], str(organ), str(correction["record_name"])
                key = hash_values(subject, operation, point.tolist())
                occurrences[key] += 1
                yield PointEdit(f"{key}-{occurrences[key]}", operation, point, correction)


def apply_point_edits(
    corrections: pd.DataFrame,
    records: pd.DataFrame,
    instances: pd.DataFrame,
    baselines: Mapping[str, PointBaseline],
    path: str | None,
) -> tuple[Tables, PointBaselines]:
    """Applies the points of `corrections`, pooled among the byte-identical copies that have any.

    Returns the `instances` of the edited records, `corrections` rows for the pooled points and
    `repairs` for the points that were already applied; and `baselines` for the next build.
    """
    edits = list(list_point_edits(corrections))
    record_ids = {edit.correction["record_id"] for edit in edits}
    instances = instances[instances["record_id"].isin(record_ids)].reset_index(drop=True)
    positions = instances.groupby("record_id").indices
    by_image = defaultdict(list)
    edited = {}
    for record in records[records["record_id"].isin(record_ids)].to_dict("records"):
        objects = instances.iloc[positions.get(record["record_id"], [])]
        edited[record["record_id"]] = _EditedRecord(record, objects)
        by_image[record["image_id"]].append(edited[record["record_id"]])
    multi_target_sources = set(records.loc[records["target"] > 0, "source"])

    new_baselines: PointBaselines = {}
    pooled, repairs = {}, []
    for edit in edits:
        owner = edited[edit.correction["record_id"]]
        copies = [
            other
            for other in by_image[owner.record["image_id"]]
            if other is not owner
            and _has_same_subject(owner.record, other.record, multi_target_sources)
        ]
        baseline = baselines.get(edit.key)
        for state in (owner, *copies):
            apply_edit = _add_object if edit.operation == "add_points" else _remove_object
            try:
                is_changed, baseline = apply_edit(state, edit, baseline)
            except InputError as error:
                raise InputError(f"{path}, row {edit.correction['row']}: {error}") from None
            location = {column: state.record[column] for column in ("record_id", "source", "file")}
            if state is not owner:
                columns = ("row", "reviewer", "round", "one_target", "note", *POINT_OPERATIONS)
                row = {column: edit.correction[column] for column in columns} | location
                pooled[row["row"], row["record_id"]] = row
            if not is_changed:
                detail = f"{edit.operation} {_format_point(edit)} by {edit.correction['reviewer']}"
                repairs.append(
                    location | {"repair": "correction-already-applied", "detail": detail}
                )
            new_baselines[edit.key] = baseline
    return {
        "instances": pd.concat([instances[:0], *(state.objects for state in edited.values())]),
        "corrections": pd.DataFrame(list(pooled.values())),
        "repairs": create_frame("repairs", repairs),
    }, new_baselines


def infer_baselines(corrections: pd.DataFrame, corrected_instances: pd.DataFrame) -> PointBaselines:
    """The baselines of `corrections` that a build applied without recording any."""
    positions = corrected_instances.groupby("record_id").indices
    baselines = {}
    for edit in list_point_edits(corrections):
        objects = corrected_instances.iloc[positions.get(edit.correction["record_id"], [])]
        neighbours = objects[_get_distances(objects, edit.point) > 0]
        baselines[edit.key] = _create_baseline(neighbours, edit)
    return baselines


def _add_object(
    state: _EditedRecord, edit: PointEdit, baseline: PointBaseline | None
) -> tuple[bool, PointBaseline]:
    """Returns whether an object was added, and the point's baseline."""
    objects, record = state.objects, state.record
    size = np.array([record["width"], record["height"]])
    if (edit.point > size).any():
        raise InputError(f"{_format_point(edit)} is outside the image. Correct it.")
    distances = _get_distances(objects, edit.point)
    # Distinct points of one row are distinct objects, however near they are.
    is_foreign = objects.reindex(columns=["row"])["row"].ne(edit.correction["row"]).to_numpy()
    is_same = (distances == 0) | (
        is_foreign & (distances <= _get_tolerances(objects, record, COINCIDENT_FRACTION))
    )
    if baseline is None:
        baseline = _create_baseline(objects[~is_same], edit)
    else:
        is_new = _find_new_objects(state, baseline) & _contains_point(objects, edit)
        is_new &= ~_is_added(objects)
        is_near = distances <= _get_tolerances(objects, record, DRIFT_FRACTION)
        is_same |= is_new & (is_near | ~objects["derived"].to_numpy(bool))
        if is_new.any() and not is_same.any():
            x, y = objects.loc[is_new, ["x", "y"]].to_numpy()[0]
            raise InputError(
                f"the labels of {record['file']} have gained an object at {x:g} {y:g}, near the "
                f"added point {_format_point(edit)}. If both are one object, remove the point from "
                "the row. If not, move the point by a pixel to confirm it."
            )
    if is_same.any():
        return False, baseline
    sides = np.sqrt((objects["x1"] - objects["x0"]) * (objects["y1"] - objects["y0"]))
    half_side = (np.median(sides) if len(objects) else size.min() / 10) / 2
    box = np.concatenate([edit.point - half_side, edit.point + half_side])
    coordinates = [*edit.point, *box.clip(0, np.tile(size, 2)).round(2)]
    row = record | dict(zip(["x", "y", *BOX_COLUMNS], coordinates, strict=True), derived=True)
    added = create_frame("instances", [row]).assign(row=edit.correction["row"])
    state.objects = pd.concat([objects, added], ignore_index=True)
    return True, baseline


def _remove_object(
    state: _EditedRecord, edit: PointEdit, baseline: PointBaseline | None
) -> tuple[bool, PointBaseline]:
    """Returns whether an object was removed, and the point's baseline."""
    objects = state.objects
    is_new = _find_new_objects(state, baseline)
    is_candidate = _contains_point(objects, edit)
    distances = _get_distances(objects, edit.point)
    if baseline and baseline["centre"]:  # the object's box may have shrunk away from the point
        centre_distances = _get_distances(objects, np.array(baseline["centre"]))
        is_same = centre_distances <= _get_tolerances(objects, state.record, DRIFT_FRACTION)
        if (is_same & is_new).any():
            is_candidate, distances = is_same, centre_distances
    distances = np.where(is_candidate & is_new, distances, np.inf)
    nearest = objects.iloc[distances.argsort(kind="stable")[: int(np.isfinite(distances).any())]]
    min_distance = _get_distances(nearest, edit.point).min(initial=np.inf)
    is_repeated = any(
        _contains_point(removed, edit).any()
        and _get_distances(removed, edit.point)[0] < min_distance
        and _are_independent(correction, edit.correction)
        for correction, removed in state.removals
    )
    if baseline is None and nearest.empty and not is_repeated:
        raise InputError(
            f"no object lies at {_format_point(edit)}. Give a point inside its box, or remove the "
            "point from the row if the label file no longer has the object."
        )
    centre = None
    if not (nearest.empty or is_repeated):
        centre = nearest[["x", "y"]].to_numpy(float)[0].tolist()
        state.removals.append((edit.correction, nearest))
        state.objects = objects.drop(index=nearest.index)
    return centre is not None, baseline or _create_baseline(state.objects, edit, centre)


def _find_new_objects(state: _EditedRecord, baseline: PointBaseline | None) -> NDArray[np.bool_]:
    """A mask of the objects that are not among the neighbours in `baseline`."""
    objects = state.objects
    is_new = np.ones(len(objects), bool)
    if baseline and baseline["neighbours"]:
        offsets = np.array(baseline["neighbours"])[:, None] - objects[["x", "y"]].to_numpy(float)
        distances = np.linalg.norm(offsets, axis=2)
        distances[distances > _get_tolerances(objects, state.record, DRIFT_FRACTION)] = np.inf
        while np.isfinite(distances).any():  # one object for each neighbour, nearest pairs first
            neighbour_index, object_index = np.unravel_index(distances.argmin(), distances.shape)
            is_new[object_index] = False
            distances[neighbour_index, :] = distances[:, object_index] = np.inf
    return is_new


def _create_baseline(
    objects: pd.DataFrame, edit: PointEdit, centre: list[float] | None = None
) -> PointBaseline:
    """The neighbours are the `objects` whose box could contain the point once it is redrawn."""
    diagonals = np.hypot(objects["x1"] - objects["x0"], objects["y1"] - objects["y0"])
    is_near = _get_distances(objects, edit.point) <= 2 * np.asarray(diagonals)
    neighbours = objects.loc[is_near, ["x", "y"]].to_numpy(float).tolist()
    return {"neighbours": neighbours, "centre": centre}


def _contains_point(objects: pd.DataFrame, edit: PointEdit) -> NDArray[np.bool_]:
    boxes = objects[BOX_COLUMNS].to_numpy(float)
    return np.asarray(((boxes[:, :2] <= edit.point) & (edit.point <= boxes[:, 2:])).all(axis=1))


def _is_added(objects: pd.DataFrame) -> NDArray[np.bool_]:
    return objects.reindex(columns=["row"])["row"].notna().to_numpy()


def _get_distances(objects: pd.DataFrame, point: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.linalg.norm(objects[["x", "y"]].to_numpy(float) - point, axis=1))


def _get_tolerances(objects: pd.DataFrame, record: Row, fraction: float) -> NDArray[np.float64]:
    """For each object, `fraction` of its box's shorter side, in pixels."""
    boxes = objects[BOX_COLUMNS].to_numpy(float)
    sides = (boxes[:, 2:] - boxes[:, :2]).min(axis=1)
    max_derived_side = MAX_DERIVED_SIDE_FRACTION * max(record["width"], record["height"])
    sides = np.where(objects["derived"].to_numpy(bool), sides.clip(max=max_derived_side), sides)
    return np.asarray((fraction * sides).clip(min=MIN_TOLERANCE_PIXELS))


def _are_independent(first: Row, second: Row) -> bool:
    """Whether the reviewer of `second` cannot have seen the result of `first`."""
    is_parallel = first["round"] == second["round"] and first["reviewer"] != second["reviewer"]
    return bool(is_parallel or first["record_id"] != second["record_id"])


def _has_same_subject(first: Row, second: Row, multi_target_sources: set[str]) -> bool:
    """Whether two records of one image count the same objects."""
    if first["source"] == second["source"] and first["target"] != second["target"]:
        return False
    has_targets = not multi_target_sources.isdisjoint([first["source"], second["source"]])
    columns = ["organ", "name"] if has_targets else ["organ"]
    return all(str(first[column]) == str(second[column]) for column in columns)


def _format_point(edit: PointEdit) -> str:
    return f"{edit.point[0]:g} {edit.point[1]:g}"
