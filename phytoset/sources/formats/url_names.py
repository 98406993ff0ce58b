"""File names for images that a table lists by URL alone."""

from pathlib import PurePosixPath

import pandas as pd

from phytoset import images
from phytoset.files import hash_values


def create_file_names(urls: pd.Series, observations: pd.Series | None = None) -> pd.Series:
    """Return a file name for each URL. Base names such as `medium.jpg` are not unique.

    Args:
        urls: The images' URLs, none of them null.
        observations: A prefix for each name. A URL that several share takes the first.
    """
    names = urls.map(lambda url: f"{hash_values(url)}{_get_suffix(url)}")
    if observations is None:
        return names
    prefixes = observations.groupby(urls).transform("first").fillna("")
    return prefixes.str.replace(r"[^\w-]", "", regex=True) + "_" + names.astype("str")


def _get_suffix(url: str) -> str:
    suffix = PurePosixPath(url.partition("?")[0]).suffix.lower()
    return suffix if suffix in images.IMAGE_SUFFIXES else ".jpg"
