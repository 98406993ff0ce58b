"""The store's review sheet, which a reviewer may fill in without copying it."""

import hashlib
from itertools import count
from pathlib import Path

import pandas as pd

from phytoset.files import hash_file, write_bytes
from phytoset.progress import logger
from phytoset.store.documents import Document
from phytoset.store.layout import Store

SHEET_HASHES = Document[list[str]]("review-sheet-hashes")
REVIEWER_COLUMNS = ["taxon", "organ", "add_points", "remove_points", "exclude", "reviewer", "note"]


def write_review_csv(store: Store, content: bytes) -> Path:
    """Write to the first of `review.csv`, `review-2.csv`, ... that a user has not edited."""
    hashes = SHEET_HASHES.read(store)
    default_path = path = store.review_sheet_path
    if hashes is None:  # A store of format 1 may have a sheet but no record of its hash.
        hashes = [hash_file(path)] if _is_blank_sheet(path) else []
    numbers = count(2)
    while path.exists() and not (path.is_file() and hash_file(path) in hashes):
        path = default_path.with_stem(f"{default_path.stem}-{next(numbers)}")
    SHEET_HASHES.write(store, sorted({*hashes, hashlib.sha256(content).hexdigest()}))
    if not (path.exists() and path.read_bytes() == content):
        write_bytes(path, content)
    if path != default_path:
        logger.warning(
            "%s has been edited and is kept. The review queue is in %s.", default_path, path
        )
    return path


def _is_blank_sheet(path: Path) -> bool:
    try:
        sheet = pd.read_csv(path, dtype="str", keep_default_na=False)
        return sheet.columns[-1] == "image_id" and not sheet[REVIEWER_COLUMNS].to_numpy().any()
    except OSError, ValueError, KeyError:
        return False
