"""A project whose release covers the special cases of the export formats."""

import json

import numpy as np
from PIL import Image

from phytoset.release import Release
from support.builds import build_project
from support.factories import (
    write_file,
    write_random_image,
    write_small_project,
)

SECRET = "HiddenValley"


CREDIT = '=HYPERLINK("x") | <script>alert(1)</script>\n# [a](b)'


def create_exif(orientation=1):
    exif = Image.Exif()
    exif[274], exif[270] = orientation, SECRET
    exif[0x8825] = {1: "N", 2: (47.0, 22.0, 11.0), 27: SECRET.encode()}
    return exif.tobytes()


def build_export_project(directory):
    """Has a rotated JPEG, a TIFF, points, two targets per image, and reference exemplars."""
    project = write_small_project(directory, name="no", description="<b>Bold</b>\n---")
    settings = json.loads(project.read_text())
    sources = settings["sources"]
    sources["zea"] |= {"license": "CC-BY-4.0", "credit": CREDIT}
    sources["malus"] |= {"license": "academic use only"}
    for n, (suffix, orientation) in enumerate([("jpg", 1), ("jpg", 6), ("tif", 1)]):
        write_random_image(
            directory / f"mixed/{SECRET}_{n}.{suffix}", exif=create_exif(orientation)
        )
        lines = (f"{k % 2} {0.1 + 0.1 * k} {0.2 + 0.05 * k} 0.1 0.1\n" for k in range(7 + n))
        write_file(directory / f"mixed/{SECRET}_{n}.txt", "".join(lines))
    targets = [{"classes": "0", "taxon": "Ficus carica"}, {"classes": "1", "taxon": "Prunus avium"}]
    common = {"organ": "fruit", "license": "CC0-1.0"}
    sources["mixed"] = {"format": "yolo", "path": "mixed", "targets": targets, **common}
    sources["mixed"]["group"] = "{group}_*"
    for name, points in {"few": "1,40", "many": "0,0\n30,20\n60,50\n80,30"}.items():
        write_random_image(directory / name / "a.png")
        write_file(directory / name / "a.csv", f"x,y\n{points}\n")
        sources[name] = {"format": "points", "path": name, "taxon": "Olea europaea", **common}
    sources["many"]["license"] = "unknown"
    settings["quality"] = {"min_instances": 0}
    return build_project(write_file(project, settings))


def convert_to_classification(store, release):
    """Rewrite `release` in place as a classification release."""
    manifest = release.manifest
    manifest["settings"]["task"] = "classification"
    write_file(release.directory / "manifest.json", manifest)
    samples = release.samples.drop_duplicates("image_id").assign(count=np.nan)
    samples["conservation_status"] = samples["taxon"].map({"Zea mays": "EN"})
    samples.assign(latitude=47.123456).to_parquet(release.directory / "samples.parquet")
    for name in ("instances", "exemplars"):
        getattr(release, name).head(0).to_parquet(release.directory / f"{name}.parquet")
    return store, Release(release.directory)
