"""Time a build that filters a generated table with PlantCLEF 2024's size and columns."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from processes import PHYTOSET, run
from scale import draw

HEADER = (
    "image_name;organ;species_id;obs_id;license;partner;author;altitude;latitude;longitude;"
    "gbif_species_id;species;genus;family;dataset;publisher;references;url;learn_tag;"
    "image_backup_url\n"
)
SPECIES_COUNT, GENUS_COUNT, FAMILY_COUNT = 7806, 1446, 181
ORGANS = ("leaf", "flower", "fruit", "bark", "habit", "branch", "scan")
ONLY = {"taxa": ["Familyhaceae"], "organs": ["flower"]}


def spell_digits(number: int) -> str:
    """Return `number` with letters for digits, so that it can be part of a taxon's name."""
    return "".join(chr(97 + int(digit)) for digit in str(number))


def write_project(directory: Path, row_count: int) -> int:
    """Write the table and only the selected images, as after `fetch`. Return their count."""
    rng, selected_count = np.random.default_rng(0), 0
    with (directory / "training.csv").open("w") as table:
        table.write(HEADER)
        for row in range(row_count):
            name, species = f"{rng.bytes(20).hex()}.jpg", int(SPECIES_COUNT * rng.random() ** 1.5)
            genus, organ = f"Genus{spell_digits(species % GENUS_COUNT)}", ORGANS[row % len(ORGANS)]
            family, observation_id = (
                f"Family{spell_digits(species % GENUS_COUNT % FAMILY_COUNT)}aceae",
                10**9 + row,
            )
            table.write(
                f"{name};{organ};{species};{observation_id};cc-by-sa;;生成 é{row % 99_991};"
                "312.0;43.61084;"
                f"3.87672;{5_000_000 + species}.0;{genus} generata{spell_digits(species)} L.;"
                f"{genus};{family};plantnet;plantnet;"
                f"https://example.org/the-plant-list/observations/{observation_id};"
                f"https://example.org/image/o/{name};train;"
                f"https://example.org/LifeCLEF/PlantCLEF2024/single_plant/{species}/{name}\n"
            )
            if family in ONLY["taxa"] and organ in ONLY["organs"]:
                (directory / str(species)).mkdir(exist_ok=True)
                draw(0, (file := directory / str(species) / name, row, 20))
                file.with_suffix(".txt").unlink()
                selected_count += 1
    source = {"format": "plantclef", "path": ".", "only": ONLY}
    project = {
        "task": "classification",
        "quality": {"content_filter": False},
        "sources": {"clef": source},
    }
    (directory / "phytoset.yaml").write_text(json.dumps(project))
    return selected_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_400_000)
    row_count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        selected_count = write_project(directory := Path(name), row_count)
        size = (directory / "training.csv").stat().st_size / 1e6
        cost = run(PHYTOSET, "build", "--until", "release", cwd=directory, stderr=None)
        print(f"{selected_count:,} images from {row_count:,} rows ({size:.0f} MB): {cost}")


if __name__ == "__main__":
    main()
