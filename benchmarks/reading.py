"""Reading generated COCO and YOLO annotations, compared with Datumaro.

Each tool runs in a fresh process, on the same files, and imports are not timed.
Datumaro imports the dataset and yields every box. phytoset first scans, which hashes each file and
reads each image's header, and then reads and normalises the boxes. Datumaro has no such scan, and
a later build takes it from a cache, so times with and without it are reported.
"""

import argparse
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from processes import peer_python

WIDTH, HEIGHT, CLASSES = 640, 480, ["fruit", "flower"]


def generate_dataset(root: Path, image_count: int, mean_box_count: int) -> None:
    """Write one set of images and boxes, in the layouts that Datumaro expects of each format."""
    import numpy as np
    from PIL import Image

    rng, jpeg = np.random.default_rng(0), io.BytesIO()
    Image.new("RGB", (WIDTH, HEIGHT), "green").save(jpeg, "JPEG", quality=10, optimize=True)
    coco, yolo = root / "coco/images/train", root / "yolo/obj_train_data"
    for directory in (coco, yolo, root / "coco/annotations"):
        directory.mkdir(parents=True)
    image_entries, entries = [], []
    for image in range(image_count):
        name, count = f"{image:06d}", rng.poisson(mean_box_count)
        (coco / f"{name}.jpg").write_bytes(jpeg.getvalue() + name.encode())
        (yolo / f"{name}.jpg").hardlink_to(coco / f"{name}.jpg")
        image_entries.append(
            {"id": image, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT}
        )
        boxes = rng.uniform([0, 0, 8, 8], [WIDTH - 60, HEIGHT - 60, 60, 60], (count, 4))
        lines = []
        for box_index, (x, y, w, h) in enumerate(boxes.round(2).tolist()):
            entry = {"id": len(entries) + 1, "image_id": image, "category_id": box_index % 2 + 1}
            entry |= {"bbox": [x, y, w, h], "area": round(w * h), "iscrowd": 0, "segmentation": []}
            entries.append(json.dumps(entry))
            fractions = (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT
            lines.append("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(box_index % 2, *fractions))
        (yolo / f"{name}.txt").write_text("".join(lines))
    categories = [{"id": n, "name": name, "supercategory": ""} for n, name in enumerate(CLASSES, 1)]
    head = json.dumps(
        {"info": {}, "licenses": [], "categories": categories, "images": image_entries}
    )
    index = f'{head[:-1]}, "annotations": [{", ".join(entries)}]}}'
    (root / "coco/annotations/instances_train.json").write_text(index)
    (root / "yolo/obj.names").write_text("\n".join(CLASSES))
    (root / "yolo/obj.data").write_text("classes = 2\ntrain = train.txt\nnames = obj.names\n")
    names = (f"obj_train_data/{image['file_name']}\n" for image in image_entries)
    (root / "yolo/train.txt").write_text("".join(names))


def read_clocks() -> tuple[float, float]:
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return time.perf_counter(), sum(own[:2]) + sum(children[:2])


def print_measurement(step: str, start_times: tuple[float, float], object_count: int) -> None:
    wall, cpu = (end - start for end, start in zip(read_clocks(), start_times, strict=True))
    # Unlike ru_maxrss, this excludes the memory of the process that started this one.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
    print(json.dumps([step, wall, cpu, peak, object_count]))


def run_phytoset(root: Path, format: str) -> None:
    from phytoset.sources.read import read_source
    from phytoset.sources.scan import scan_source
    from phytoset.sources.settings import SourceSettings

    source = SourceSettings(format=format, path=".", taxon="Malus", organ="fruit", classes=CLASSES)
    cache = root / ".cache"
    step = "cached" if cache.exists() else "first"
    start_times = read_clocks()
    files = scan_source("bench", root, cache, source)
    scan_end_times = read_clocks()
    object_count = len(read_source("bench", source, files, root=root)["instances"])
    if step == "first":
        print_measurement("phytoset, read", scan_end_times, object_count)
    print_measurement(f"phytoset, {step} scan and read", start_times, object_count)


def run_datumaro(root: Path, format: str) -> None:
    import datumaro

    name = {"coco": "coco_instances"}.get(format, format)
    environment = datumaro.Environment()
    environment.make_importer(name)
    start_times = read_clocks()
    dataset = datumaro.Dataset.import_from(str(root), name, env=environment)
    boxes = sum(len([shape.get_bbox() for shape in item.annotations]) for item in dataset)
    print_measurement("Datumaro", start_times, boxes)


def run_worker(python: str | Path, tool: str, root: Path) -> list[list]:
    command = [python, __file__, "--run", tool, str(root)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="5,000 images, not 100,000.")
    parser.add_argument("--boxes", type=int, default=10, help="The mean box count per image.")
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        tool, root = options.run
        run = {"phytoset": run_phytoset, "datumaro": run_datumaro}[tool]
        run(Path(root), Path(root).name)
        return
    image_count = 5_000 if options.quick else 100_000
    print(f"{image_count:,} generated images, {options.boxes} boxes each on average")
    print(f"{'':38}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'boxes':>11}{'of peer':>9}")
    with tempfile.TemporaryDirectory() as directory:
        generate_dataset(Path(directory), image_count, options.boxes)
        for format in ("coco", "yolo"):
            root = Path(directory, format)
            peer_rows = run_worker(peer_python("datumaro"), "datumaro", root)
            phytoset_rows = [
                row for _ in range(2) for row in run_worker(sys.executable, "phytoset", root)
            ]
            for step, wall, cpu, peak, object_count in [*peer_rows, *phytoset_rows]:
                ratio = f"{wall / peer_rows[0][1]:9.2f}"
                print(f"{format:6}{step:32}{wall:8.1f}{cpu:8.1f}{peak:9,}{object_count:11,}{ratio}")


if __name__ == "__main__":
    main()
