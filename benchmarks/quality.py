"""Quality and duplicates: speed against CleanVision, recall, false merges and content filtering."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ImageDraw
from processes import peer_python

from phytoset.images import decode_image
from phytoset.parallel import map_files
from phytoset.project import load_project
from phytoset.quality.content import compute_plant_scores
from phytoset.quality.settings import QualitySettings

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.insert(0, str(TESTS))
from support.generated_images import (  # noqa: E402
    IMAGE_EDITS,
    build_records,
    generate_flight_frames,
    generate_scene,
    run_quality_stages,
)

# Each tool runs in its own process. Imports are not timed.
TIMED = """
import json, os, resource, sys, tempfile
from pathlib import Path
directory = Path(sys.argv[1])
{imports}
before = os.times()
with tempfile.TemporaryDirectory() as cache:
    {work}
spent = [end - start for start, end in zip(before, os.times())]
# The kernel's own figure for this process would include the one that started it.
own = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
peak = max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
print(json.dumps([spent[4], sum(spent[:4]), peak / 1024]))
"""
PHYTOSET_IMPORTS = f"sys.path.insert(0, {str(TESTS)!r}); from support.generated_images import *"
RECORDS = "build_records(sorted(directory.iterdir()))"
MEASURING = (
    f"measure_images({RECORDS}, source_directories=dict(lab=directory), "
    "cache_directory=Path(cache))"
)
ALL_STAGES = f"run_quality_stages({RECORDS}, Path(cache))"
PEER = "from cleanvision import Imagelab", "Imagelab(str(directory)).find_issues(verbose=False)"


def measure_speed(directory, count):
    def write_scene(seed):
        generate_scene(seed, (1130, 960)).save(directory / f"{seed}.jpg", quality=90)

    directory.mkdir()
    list(map_files(write_scene, range(count), "drawing"))
    runs = {
        "phytoset, measuring": (sys.executable, PHYTOSET_IMPORTS, MEASURING),
        "phytoset, with rules and copies": (sys.executable, PHYTOSET_IMPORTS, ALL_STAGES),
        "CleanVision": (peer_python("cleanvision"), *PEER),
    }
    table = pd.DataFrame(columns=["seconds", "CPU seconds", "peak MB"], dtype=float)
    for name, (python, imports, statement) in runs.items():
        command = [python, "-c", TIMED.format(imports=imports, work=statement), directory]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        table.loc[name] = json.loads(output.splitlines()[-1])
    table["times faster"] = table.loc["CleanVision", "seconds"] / table["seconds"]
    print(f"\n{count} generated JPEGs of 1130 x 960\n{table.round(1)}")


def find_clusters(paths, cache):
    """Return each file's cluster. A file without copies is its own cluster."""
    duplicates = run_quality_stages(build_records(paths), cache)["duplicates"]
    return {path: path for path in paths} | {Path(f): c for _, f, c in duplicates.to_numpy()}


def measure_edit_recall(directory, title, photos, edited_count):
    """Edit `edited_count` of the distinct `photos` in two ways each, and search all at once."""
    directory.mkdir()
    rng, kinds, edits = np.random.default_rng(1), list(IMAGE_EDITS), []
    for index, photo_index in enumerate(rng.choice(len(photos), edited_count, replace=False)):
        image = decode_image(photos[photo_index], min_side=600)
        for kind in (kinds[(index + offset) % len(kinds)] for offset in (0, 4)):
            edits.append((kind, photos[photo_index], directory / f"{index}-{kind}.jpg"))
            IMAGE_EDITS[kind](image, rng).save(edits[-1][2], quality=85)
    cluster = find_clusters([*photos, *(copy for _, _, copy in edits)], directory / "cache")
    is_merged = pd.Series([cluster[a] == cluster[b] for _, a, b in edits], [e[0] for e in edits])
    merged = len(photos) - len({cluster[photo] for photo in photos})
    print(f"\n{title}: {is_merged.sum()} of {len(is_merged)} edits found ({is_merged.mean():.1%})")
    print(", ".join(f"{kind} {r:.0%}" for kind, r in is_merged.groupby(level=0).mean().items()))
    print(f"{merged} of {len(photos)} distinct images merged ({merged / len(photos):.2%})")


