"""Checkpoints from which an interrupted run resumes. Only rank 0 accesses the file."""

import pickle
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from phytoset.files import write_atomically
from phytoset.progress import logger
from phytoset.training.hardware import broadcast_from_rank_zero, get_rank_and_world_size

FORMAT_VERSION = 2  # a checkpoint of another version is ignored
_READ_ERRORS = zipfile.BadZipFile, pickle.PickleError, RuntimeError, OSError, ValueError, KeyError


def save_checkpoint(path: Path, run_id: str, content: dict[str, Any]) -> None:
    """Write `content` to `path` atomically, as the checkpoint of the run `run_id`."""
    if get_rank_and_world_size()[0] == 0:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
            torch.save({(FORMAT_VERSION, run_id): content}, stream)


def load_checkpoint(path: Path | None, run_id: str) -> dict[str, Any] | None:
    """Return the content at `path`, or None if it is absent, corrupt or not that of `run_id`."""
    return broadcast_from_rank_zero(
        _read_checkpoint(path, run_id) if path and get_rank_and_world_size()[0] == 0 else None
    )


def _read_checkpoint(path: Path, run_id: str) -> dict[str, Any] | None:
    if not path.is_file():
        return None
    with suppress(*_READ_ERRORS), zipfile.ZipFile(path) as archive:
        if archive.testzip() is None:  # PyTorch writes checksums, but does not verify them
            runs = torch.load(path, map_location="cpu", weights_only=True)
            return dict(runs[FORMAT_VERSION, run_id])
    logger.warning("Ignoring the checkpoint %s, which is corrupt or from another run.", path)
    return None
