"""The tables that describe a source's usable images."""

import hashlib
import posixpath
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from phytoset.errors import InputError
from phytoset.schema import Tables, create_frame
from phytoset.schema.licenses import resolve_license
from phytoset.sources.annotations import Facts
from phytoset.sources.directory import compile_path_pattern
from phytoset.sources.geometry import COORDINATE_COLUMNS, NormalisedShapes, derive_boxes
from phytoset.sources.matching import MatchedAnnotation
from phytoset.sources.settings import SourceSettings

COORDINATE_DECIMALS = 2  # Rounding keeps floating-point error out of the release id.


def build_record_tables(
    name: str,
    source: SourceSettings,
    files: pd.DataFrame,
    matches: list[MatchedAnnotation],
    selected_indexes: list[int],
    objects: list[NormalisedShapes],
    exemplars: list[NormalisedShapes],
) -> Tables:
    """Return a record for each selected annotation and target, and the tables that refer to them.

    Args:
        name: The source's name.
        files: The result of `scan_source`.
        selected_indexes: The index into `matches` of each image's annotation.
        objects: For each target, the objects of `matches`.
        exemplars: For each target, the exemplars of `matches`.
    """
    selected = [matches[index] for index in selected_indexes]
    positions = np.full(len(matches), -1)  # The index of each match in `selected`.
    positions[selected_indexes] = range(len(selected))
    records = _build_records(name, source, selected, files, _collect_licenses(matches))
    boxes = _index_by_record(exemplars, positions)
    sizes = records[["width", "height"]].to_numpy(float)
    instances = derive_boxes(_index_by_record(objects, positions), boxes, sizes, source.object_size)
    has_count = np.repeat([match.annotation.shapes is not None for match in selected], len(objects))
    counts = pd.Series(np.bincount(instances["owner"], minlength=len(records)), dtype="Int64")
    records["count"] = counts if has_count.all() else counts.where(has_count)

    def join_records(shapes: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
        owners = records[keys].take(shapes["owner"].to_numpy()).reset_index(drop=True)
        coordinates = shapes[columns]
        if source.split != "published":
            coordinates = coordinates.round(COORDINATE_DECIMALS) + 0.0  # Converts -0.0 to 0.0.
        return pd.concat([owners, coordinates], axis=1)

    labels = instances["label"].cat
    class_names = pd.array([label or None for label in labels.categories], dtype="str")
    facts = (match.annotation.facts for match in selected)
    lineages = {row.name: row.lineage for row in facts if row.name and row.lineage}
    return {
        "records": records,
        "instances": join_records(
            instances, ["record_id", "source", "file"], COORDINATE_COLUMNS
        ).assign(
            object_class=class_names.take(labels.codes.to_numpy()), derived=instances["is_point"]
        ),
        "given_exemplars": join_records(boxes, ["record_id"], COORDINATE_COLUMNS[2:]).assign(
            exemplar=boxes.groupby("owner").cumcount()
        ),
        "given_taxa": create_frame(
            "given_taxa",
            ({"source": name, "name": taxon, **ranks} for taxon, ranks in lineages.items()),
        ),
        "repairs": _build_repairs(name, selected, objects, positions),
    }


def _build_records(
    name: str,
    source: SourceSettings,
    matches: list[MatchedAnnotation],
    files: pd.DataFrame,
    licenses: dict[str, str],
) -> pd.DataFrame:
    facts = pd.DataFrame([match.annotation.facts for match in matches], columns=Facts._fields)
    paths = [match.image_match.file for match in matches]
    hashes = dict(zip(files["file"].tolist(), files["sha256"].tolist(), strict=True))

    def get_text(column: str, default: str | None = None) -> pd.Series:
        values = facts[column].astype("str")
        return values.fillna(default) if default else values

    if source.group and not source.group_column:
        facts["group"] = [_extract_group(source.group, file) for file in paths]
    image_columns: dict[str, Any] = {
        "source": name,
        "file": pd.array(paths, dtype="str"),
        "image_id": pd.array([hashes[file] for file in paths], dtype="str"),
        "label_file": pd.array([match.annotation.label_file or None for match in matches], "str"),
        "width": np.array([match.header.width for match in matches], dtype=np.int64),
        "height": np.array([match.header.height for match in matches], dtype=np.int64),
        "category": get_text("category"),
        "trusted": source.votes is None,
        "scale": get_text("scale", None if source.scale == "unknown" else source.scale),
        "license": pd.array(
            [resolve_license(licenses.get(file), source.license) for file in paths], dtype="str"
        ),
        "credit": get_text("credit", source.credit),
        "group_id": f"{name}/" + get_text("group"),
        "source_split": get_text("split"),
        "published": source.split == "published",
        "conservation_status": get_text("conservation_status"),
        "rating": facts["rating"].astype(float),
        "reports": facts["reports"].astype("Int64"),
    }
    # Precedence: the target's settings, then the source's files, then the source's settings.
    records_by_target = [
        pd.DataFrame(image_columns).assign(
            record_id=pd.array([_hash_record(name, file, index) for file in paths], dtype="str"),
            target=index,
            name=(target and target.taxon) or get_text("name", source.taxon),
            organ=(target and target.organ) or get_text("organ", source.organ),
        )
        for index, target in enumerate(source.targets or [None])
    ]
    return pd.concat(records_by_target).sort_index(kind="stable", ignore_index=True)


def _collect_licenses(matches: list[MatchedAnnotation]) -> dict[str, str]:
    """Return the strictest licence in any annotation of each image, by file."""
    licenses: dict[str, str] = {}
    for annotation, (file, _), *_ in matches:
        if annotation.facts.license:
            licenses[file] = resolve_license(annotation.facts.license, licenses.get(file))
    return licenses


def _hash_record(source_name: str, file: str, target_index: int) -> str:
    return hashlib.sha256(f"{source_name}/{file}/{target_index}".encode()).hexdigest()[:16]


def _index_by_record(targets: list[NormalisedShapes], positions: np.ndarray) -> pd.DataFrame:
    """Return the shapes of all `targets` as one table, whose `owner` is a record's index."""
    shapes = pd.concat(
        target.objects.assign(owner=positions[target.objects["owner"]] * len(targets) + index)
        for index, target in enumerate(targets)
    )
    return shapes[shapes["owner"] >= 0].sort_values("owner", kind="stable", ignore_index=True)


def _build_repairs(
    name: str,
    selected: list[MatchedAnnotation],
    targets: list[NormalisedShapes],
    positions: np.ndarray,
) -> pd.DataFrame:
    repairs = list(_list_annotation_repairs(selected))
    for target in targets:
        repairs += [(positions[owner], repair, detail) for owner, repair, detail in target.repairs]
    rows = (
        {"source": name, "file": selected[index].image_match.file, "repair": kind, "detail": detail}
        for index, kind, detail in sorted(repairs, key=itemgetter(0))
        if index >= 0
    )
    return create_frame("repairs", rows)


def _list_annotation_repairs(matches: list[MatchedAnnotation]) -> Iterator[tuple[int, str, str]]:
    for index, (annotation, _, header, uses_stored_frame) in enumerate(matches):
        for repair, detail in annotation.repairs:
            yield index, repair, detail
        if header.orientation != 1 and annotation.shapes is not None:
            frame = "stored" if uses_stored_frame else "upright"
            yield index, "exif-orientation", f"labels taken as drawn on the {frame} pixels"


def _extract_group(pattern: str, file: str) -> str:
    expression = compile_path_pattern(pattern)
    match = expression.fullmatch(file) or expression.fullmatch(posixpath.basename(file))
    if match is None:
        raise InputError(f"{file} does not match `group: {pattern}`. Generalise the pattern.")
    return match["group"]
