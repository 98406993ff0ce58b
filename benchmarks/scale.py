"""A generated project of TPC-268's size: a cold build, rebuilds, and each command on its store."""

import argparse
import json
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
from processes import PHYTOSET, run

from phytoset.parallel import map_files

IMAGE_COUNT, POINT_COUNT, UNIT_COUNT, SOURCE_COUNT = 10_000, 678_000, 269, 10
WIDTH, HEIGHT = 1130, 960
ORGANS = ("fruit", "flower", "seed", "leaf", "stoma")
SCALES = ("microscopy", "remote-sensing", *["close-range"] * (SOURCE_COUNT - 2))


@cache
def generate_noise() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 12, (2 * HEIGHT, WIDTH, 3), dtype=np.uint8)


def draw(seed: int, plan: tuple[Path, int, int]) -> None:
    """Write a JPEG of ellipses with a YOLO label file. `plan` is its path, index and count."""
    path, index, count = plan
    rng = np.random.default_rng([seed, index])
    width, height = (rng.uniform(0.9, 1, 2) * (WIDTH, HEIGHT) * 1.05).astype(int)
    background = rng.integers(40, 140, (*rng.integers(20, 60, 2), 3), dtype=np.uint8)
    pixels, lines = cv2.resize(background, (width, height)), []
    for x, y, size, angle, shade in rng.random((count, 5)):
        x, y, size = 0.05 + 0.9 * x, 0.05 + 0.9 * y, 20 + 30 * size
        shape = (x * width, y * height), (size, 0.7 * size), 180 * angle
        cv2.ellipse(pixels, shape, (30, 90 + 140 * shade, 220 - 120 * shade), -1)
        lines.append(f"0 {x:.5f} {y:.5f} {size / width:.5f} {size / height:.5f}\n")
    top = rng.integers(HEIGHT // 2)
    pixels[:, :WIDTH] += generate_noise()[top : top + height, :width]
    cv2.imwrite(str(path), pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])
    path.with_suffix(".txt").write_text("".join(lines))


def write_project(directory: Path, size_factor: float) -> list[tuple[Path, int, int]]:
    """Units and counts are long-tailed, as TPC-268's are. Returns each plan for `draw`."""
    rng, images = np.random.default_rng(0), round(IMAGE_COUNT * size_factor)
    sizes, density = rng.lognormal(0, 0.9, UNIT_COUNT), rng.lognormal(0, 0.8, UNIT_COUNT)
    units = rng.choice(UNIT_COUNT, images, p=sizes / sizes.sum())
    counts = density[units] * rng.lognormal(0, 0.5, images)
    counts = (counts * POINT_COUNT / IMAGE_COUNT / counts.mean()).round().astype(int).clip(1)
    sources, tables, plans = {}, {}, []
    for index, (unit, count) in enumerate(zip(units.tolist(), counts.tolist(), strict=True)):
        name, genus = (
            f"source{unit % SOURCE_COUNT}",
            "Genus" + "".join(chr(ord("a") + int(digit)) for digit in str(unit)),
        )
        entry = {"format": "yolo", "path": name, "metadata": "plants.csv"}
        subject = {
            "organ": ORGANS[unit % SOURCE_COUNT % len(ORGANS)],
            "scale": SCALES[unit % SOURCE_COUNT],
        }
        sources[name] = entry | subject
        tables.setdefault(name, ["image,taxon"]).append(f"{index}.jpg,{genus} generata")
        plans.append((directory / name / f"{index}.jpg", index, count))
    for name, lines in tables.items():
        (directory / name).mkdir(parents=True, exist_ok=True)
        (directory / name / "plants.csv").write_text("\n".join(lines))
    (directory / "phytoset.yaml").write_text(json.dumps({"sources": sources}))
    print(f"{images:,} images, {counts.sum():,} points, {len(set(units))} units", flush=True)
    return plans


def measure_commands(directory: Path, size_factor: float) -> None:
    plans = write_project(directory, size_factor)
    list(map_files(partial(draw, 0), [plan for plan in plans if not plan[0].exists()], "drawing"))
    shutil.rmtree(directory / ".phytoset", ignore_errors=True)
    build = partial(run, PHYTOSET, "build", "--until", "release", cwd=directory, stderr=None)
    print(f"cold: {(cold := build())}", flush=True)
    run(PHYTOSET, "tag", "first", cwd=directory)
    for name, changed in (("unchanged", []), ("1 % changed", plans[::100])):
        list(map_files(partial(draw, np.random.SeedSequence().entropy), changed, "drawing"))
        cost = build()
        print(
            f"{name}: {cost}; cold is {cold.seconds / cost.seconds:.1f} size_factor that",
            flush=True,
        )
    for command in (
        ["--help"],
        ["status"],
        ["sql", "SELECT split, organ, count(*), sum(count) FROM samples GROUP BY ALL"],
        ["why", plans[1][0]],
        ["trace", "source0"],
        ["diff", "first"],
        ["verify"],
        ["gc"],
    ):
        print(f"{command[0]}: {run(PHYTOSET, *command, cwd=directory)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=float, default=1, help="size as a multiple of TPC-268's")
    parser.add_argument("--keep", type=Path, help="directory that keeps the images between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_commands(
            arguments.keep.resolve() if arguments.keep else Path(temporary_directory),
            arguments.times,
        )


if __name__ == "__main__":
    main()
