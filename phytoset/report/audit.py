"""The findings of an audit as an HTML page."""

from pathlib import Path

import pandas as pd

from phytoset.images import DECODE_ERRORS
from phytoset.parallel import map_files
from phytoset.report.overlays import render_thumbnail
from phytoset.report.templates import render_template

MAX_EXAMPLES = 6


def render_audit(
    findings: pd.DataFrame, file_findings: pd.DataFrame, directory: Path, files: set[str]
) -> bytes:
    """Return the page, with thumbnails of up to `MAX_EXAMPLES` files for each finding.

    Args:
        findings: The summary table.
        file_findings: A row for each finding and file.
        files: The dataset's files, relative to `directory`. No other file is opened.
    """

    def render_file(file: str) -> bytes | None:
        try:
            return render_thumbnail(directory / file)
        except DECODE_ERRORS:
            return None

    shown = file_findings[file_findings["file"].isin(files)].groupby("finding").head(MAX_EXAMPLES)
    shown_files = sorted(files.intersection([*shown["file"], *shown["other"]]))
    images = dict(zip(shown_files, map_files(render_file, shown_files, "drawing"), strict=True))
    entries = [entry for entry in shown.to_dict("records") if images[entry["file"]]]
    return render_template(
        "audit.html", name=directory.name, findings=findings, entries=entries, images=images
    )
