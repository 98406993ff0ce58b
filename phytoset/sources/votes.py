"""A source's votes on the taxa of its images."""

from typing import Any

from phytoset.sources.annotations import Rejection
from phytoset.sources.directory import SourceDirectory
from phytoset.votes import read_votes


def read_source_votes(directory: SourceDirectory) -> tuple[list[dict[Any, Any]], list[Rejection]]:
    """Return the rows of `votes`, and a rejection for each observation that matches no image."""
    if (file := directory.source.votes) is None:
        return [], []
    directory.mark_used(file)
    votes = read_votes(directory.root / file).rename(columns={"user": "voter", "label": "name"})
    names = votes["observation"].unique()
    matches = {name: directory.find_image_by_name(name, file) for name in names}
    files = {name: match.file for name, match in matches.items() if match}
    votes = votes.assign(file=votes["observation"].map(files)).dropna(subset="file")
    detail = f"{file} has votes on it, but no image, or more than one, has that name."
    rejections = [Rejection(name, "missing-image", detail) for name in names if name not in files]
    return votes.astype(object).where(votes.notna(), None).to_dict("records"), rejections
