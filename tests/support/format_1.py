"""The project and format-1 store that the first released version wrote."""

import json
import tarfile
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/format-1"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_bytes())


def extract_project(output_directory):
    """Returns the path of the project file. The store is `.phytoset` beside it."""
    with tarfile.open(FIXTURE_DIRECTORY / "project.tar.xz") as archive:
        archive.extractall(output_directory)
    return output_directory / "phytoset.yaml"