def measure_flight(directory, frames=40, step=0.1):
    directory.mkdir()
    for index, image in enumerate(generate_flight_frames(frames, step, max_rotation=3)):
        image.save(directory / f"{index}.jpg")
    records = build_records(sorted(directory.iterdir()))
    tables = run_quality_stages(records, directory / "cache")
    index = records.set_index("image_id")["record_id"].astype(int)
    gaps = (tables["ties"]["image_id"].map(index) - tables["ties"]["other_id"].map(index)).abs()
    print(f"\nA generated flight: {len(tables['duplicates'])} of {frames} frames taken for copies")
    tied = (f"{1 - n * step:.0%}: {(gaps == n).sum()}/{frames - n}" for n in range(1, 11))
    print("Pairs tied, by overlap:", ", ".join(tied))


def measure_time_series(directory, photos):
    """Draws a disc on each photo that appears, moves, grows and changes hue, in five frames."""
    directory.mkdir()
    rng, green, red = np.random.default_rng(2), (80, 192, 64), (250, 110, 50)
    steps = [(0, 0, None), (0, 4, green), (8, 4, green), (8, 7, green), (8, 7, red)]
    for index, photo in enumerate(photos):
        image = decode_image(photo, min_side=600)
        x, y = rng.uniform(0.2, 0.8, 2) * image.size
        for day, (offset, radius, color) in enumerate(steps):
            frame = image.copy()
            if color:
                ImageDraw.Draw(frame).circle((x + offset, y), radius, color)
            frame.save(directory / f"{index}-{day}.jpg", quality=90)
    cluster = find_clusters(sorted(directory.iterdir()), directory / "cache")
    print(f"\nGenerated time series: {len(set(cluster.values()))} of {len(cluster)} frames kept")


def measure_augmented_copies(directory, cache):
    cluster = pd.Series(find_clusters(sorted(directory.glob("*.jpg")), cache)).astype(str)
    photo = cluster.groupby([path.name.split(".rf.")[0] for path in cluster.index])
    merged_count, extra = (photo.size() - photo.nunique()).sum(), (photo.size() - 1).sum()
    print(f"\nReal augmented triples: {(photo.nunique() == 1).sum()} of {photo.ngroups} whole")
    print(f"{merged_count} of {extra} extra copies found ({merged_count / extra:.1%})")


def measure_content_filter(plants, others, cache):
    scores = compute_plant_scores({str(path): path for path in plants + others}, cache, None)
    false_positives, true_positives = (
        sum(scores[str(path)] < QualitySettings().min_plant_score for path in paths)
        for paths in (plants, others)
    )
    recall = true_positives / len(others)
    print(f"\nContent filter: {true_positives} of {len(others)} others caught ({recall:.1%})")
    print(f"{false_positives} of {len(plants)} plants lost ({false_positives / len(plants):.2%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--images", type=int, default=500, help="how many to time")
    parser.add_argument("--data", type=Path, default=TESTS.parent.parent / "shared/data")
    options = parser.parse_args()
    count, stride = (100, 10) if options.quick else (options.images, 1)
    with tempfile.TemporaryDirectory() as name:
        work_directory, data = Path(name), options.data
        measure_speed(work_directory / "scenes", count)
        measure_edit_recall(
            work_directory / "edits", "Generated", sorted((work_directory / "scenes").iterdir()), 45
        )
        measure_flight(work_directory / "strip")
        if not data.is_dir():
            return
        plants = sorted(data.glob("classification/inaturalist-ucsc/**/*.jpg"))[::stride]
        field = pd.read_csv(data / "field/expected-counts.csv").query("source != 'grape-berries'")
        directories = load_project(data / "field/counting.yaml").source_directories
        photos = [directories[source] / file for source, file, _ in field.to_numpy()][::stride]
        measure_edit_recall(work_directory / "real", "Real", photos + plants, 270 // stride)
        measure_time_series(work_directory / "series", (photos + plants)[::80])
        measure_augmented_copies(
            next(data.glob("counting/grape-berries/**/train/images")), work_directory / "triples"
        )
        measure_content_filter(
            plants, sorted(data.glob("classification/non-plant/**/*.jpg")), work_directory
        )


if __name__ == "__main__":
    main()
