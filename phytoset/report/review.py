"""The review queue as an HTML page."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from phytoset.report.overlays import render_overlay
from phytoset.report.templates import render_template

MAX_IMAGES = 200


def render_review(
    queue: pd.DataFrame, instances: pd.DataFrame, *, source_directories: Mapping[str, Path]
) -> dict[str, bytes]:
    """Return `review.html`, with the first `MAX_IMAGES` of `queue`. Suspect labels come first."""
    ordered = queue.sort_values(
        "reason", key=lambda reason: reason == "awaiting-review", kind="stable"
    )
    entries = ordered.head(MAX_IMAGES).to_dict("records")
    instances = instances[instances["record_id"].isin([entry["record_id"] for entry in entries])]
    for entry in entries:
        points = instances.loc[instances["record_id"] == entry["record_id"], ["x", "y"]].to_numpy()
        image_path = source_directories[entry["source"]] / entry["file"]
        entry["image"] = render_overlay(image_path, [], points, [])
    return {"review.html": render_template("review.html", entries=entries, total=len(queue))}
