"""Hashes of a build's inputs and outputs, by which an unchanged build is skipped."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from phytoset.errors import InputError
from phytoset.files import get_stat_signature, hash_values
from phytoset.integrity import are_images_unchanged
from phytoset.project import Project
from phytoset.schema.stages import counts, models
from phytoset.sources.formats import get_plugin_version
from phytoset.sources.scan import hash_file_table, scan_source
from phytoset.store import Store, ledgers
from phytoset.store.code_versions import get_package_version
from phytoset.store.documents import CATALOGUE_ENTRY, Document
from phytoset.store.heads import get_source_asset_name

SourceScans = dict[str, pd.DataFrame]
BUILD_STAMP = Document[dict[str, str]]("cache/built/{}")  # The key is the value of `until`.


def scan_sources(project: Project, store: Store) -> SourceScans:
    """Return the `files` table of each source whose directory exists."""
    return {
        name: scan_source(name, directory, store.cache_directory, project.settings.sources[name])
        for name, directory in project.source_directories.items()
        if directory.is_dir()
    }


def get_input_signatures(project: Project, store: Store, scans: SourceScans) -> dict[str, str]:
    """Return, for each asset up to the release, a hash of what it reads outside the graph.

    Args:
        scans: The result of `scan_sources`.
    """
    settings = project.settings
    # Images that a quota or a dead link held back are requested again each day.
    today = datetime.now(UTC).date().isoformat()

    def get_file_signatures(*relative_paths: str | None) -> list[str]:
        return _get_tree_signatures(project.resolve_path(path) for path in relative_paths if path)

    inputs: dict[str, object] = {
        "settings": project.settings_json,
        "backbones": get_file_signatures(*settings.taxonomy.backbone_paths),
        "corrections": [
            get_file_signatures(settings.labels.corrections),
            len(ledgers.read_ledger(store, "withdrawn")),
        ],
        "identifications": "plantnet" in settings.taxonomy.services and today,
        "inventory": settings.max_loss,
        "quality": get_file_signatures(settings.quality.content_weights),
    }
    if settings.splits.freeze:
        with suppress(InputError):  # The asset reports a name that matches no release.
            inputs["duplicates"] = inputs["splits"] = store.find_release(settings.splits.freeze)
    for name, directory in project.source_directories.items():
        source = settings.sources[name]
        is_cached_copy = not source.url and project.resolve_path(source.path) != directory
        inputs[get_source_asset_name(name)] = [
            name in scans and hash_file_table(scans[name]),
            is_cached_copy and get_file_signatures(source.path),
            get_plugin_version(source.format),
            source.fetch and today,
        ]
    return {asset: hash_values(value) for asset, value in inputs.items()}


def compute_fingerprint(project: Project, store: Store, scans: SourceScans | None = None) -> str:
    """Return a hash of all that a build reads: the settings, the code, and every input file."""
    signatures = get_input_signatures(project, store, scans or scan_sources(project, store))
    weights = [*filter(None, [project.backbone_path, *project.custom_weights_paths.values()])]
    for (_, option), path in project.custom_weights_paths.items():
        if option == "checkpoint":  # Some have companion files, such as DAVE's verifier.
            weights += sorted([*path.parent.glob("*.pth"), *path.parent.glob("*.json")])
    weights += sorted(store.weights_directory.glob("*/*/weights.safetensors"))
    hardware = None if project.settings.budget else _detect_gpu()
    code_versions = [get_package_version(), *project.plugin_versions]
    return hash_values(signatures, code_versions, _get_tree_signatures(weights), hardware)


def is_build_current(store: Store, fingerprint: str, until: str = "report") -> bool:
    """Return whether `fingerprint` was built up to `until`, and its outputs are unmodified."""
    try:
        if BUILD_STAMP.read(store, until) != _compute_build_stamp(store, fingerprint, until):
            return False
        return are_images_unchanged(store.get_release())
    except (
        ValueError,
        TypeError,
        FileNotFoundError,
    ):  # The stamp is damaged, or there is no release.
        return False


def record_build(store: Store, fingerprint: str, until: str) -> None:
    """Record that the inputs with `fingerprint` are built up to `until`."""
    BUILD_STAMP.write(store, _compute_build_stamp(store, fingerprint, until), until)


def _compute_build_stamp(store: Store, inputs: str, until: str) -> dict[str, str]:
    release_id = str(store.get_current_release_id())
    catalogue = CATALOGUE_ENTRY.require(store, release_id)
    model_tables = models.TABLES | counts.TABLES if until == "release" else {}
    output_paths = [
        store.root / file for name, file in catalogue["tables"].items() if name not in model_tables
    ]
    output_paths += sorted(store.release(release_id).iterdir())
    output_paths += [store.report_path] if until == "report" else []
    has_catalogue = (store.root / catalogue["file"]).exists()
    return {
        "inputs": inputs,
        "outputs": hash_values(release_id, has_catalogue, _get_path_signatures(output_paths)),
    }


def _get_tree_signatures(roots: Iterable[Path]) -> list[str]:
    return _get_path_signatures(path for root in roots for path in [root, *sorted(root.rglob("*"))])


def _get_path_signatures(paths: Iterable[Path]) -> list[str]:
    return [get_stat_signature(path.stat()) if path.exists() else "" for path in paths]


def _detect_gpu() -> list[object]:
    """Return signs of a GPU, which decides the default budget. Importing PyTorch takes seconds."""
    files = [Path(file).exists() for file in ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")]
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return [files, bool(shutil.which("nvidia-smi")), is_hidden, os.environ.get("PHYTOSET_DEVICE")]
