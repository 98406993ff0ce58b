"""Writers of scenes in annotation formats. Each returns the settings that read its output."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from phytoset.demo.scenes import IMAGE_SIDE, DemoScene, FloatArray
from phytoset.files import write_json

ScenesByName = dict[str, DemoScene]
SourceEntry = dict[str, Any]
SourceWriter = Callable[[Path, ScenesByName], SourceEntry]


def write_yolo_boxes(directory: Path, scenes: ScenesByName) -> SourceEntry:
    """Write a YOLO file of boxes for each scene."""

    def encode_outline(outline: FloatArray) -> FloatArray:
        minimum, maximum = outline.min(axis=0), outline.max(axis=0)
        return np.concatenate([(minimum + maximum) / 2, maximum - minimum])

    return _write_yolo(directory, scenes, encode_outline)


def write_yolo_polygons(directory: Path, scenes: ScenesByName) -> SourceEntry:
    """Write a YOLO file of polygons for each scene."""
    return _write_yolo(directory, scenes, lambda outline: outline[::3].ravel())


def write_voc(directory: Path, scenes: ScenesByName) -> SourceEntry:
    """Write a Pascal VOC file with 0-based corners for each scene."""
    for name, scene in scenes.items():
        objects = "".join(
            f"<object><name>object</name><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
            f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>\n"
            for x0, y0, x1, y1 in map(_compute_box, scene.outlines)
        )
        size = f"<size><width>{IMAGE_SIDE}</width><height>{IMAGE_SIDE}</height></size>"
        text = f"<annotation><filename>{name}.jpg</filename>{size}\n{objects}</annotation>\n"
        _create_parent(directory / f"Annotations/{name}.xml").write_text(text)
    _save_photos(directory / "JPEGImages", scenes)
    return {"format": "voc"}


def write_coco(directory: Path, scenes: ScenesByName) -> SourceEntry:
    """Write one COCO file of boxes."""
    images = [
        {"id": index, "file_name": f"images/{name}.jpg", "width": IMAGE_SIDE, "height": IMAGE_SIDE}
        for index, name in enumerate(scenes)
    ]
    objects = [
        {"image_id": index, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for index, scene in enumerate(scenes.values())
        for x0, y0, x1, y1 in map(_compute_box, scene.outlines)
    ]
    document = {
        "images": images,
        "annotations": [entry | {"id": index} for index, entry in enumerate(objects, 1)],
        "categories": [{"id": 1, "name": "object"}],
    }
    write_json(directory / "annotations.json", document)
    _save_photos(directory / "images", scenes)
    return {"format": "coco", "labels": "annotations.json"}


def write_labelme(directory: Path, scenes: ScenesByName) -> SourceEntry:
    """Write a LabelMe file of polygons for each scene."""
    for name, scene in scenes.items():
        shapes = [
            {"label": "object", "shape_type": "polygon", "points": outline[::6].round(1).tolist()}
            for outline in scene.outlines
        ]
        image = {"imagePath": f"{name}.jpg", "imageWidth": IMAGE_SIDE, "imageHeight": IMAGE_SIDE}
        write_json(directory / f"{name}.json", {"shapes": shapes, **image})
    _save_photos(directory, scenes)
    return {"format": "labelme"}


def write_points(directory: Path, scenes: ScenesByName) -> SourceEntry:
    """Write a CSV file of centres for each scene."""
    for name, scene in scenes.items():
        centres = (outline.mean(axis=0) for outline in scene.outlines)
        rows = "".join(f"{x:.1f},{y:.1f}\n" for x, y in centres)
        _create_parent(directory / f"csv/{name}.csv").write_text(f"x,y\n{rows}")
    _save_photos(directory / "images", scenes)
    return {"format": "points"}


def write_instance_masks(directory: Path, scenes: ScenesByName) -> SourceEntry:
    """Write a mask with one value per object for each scene."""
    return {"format": "instance-masks", **_write_masks(directory, scenes, lambda index: index * 8)}


def write_binary_masks(directory: Path, scenes: ScenesByName) -> SourceEntry:
    """Write a foreground mask for each scene."""
    return {
        "format": "binary-masks",
        **_write_masks(directory, scenes, lambda _: 255),
        "min_area": 10,
    }


def write_cvppp(directory: Path, scenes: ScenesByName) -> SourceEntry:
    """Write the layout of CVPPP's subset A1."""
    for name, scene in scenes.items():
        scene.image.save(_create_parent(directory / f"A1/{name}_rgb.png"))
        _draw_mask(scene, int).save(directory / f"A1/{name}_label.png")
    rows = (f"{name}_rgb.png, {len(scene.outlines)}\n" for name, scene in scenes.items())
    (directory / "A1/A1.csv").write_text("".join(rows))
    return {"format": "cvppp"}


def _write_yolo(
    directory: Path, scenes: ScenesByName, encode_outline: Callable[[FloatArray], FloatArray]
) -> SourceEntry:
    for name, scene in scenes.items():
        lines = (
            " ".join(f"{v:.5f}" for v in encode_outline(o) / IMAGE_SIDE) for o in scene.outlines
        )
        _create_parent(directory / f"labels/{name}.txt").write_text(
            "".join(f"0 {line}\n" for line in lines)
        )
    _save_photos(directory / "images", scenes)
    return {"format": "yolo"}


def _write_masks(
    directory: Path, scenes: ScenesByName, get_value: Callable[[int], int]
) -> SourceEntry:
    for name, scene in scenes.items():
        _draw_mask(scene, get_value).save(_create_parent(directory / f"masks/{name}.png"))
    _save_photos(directory / "images", scenes)
    return {"images": "images/{id}.jpg", "labels": "masks/{id}.png"}


def _draw_mask(scene: DemoScene, get_value: Callable[[int], int]) -> Image.Image:
    mask = Image.new("L", scene.image.size)
    for index, outline in enumerate(scene.outlines, 1):
        ImageDraw.Draw(mask).polygon(list(outline.ravel()), fill=get_value(index))
    return mask


def _compute_box(outline: FloatArray) -> list[int]:
    return [round(edge) for edge in (*outline.min(axis=0), *outline.max(axis=0))]


def _save_photos(directory: Path, scenes: ScenesByName) -> None:
    for name, scene in scenes.items():
        scene.image.save(_create_parent(directory / f"{name}.jpg"), quality=90)


def _create_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
