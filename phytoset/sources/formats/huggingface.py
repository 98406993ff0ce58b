"""Hugging Face image datasets: a `metadata.jsonl` beside the images, or Parquet shards.

Later stages need image files, so shards are first extracted into the other layout.
"""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from phytoset import images
from phytoset.errors import InputError
from phytoset.schema.licenses import normalise_license
from phytoset.sources.annotations import (
    PARSE_ERRORS,
    Annotation,
    Facts,
    Rejection,
    Shape,
    UnknownGeometryError,
    create_box,
    point,
)
from phytoset.sources.directory import SourceDirectory
from phytoset.sources.geometry import EDGE_TOLERANCE
from phytoset.sources.split_names import parse_split_name
from phytoset.tabular import read_text
from phytoset.vocabulary import SCALES, normalise_organ

type Row = dict[str, Any]

METADATA_FILE_NAME = "metadata.jsonl"
BATCH_ROWS = 16  # Each holds an encoded image.
_NAME_COLUMNS = ("taxon", "species", "label")
_COLUMNS = (*_NAME_COLUMNS, "organ", "scale", "license", "credit", "points", "boxes", "objects")
_CLASS_FIELDS = ("category", "categories", "category_id", "label", "labels")


def has_image_column(path: Path) -> bool:
    """Return whether the Parquet file `path` has a column `image` with the images' bytes."""
    try:
        return "bytes" in [field.name for field in pq.read_schema(path).field("image").type]
    except OSError, KeyError, TypeError, pa.ArrowException:
        return False


def extract_images(shards: list[Path], output_directory: Path) -> None:
    """Write each shard as a subdirectory of image files with a `metadata.jsonl`."""
    for shard_index, shard in enumerate(filter(has_image_column, shards)):
        directory = output_directory / f"{shard_index}-{shard.stem}"
        directory.mkdir()
        split_names = map(parse_split_name, (shard.stem.partition("-")[0], shard.parent.name))
        split = next(filter(None, split_names), None)
        try:
            with (directory / METADATA_FILE_NAME).open("w", encoding="utf-8") as metadata:
                for index, row in enumerate(_read_shard(shard)):
                    content = (row.pop("image") or {}).get("bytes") or b""
                    name = f"{index}{_detect_suffix(content)}"
                    (directory / name).write_bytes(content)
                    row |= {"file_name": name, "split": split}
                    print(json.dumps(row, default=lambda _: None), file=metadata)
        except (pa.ArrowException, ValueError, TypeError, LookupError) as error:
            raise InputError(f"{shard} cannot be read: {error}. Download it again.") from None


def read_annotations(directory: SourceDirectory) -> Iterator[Annotation | Rejection]:
    """Yield an annotation for each row of each JSON Lines file."""
    detections: list[Annotation] = []  # Held back until their box convention is known.

    def parse_file(file: str) -> Iterator[Annotation | Rejection]:
        lines = read_text(directory.root / file).split("\n")
        rows = [json.loads(line) for line in lines if line.strip()]
        names = [str(row["file_name"]) for row in rows]
        if unused := {key for row in rows for key in row} - {*_COLUMNS, "file_name", "split"}:
            directory.ignore(file, "unused-column", f"Not read: {', '.join(sorted(unused))}.")
        for name, row in zip(names, rows, strict=True):
            try:
                shapes, facts = _parse_shapes(row), _parse_facts(row)
            except PARSE_ERRORS as error:
                yield directory.reject_invalid_entry(name, file, error)
                continue
            annotation = Annotation(file, shapes, image=name, paired=False, facts=facts)
            if shapes and row.get("objects"):
                detections.append(annotation)
            else:
                yield annotation

    yield from directory.read_each(directory.label_files(".jsonl"), parse_file)
    yield from (
        map(_read_as_corners, detections) if _has_corners(directory, detections) else detections
    )


def _parse_facts(row: Row) -> Facts:
    names = (row.get(column) for column in _NAME_COLUMNS)
    return Facts(
        name=next((name for name in names if isinstance(name, str)), None),
        organ=normalise_organ(row.get("organ") or "") or None,
        scale=row.get("scale") if row.get("scale") in SCALES else None,
        license=normalise_license(row.get("license") or "") or None,
        credit=row.get("credit"),
        split=parse_split_name(row.get("split") or ""),
    )


