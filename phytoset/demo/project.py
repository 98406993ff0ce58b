"""The demo's sources, its planted faults and its project file."""

import shutil
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ruamel.yaml import YAML

from phytoset.demo import writers
from phytoset.demo.scenes import Look, draw_scene
from phytoset.errors import InputError
from phytoset.progress import log

NOTICE = (
    "Every image, annotation and vote here is generated. The scores say nothing of real plants."
)
SOIL, FOLIAGE, LEAVES, WEEDS = (88, 66, 48), (34, 58, 30), (56, 104, 46), (104, 100, 62)


class Drawn(NamedTuple):
    taxon: str | None
    organ: str
    scale: str
    images: int
    writer: writers.Writer
    look: Look


# fmt: off
SOURCES = {
    "wheat-stomata": Drawn(
        "Triticum aestivum L.", "stomata", "microscopy", 14, writers.yolo_polygons,
        Look((176, 186, 160), (128, 146, 108), 14, (12, 45), 2.2, heart=(66, 78, 58),
             clutter=(178, 190, 164), aligned=True)),
    "poplar-stomata": Drawn(
        "Populus", "stomata", "microscopy", 5, writers.yolo_boxes,
        Look((188, 184, 196), (140, 132, 160), 15, (10, 50), 1.5, heart=(70, 62, 90))),
    "oak-stomata": Drawn(
        "Quercus_rubra", "stomata", "microscopy", 7, writers.voc,
        Look((170, 170, 166), (128, 128, 122), 13, (20, 70), 1.3, heart=(214, 214, 208))),
    "arabidopsis-rosettes": Drawn(
        "Arabidopsis thaliana (L.) Heynh.", "leaves", "close-range", 10, writers.cvppp,
        Look(SOIL, (84, 150, 62), 40, (7, 16), 1.6, midrib=True, rosette=True)),
    "tobacco-seedlings": Drawn(
        "NICOTIANA TABACUM", "leaves", "close-range", 6, writers.instance_masks,
        Look((52, 44, 40), (122, 172, 70), 44, (4, 10), 1.3, midrib=True, rosette=True)),
    "apple-orchard": Drawn(
        "Malus × domestica", "fruit", "close-range", 12, writers.coco,
        Look(FOLIAGE, (190, 52, 44), 19, (4, 30), clutter=LEAVES)),
    "tomato-greenhouse": Drawn(
        "Lycopersicon esculentum Mill.", "fruit", "close-range", 8, writers.voc,
        Look(FOLIAGE, (214, 84, 36), 16, (6, 40), 1.15, clutter=(70, 120, 60))),
    "garden-photos": Drawn(
        None, "fruit", "close-range", 6, writers.yolo_boxes,
        Look(FOLIAGE, (232, 156, 52), 17, (5, 28), 1.1, clutter=LEAVES)),
    "soybean-tray": Drawn(
        "glycine max", "seeds", "close-range", 10, writers.labelme,
        Look((40, 52, 84), (212, 186, 124), 11, (30, 130), 1.3)),
    "daisy-lawn": Drawn(
        "Bellis perennis", "flowers", "close-range", 8, writers.labelme,
        Look((52, 92, 40), (226, 226, 218), 17, (6, 40), lobes=14, heart=(232, 190, 40),
             clutter=(74, 128, 52))),
    "palm-plantation": Drawn(
        "Elaeis guineensis Jacq.", "plants", "remote-sensing", 10, writers.points,
        Look((120, 104, 72), (52, 104, 52), 22, (25, 45), lobes=9, heart=(96, 146, 66))),
    "sorghum-plots": Drawn(
        "Sorghum bicolor", "panicles", "remote-sensing", 8, writers.binary_masks,
        Look((62, 74, 44), (176, 104, 58), 12, (10, 60), 1.8, clutter=(74, 116, 58))),
    "sunflower-field": Drawn(
        "Helianthus annuus", "flowers", "remote-sensing", 6, writers.yolo_polygons,
        Look(SOIL, (236, 196, 40), 18, (8, 45), lobes=12, heart=(84, 54, 26), clutter=WEEDS)),
}
# fmt: on


def write_demo(folder: Path) -> Path:
    """Draws the example project, unless the folder holds it already, and returns its file."""
    project = folder / "phytoset.yaml"
    if project.is_file() and NOTICE in project.read_text(encoding="utf-8"):
        return project
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Give the demo one of its own.")
    log.info("Drawing generated images into %s", folder)
    random = np.random.default_rng(0)
    sources = {name: _write_source(folder, name, drawn, random) for name, drawn in SOURCES.items()}
    _plant_faults(folder / "data")
    sources["garden-photos"]["votes"] = _write_votes(folder / "data/garden-photos")
    checklist = files("phytoset.demo").joinpath("checklist.csv")
    (folder / checklist.name).write_bytes(checklist.read_bytes())
    settings = {"name": "demo", "description": NOTICE, "task": "counting"}
    yaml = YAML()
    yaml.width = 200
    yaml.dump(settings | {"taxonomy": {"backbones": [checklist.name]}, "sources": sources}, project)
    return project


def _write_source(
    folder: Path, name: str, drawn: Drawn, random: np.random.Generator
) -> dict[str, Any]:
    scenes = {f"img{n:02}": draw_scene(drawn.look, random) for n in range(drawn.images)}
    if name == "sorghum-plots":
        scenes["bare"] = draw_scene(drawn.look, random, count=0)
    return {
        **drawn.writer(folder / "data" / name, scenes),
        "path": f"data/{name}",
        **({"taxon": drawn.taxon} if drawn.taxon else {}),
        "organ": drawn.organ,
        "scale": drawn.scale,
        "license": "CC0-1.0",
        "credit": "Generated by phytoset demo",
    }


def _plant_faults(data: Path) -> None:
    """A duplicate, a file cut short, and an image that its index lists in vain."""
    for file in ("images/img00.jpg", "labels/img00.txt"):
        original = data / "wheat-stomata" / file
        shutil.copy(original, original.with_stem("img00_copy"))
    broken = data / "soybean-tray/img09.jpg"
    broken.write_bytes(broken.read_bytes()[:4000])
    (data / "apple-orchard/images/img11.jpg").unlink()


def _write_votes(folder: Path) -> str:
    """Three voters agree on an apricot, one of them by a synonym, except on the last image."""
    names = ["Prunus armeniaca", "Prunus armeniaca L.", "Armeniaca vulgaris"]
    photos = sorted(path.name for path in (folder / "images").iterdir())
    rows = [f"{photo},voter{n},{name}" for photo in photos for n, name in enumerate(names, 1)]
    rows[-1] = f"{photos[-1]},voter3,Diospyros kaki"
    (folder / "votes.csv").write_text("\n".join(["observation,user,label", *rows, ""]))
    return "votes.csv"
