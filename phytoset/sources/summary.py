"""Log lines that summarise what was rejected, ignored or repaired in a directory."""

from pathlib import Path

import pandas as pd

from phytoset.images import IMAGE_SUFFIXES
from phytoset.progress import logger
from phytoset.sources.listing import list_entries


def list_images_and_log_others(directory: Path) -> list[str]:
    """Return the sorted images below `directory`, and log the skipped files by their suffix."""
    entries = sorted(list_entries(directory, tuple(IMAGE_SUFFIXES)))
    skipped: dict[tuple[str, str], list[str]] = {}
    for file, skip_rule in entries:
        if skip_rule:
            skipped.setdefault((skip_rule, Path(file).suffix.lower()), []).append(file)
    for (skip_rule, _), files in skipped.items():
        logger.info("Ignored, %s: %d, such as %s", skip_rule, len(files), directory / files[0])
    return [file for file, skip_rule in entries if not skip_rule]


def log_groups(title: str, rows: pd.DataFrame, column: str) -> None:
    """Log the file count and one example for each value of `column`.

    Args:
        rows: A table with the columns `file`, `detail` and `column`.
    """
    for value, group in rows.groupby(column):
        file, detail = group.iloc[0][["file", "detail"]]
        file_count = group["file"].nunique()
        logger.info("%s, %s: %d, such as %s: %s", title, value, file_count, file, detail)