def _parse_shapes(row: Row) -> list[Shape] | None:
    if row.get("objects") is not None:
        return [_parse_object(entry) for entry in _list_objects(row["objects"])]
    boxes = [create_box("", *map(float, corners)) for corners in row.get("boxes") or ()]
    if row.get("points") is None:
        return None if row.get("boxes") is None else boxes
    points = [point("", float(x), float(y)) for x, y in row["points"]]
    if not (points and boxes):
        return points or boxes
    return [box._replace(x=p.x, y=p.y) for box, p in zip(boxes, points, strict=True)]


def _list_objects(objects: Row | list[Row]) -> list[Row]:
    """Return one mapping per object. The usual layout has one list per field instead."""
    if isinstance(objects, list):
        return objects
    fields = {name: values for name, values in objects.items() if isinstance(values, list)}
    if len(set(map(len, fields.values()))) > 1:
        fields = {name: values for name, values in fields.items() if values}
    return [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]


def _parse_object(entry: Row) -> Shape:
    if not entry.get("bbox"):
        raise UnknownGeometryError(f"objects with {', '.join(entry)} and no bbox")
    x, y, width, height = map(float, entry["bbox"])
    label = next((str(entry[name]) for name in _CLASS_FIELDS if entry.get(name) is not None), "")
    return create_box(label, x, y, x + width, y + height)


def _has_corners(directory: SourceDirectory, annotations: list[Annotation]) -> bool:
    """Return whether each `bbox` is two corners, and not the usual corner, width and height.

    It is if all boxes are valid as corners, and otherwise one would extend past its image.
    """
    boxes = (box for entry in annotations for box in _read_as_corners(entry).shapes or ())
    if not all(box.x0 < box.x1 and box.y0 < box.y1 for box in boxes):
        return False
    for annotation in annotations:
        match = directory.find_annotated_image(annotation)
        try:
            header = images.read_header(directory.root / match.file) if match else None
        except images.DECODE_ERRORS:
            continue
        for box in annotation.shapes or ():
            if header and max(box.x1 - header.width, box.y1 - header.height) > EDGE_TOLERANCE:
                return True
    return False


def _read_as_corners(annotation: Annotation) -> Annotation:
    boxes = annotation.shapes or ()
    shapes = [create_box(b.label, b.x0, b.y0, b.x1 - b.x0, b.y1 - b.y0) for b in boxes]
    return annotation._replace(
        shapes=shapes, repairs=[("corner-boxes", "bbox read as two corners")]
    )


def _read_shard(shard: Path) -> Iterator[Row]:
    """Yield the rows, with class numbers replaced by names and unused columns set to None."""
    file = pq.ParquetFile(shard)
    metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
    features = metadata.get("info", {}).get("features", {})
    columns = [name for name in file.schema_arrow.names if name in ("image", *_COLUMNS)]
    for batch in file.iter_batches(BATCH_ROWS, columns=columns):
        for row in batch.to_pylist():
            yield dict.fromkeys(file.schema_arrow.names) | _decode_classes(row, features)


def _decode_classes(value: Any, feature: Any) -> Any:
    """Return `value` with each number of a `ClassLabel` feature replaced by its name."""
    match feature, value:
        case (({"feature": item_feature} | [item_feature]), _):
            return _decode_classes(value, item_feature)
        case {"names": list(names)}, int() if value >= 0:
            return names[value]
        case dict(), dict():
            return {key: _decode_classes(item, feature.get(key)) for key, item in value.items()}
        case dict(), list() if feature.get("_type") != "Value":
            return [_decode_classes(item, feature) for item in value]
    return value


def _detect_suffix(content: bytes) -> str:
    try:
        with images.open_image(io.BytesIO(content)) as image:
            suffix = f".{image.format}".lower()
    except images.DECODE_ERRORS:
        suffix = ""
    return suffix if suffix in images.IMAGE_SUFFIXES else ".jpg"
