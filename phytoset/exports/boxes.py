"""COCO and YOLO, in which one image has the boxes of all its targets."""

import json
from collections.abc import Iterator
from itertools import count, groupby

import numpy as np
import pandas as pd

from phytoset.exports.contents import ObjectArray, Row, iter_samples_with_objects
from phytoset.exports.context import ExportContext, write_joined
from phytoset.exports.text import dump_yaml
from phytoset.vocabulary import SPLITS

PARTIAL_LABELS_NOTE = (
    "An image is labelled only for its own classes, which `tables/samples.parquet` lists. "
    "Objects of other classes may be in it unmarked."
)


def write_coco(context: ExportContext) -> None:
    """Write `images/<split>` and `annotations/instances_<split>.json`."""
    context.write_shared_images()
    samples = context.samples.assign(id=pd.factorize(context.samples["path"])[0] + 1)
    license_ids = {name: n for n, name in enumerate(sorted(samples["license"].unique()), 1)}
    taxa = samples.groupby("label")["taxon"].first()
    header = {
        "info": {"description": "Exported by phytoset", "version": context.contents.release.id},
        "licenses": [{"id": n, "name": name, "url": ""} for name, n in license_ids.items()],
        "categories": [
            {"id": n, "name": name, "supercategory": taxon, "keypoints": ["centre"], "skeleton": []}
            for n, (name, taxon) in enumerate(zip(context.classes, taxa, strict=True), 1)
        ],
    }
    annotation_ids = count(1)
    for split in SPLITS:
        part = samples[samples["split"] == split]
        image_rows = part.drop_duplicates("id")[["id", "file_name", "width", "height", "license"]]
        images = [
            {"id": n, "file_name": name, "width": w, "height": h, "license": license_ids[license]}
            for n, name, w, h, license in image_rows.itertuples(index=False)
        ]
        samples_with_objects = iter_samples_with_objects(context.contents.release, part)
        with context.open(f"annotations/instances_{split}.json") as file:
            file.write(json.dumps(header | {"images": images})[:-1] + ', "annotations": [\n')
            annotations = (
                _format_coco_annotations(sample, objects, annotation_ids)
                for sample, objects in samples_with_objects
                if len(objects)
            )
            write_joined(file, annotations)
            file.write("]}\n")
    context.notes.append("An object's `segmentation` is the rectangle of its box, not an outline.")
    if len(context.classes) > 1:
        context.notes.append(PARTIAL_LABELS_NOTE)


def _format_coco_annotations(
    sample: Row, objects: ObjectArray, annotation_ids: Iterator[int]
) -> str:
    """An f-string, because `json.dumps` takes twice as long on millions of objects."""
    shared_fields = f'"image_id":{sample["id"]},"category_id":{sample["label"] + 1},"iscrowd":0'
    sizes = objects[:, 4:6] - objects[:, 2:4]
    rows = np.column_stack([objects[:, :6], sizes.round(6), sizes.prod(1).round(2), objects[:, 6]])
    return ",\n".join(
        f'{{"id":{next(annotation_ids)},{shared_fields},"bbox":[{x0},{y0},{w},{h}],"area":{area},'
        f'"segmentation":[[{x0},{y0},{x1},{y0},{x1},{y1},{x0},{y1}]],'
        f'"keypoints":[{x},{y},2],"num_keypoints":1,"derived":{"true" if derived else "false"}}}'
        for x, y, x0, y0, x1, y1, w, h, area, derived in rows.tolist()
    )


def write_yolo(context: ExportContext) -> None:
    """Write `images/<split>`, `labels/<split>` and `data.yaml`."""
    context.write_shared_images()
    for split in SPLITS:
        for directory in ("images", "labels"):
            (context.output_directory / directory / split).mkdir(parents=True, exist_ok=True)
    samples_with_objects = iter_samples_with_objects(
        context.contents.release, context.samples.sort_values("path")
    )
    for path, targets in groupby(samples_with_objects, key=lambda pair: pair[0]["path"]):
        name = path.replace("images", "labels", 1).rpartition(".")[0]
        lines = "".join(_format_yolo_lines(sample, objects) for sample, objects in targets)
        (context.output_directory / f"{name}.txt").write_bytes(lines.encode())
    config = {split: f"images/{split}" for split in SPLITS}
    with context.open("data.yaml") as file:
        file.write(dump_yaml({**config, "names": dict(enumerate(context.classes))}))
    context.notes.append(
        "YOLO has no points. The point of an outline is its centroid, which can differ from its "
        "box's centre; `tables/instances.parquet` has both."
    )
    if len(context.classes) > 1:
        context.notes.append(PARTIAL_LABELS_NOTE)


def _format_yolo_lines(sample: Row, objects: ObjectArray) -> str:
    """A box derived from a point stays centred on it, even at the image's edge."""
    point, low, high, derived = np.hsplit(objects, [2, 4, 6])
    centre = np.where(derived, point, (low + high) / 2)
    sizes = 2 * np.maximum(centre - low, high - centre)
    normalised_boxes = (
        np.hstack([centre, sizes]) / ([sample["width"], sample["height"]] * 2)
    ).clip(0, 1)
    line = f"{sample['label']} %.8f %.8f %.8f %.8f\n"
    return (line * len(normalised_boxes)) % tuple(normalised_boxes.ravel().tolist())
