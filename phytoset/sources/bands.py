"""The source setting `bands`: a copy of the source whose photos show the selected bands."""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

from phytoset import images
from phytoset.errors import InputError
from phytoset.parallel import map_files
from phytoset.sources.directory import filter_by_pattern
from phytoset.sources.listing import REPEATED_DIRECTORY, list_entries
from phytoset.sources.settings import SourceSettings


def render_source(source: SourceSettings, directory: Path, output_directory: Path) -> None:
    """Write the photos in `directory` with `source.bands`, and link its other files.

    A photo keeps its name, so that label files still match it.
    """
    entries = list(list_entries(directory, tuple(images.IMAGE_SUFFIXES)))
    image_files = [file for file, skip_rule in entries if not skip_rule]
    masks = (
        filter_by_pattern(source.labels, image_files) if source.format.endswith("-masks") else []
    )
    photos = sorted(set(filter_by_pattern(source.images, image_files)) - set(masks))
    render_photo = partial(_render_photo, source.bands, directory, output_directory)
    if errors := list(filter(None, map_files(render_photo, photos, "selecting bands"))):
        raise InputError(errors[0])
    for file, skip_rule in entries:
        if skip_rule != REPEATED_DIRECTORY and not (link := output_directory / file).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to((directory / file).absolute())


def remove_outdated_renderings(current_directory: Path) -> None:
    """Delete the renderings of earlier states of the same source from the user cache."""
    source_key = current_directory.name.rpartition("-")[0]
    for directory in current_directory.parent.glob(f"{source_key}-*"):
        if directory != current_directory:
            shutil.rmtree(directory, ignore_errors=True)


def _render_photo(
    bands: list[int], directory: Path, output_directory: Path, file: str
) -> str | None:
    """Write one photo, and return an error message if that fails for an undamaged file."""
    path = directory / file
    try:
        if (band_count := images.count_bands(path)) < max(bands):
            return (
                f"{path} has {band_count} bands, but `bands` selects band {max(bands)}. "
                "Correct `bands`, or exclude the file with `images`."
            )
        images.write_bands(path, bands, output_directory / file)
    except images.DECODE_ERRORS:
        # A damaged file is linked and later rejected. Any other must not be read with other bands.
        with suppress(*images.DECODE_ERRORS):
            images.decode_image(path)
            return f"{path} cannot be written to the user cache. Free space, or set XDG_CACHE_HOME."
    return None
