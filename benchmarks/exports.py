"""Exporting a generated release, beside Datumaro.

Each export runs in a fresh process, with its imports left out of the time. Datumaro writes the same
images and boxes from a dataset that it has already loaded, and copies the images as they are.
phytoset also loads the release, checks and cleans each image, and writes tables and credits.
"""

import argparse
import hashlib
import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import peer_python
from reading import HEIGHT, WIDTH, clocks, report

RELEASE = "0" * 16
PEER_FORMATS = {"coco": "coco_instances", "yolo": "yolo_ultralytics"}


def generate(root: Path, images: int, boxes: int) -> None:
    """A store with one release of 200 species, whose small JPEG files have GPS tags."""
    import numpy as np
    import pandas as pd
    import pyarrow.parquet as pq
    from PIL import Image

    from phytoset.files import write_json
    from phytoset.release import Release
    from phytoset.store import Store
    from phytoset.store.catalogue import publish_catalogue
    from phytoset.store.objects import conform_to_schema

    store = Store.open(root, create=True)
    release, jpeg, exif = Release(store.release(RELEASE)), io.BytesIO(), Image.Exif()
    exif[0x8825] = {1: "N", 2: (47.0, 22.0, 11.0)}
    Image.new("RGB", (WIDTH, HEIGHT), "green").save(jpeg, "JPEG", optimize=True, exif=exif)
    rows = []
    for n in range(images):
        image_id = hashlib.sha256(content := jpeg.getvalue() + b"%d" % n).hexdigest()
        release.get_image_path(image_id).parent.mkdir(parents=True, exist_ok=True)
        release.get_image_path(image_id).write_bytes(content)
        split = ["train", "val", "test"][(n % 10 > 6) + (n % 10 > 7)]
        taxon = {"taxon": f"Genus species{n % 200}", "taxon_vector": [1] * 6 + [n % 200 + 1]}
        ids = {"record_id": image_id[:16], "image_id": image_id, "file": f"{n}.jpg"}
        rows.append(ids | taxon | {"split": split})
    common = {"source": "bench", "organ": "fruit", "license": "CC0-1.0", "count": boxes}
    samples = pd.DataFrame(rows).assign(width=WIDTH, height=HEIGHT, **common)
    instances = samples[["record_id", "image_id", "source", "file"]].iloc[
        np.arange(images).repeat(boxes)
    ]
    x, y = np.random.default_rng(0).uniform(20, HEIGHT - 20, (2, len(instances)))
    places = {"x": x, "y": y, "x0": x - 9, "y0": y - 9, "x1": x + 9, "y1": y + 9}
    instances = instances.assign(derived=False, **{k: v.round(2) for k, v in places.items()})
    exemplar = np.tile(np.arange(boxes), images)
    exemplars = instances.assign(exemplar=exemplar, borrowed=False)[exemplar < 3]
    settings = {"name": "bench", "description": "Generated.", "task": "counting"}
    manifest = {"settings": settings, "partition": {"protocol": "none"}, "created": "2026-01-01"}
    write_json(release.directory / "manifest.json", manifest)
    for name, table in {"samples": samples, "instances": instances, "exemplars": exemplars}.items():
        pq.write_table(conform_to_schema(name, table), release.directory / f"{name}.parquet")
    publish_catalogue(store, RELEASE, {})


def run_phytoset(root: Path, format: str) -> None:
    from phytoset.exports.write import export

    started = clocks()
    report("phytoset", started, export(format, root / "out", root / "store").sample_count)


def run_datumaro(root: Path, format: str) -> None:
    import datumaro

    items = []
    for split in ("train", "val", "test"):
        index = json.loads((root / f"coco/annotations/instances_{split}.json").read_text())
        boxes = {image["id"]: [] for image in index["images"]}
        for entry in index.pop("annotations"):
            box = datumaro.Bbox(*entry["bbox"], label=entry["category_id"] - 1)
            boxes[entry["image_id"]].append(box)
        for image in index["images"]:
            path = root / "coco/images" / split / image["file_name"]
            media = datumaro.Image.from_file(str(path), size=(HEIGHT, WIDTH))
            about = {"subset": split, "media": media, "annotations": boxes[image["id"]]}
            items.append(datumaro.DatasetItem(path.stem, **about))
    names = [category["name"] for category in index["categories"]]
    dataset = datumaro.Dataset.from_iterable(items, categories=names)
    dataset.init_cache()
    dataset.env.exporters[PEER_FORMATS[format]]
    started = clocks()
    dataset.export(str(root / "out"), PEER_FORMATS[format], save_media=True)
    report("Datumaro", started, len(items))


def measure(python: str | Path, side: str, root: Path, format: str) -> float:
    shutil.rmtree(root / "out", ignore_errors=True)
    command = [python, __file__, "--run", side, str(root), format]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    name, wall, cpu, peak, samples = json.loads(output)
    print(f"{format:14}{name:10}{wall:8.1f}{cpu:8.1f}{peak:9,}{samples:9,}", flush=True)
    return wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="5,000 images, not 20,000.")
    parser.add_argument("--images", type=int, help="Another number of images.")
    parser.add_argument("--boxes", type=int, default=20, help="The number in an image.")
    parser.add_argument("--formats", default="coco,yolo,tpc268,fsc147,plantnet300k,huggingface")
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        side, root, format = options.run
        {"phytoset": run_phytoset, "datumaro": run_datumaro}[side](Path(root), format)
        return
    images = options.images or (5_000 if options.quick else 20_000)
    print(f"{images:,} generated images, {options.boxes} boxes each")
    print(f"{'':24}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'samples':>9}")
    with tempfile.TemporaryDirectory() as folder:
        generate((root := Path(folder)) / "store", images, options.boxes)
        for format in options.formats.split(","):
            ours = measure(sys.executable, "phytoset", root, format)
            if format == "coco":
                (root / "out").rename(root / "coco")  # what the peer loads
            if format in PEER_FORMATS and (root / "coco").exists():
                theirs = measure(peer_python("datumaro"), "datumaro", root, format)
                print(f"{'':14}phytoset takes {ours / theirs:.2f} of its time")


if __name__ == "__main__":
    main()
