"""Small generated images, sources and projects."""

import json
import os
import re
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from phytoset.sources.read import read_source
from phytoset.sources.scan import scan_source
from phytoset.sources.settings import SourceSettings
from phytoset.store.objects import conform_to_schema

REPOSITORY_ROOT = Path(__file__).parents[2]
SHARED_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "data"
requires_shared_data = pytest.mark.skipif(
    not SHARED_DATA_DIRECTORY.is_dir(), reason="the real data is not in ../shared/data"
)
TEMPORARY_PREFIX_PATTERN = r"^.*(pytest-\d+(/popen-gw\d+)?|/tmp)/[^/]+/"


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def write_random_image(path, size=(100, 80), seed=None, **options):
    """Write a noise image. The default `seed` is a hash of `path` within the test's directory."""
    if seed is None:
        seed = zlib.crc32(
            re.sub(TEMPORARY_PREFIX_PATTERN, "", path.as_posix()).encode(errors="replace")
        )
    cells = np.random.default_rng(seed).integers(0, 256, (12, 15, 3), dtype=np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(cells).resize(size).save(path, **options)
    return path


def read_source_tables(root, format, **keys):
    source = SourceSettings(
        **{"format": format, "path": ".", "taxon": "Zea mays", "organ": "seed", **keys}
    )
    tables = read_source("lab", source, scan_source("lab", root, root / ".cache"), root=root)
    return {name: conform_to_schema(name, rows).to_pandas() for name, rows in tables.items()}


def get_counts_by_file(tables):
    return dict(zip(tables["records"]["file"], tables["records"]["count"], strict=True))


def get_rejection_reasons(tables):
    return dict(zip(tables["rejections"]["file"], tables["rejections"]["reason"], strict=True))


def write_yolo_source(directory, counts):
    for index, count in enumerate(counts):
        write_random_image(directory / f"images/{index}.png")
        lines = (f"0 {0.1 + 0.08 * n} {0.2 + 0.05 * n} 0.1 0.1\n" for n in range(count))
        write_file(directory / f"labels/{index}.txt", "".join(lines))


def add_yolo_image(directory, name):
    write_file(directory / f"labels/{name}.txt", "0 .5 .5 .1 .1")
    write_random_image(directory / f"images/{name}.png")


def write_small_project(
    directory, taxa=("Zea mays", "Malus domestica", "Vitis vinifera"), **settings
):
    """A source for each taxon, of four images. JSON is valid YAML."""
    sources = {}
    for taxon in taxa:
        name = taxon.split()[0].lower()
        if not (directory / name).exists():
            write_yolo_source(directory / name, [3, 4, 5, 6])
        sources[name] = {"format": "yolo", "path": name, "taxon": taxon, "organ": "fruit"}
    return write_file(
        directory / "phytoset.yaml", {"sources": sources, "models": ["constant"], **settings}
    )


def run_cli(*arguments, cwd=None, **variables):
    command = [str(Path(sys.executable).with_name("phytoset")), *map(str, arguments)]
    environment = os.environ | variables
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
