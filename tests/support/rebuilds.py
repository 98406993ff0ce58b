"""A built project that has gained an image since its release."""

import shutil
from pathlib import Path
from typing import NamedTuple

from support.builds import build_project
from support.factories import add_yolo_image, write_small_project


class ChangedProject(NamedTuple):
    directory: Path
    previous_id: str
    expected_id: str  # of an uninterrupted rebuild


def create_changed_project(directory):
    _, previous = build_project(write_small_project(directory))
    add_yolo_image(directory / "zea", "new")
    clone = shutil.copytree(directory, directory.with_name("clone"))
    return ChangedProject(directory, previous.id, build_project(clone / "phytoset.yaml")[1].id)
