"""`phytoset audit` against CleanVision, as whole processes, on generated or given directories."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from processes import PHYTOSET, peer_python, run
from scale import draw

from phytoset.parallel import map_files

CLEANVISION = "import sys, cleanvision; cleanvision.Imagelab(sys.argv[1]).find_issues()"


def generate_images(directory: Path, image_count: int) -> Path:
    directory.mkdir()
    plans = [(directory / f"{index}.jpg", index, 68) for index in range(image_count)]
    list(map_files(partial(draw, 1), plans, "drawing"))
    for label_file in list(directory.glob("*.txt")):
        label_file.unlink()
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path, help="image directories")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        generated = (generate_images(Path(temporary_directory, str(n)), n) for n in (50, 2000))
        for directory in arguments.directories or generated:
            phytoset_cost = run(PHYTOSET, "audit", directory, ok=(0, 1))
            peer_cost = run(peer_python("cleanvision"), "-c", CLEANVISION, directory)
            speedup = peer_cost.seconds / phytoset_cost.seconds
            print(f"{directory.name}: {speedup:.1f} times faster")
            print(f"  phytoset {phytoset_cost}; CleanVision {peer_cost}")


if __name__ == "__main__":
    main()
