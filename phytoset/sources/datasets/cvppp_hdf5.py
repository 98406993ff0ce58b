"""Converting CVPPP's HDF5 files to its directory layout, as later stages need image files."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from phytoset import images
from phytoset.errors import InputError


def extract_images(files: list[Path], output_directory: Path) -> None:
    """Convert `files`, which hold images and ground truth in `<subset>/<plant>` groups."""
    for file in files:
        part = "testing" if "testing" in file.name.lower() else "training"
        try:
            with h5py.File(file) as hdf5_file:
                for subset, plants in _list_members(hdf5_file, h5py.Group):
                    for plant, arrays in _list_members(plants, h5py.Group):
                        _write_plant(arrays, output_directory / part / subset, plant)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{file} is not CVPPP's HDF5: {error}. Download it again.") from None


def _list_members(group: Any, kind: type) -> list[tuple[str, Any]]:
    """Return the members of type `kind`, except links and names that would traverse paths."""
    names = [n for n in group if isinstance(group.get(n, getlink=True), h5py.HardLink)]
    safe_names = [name for name in names if name != ".." and "\\" not in name]
    return [(name, group[name]) for name in safe_names if isinstance(group[name], kind)]


def _write_plant(group: Any, directory: Path, plant: str) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for part, array in _list_members(group, h5py.Dataset):
        if array.external or array.is_virtual or (array.size or 0) > 4 * images.MAX_PIXELS:
            raise ValueError(f"{array.name} is too large, or is stored in another file")
        if part == "rgb":
            Image.fromarray(array[..., :3].astype(np.uint8)).save(directory / f"{plant}_rgb.png")
        elif part in ("label", "centers"):
            values = np.squeeze(array[()])
            mask = values.astype(np.uint16) if part == "label" else values > 0
            Image.fromarray(mask).save(directory / f"{plant}_{part}.png")
        elif part == "count":
            with (directory / f"{directory.name}.csv").open("a", encoding="utf-8") as table:
                table.write(f"{plant}_rgb.png, {int(np.ravel(array[()])[0])}\n")
