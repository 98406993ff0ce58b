"""The images that a user names on the command line."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from phytoset import images
from phytoset.errors import InputError
from phytoset.parallel import map_files
from phytoset.sources.summary import list_images_and_log_others

PathArgument = Path | str


def require_readable(paths: Sequence[Path]) -> None:
    """Raise InputError for the first of `paths` that cannot be decoded."""
    for path, error in zip(paths, map_files(get_decode_error, paths, "checking"), strict=True):
        if error:
            raise InputError(f"{path} cannot be read: {error}. Replace it, or leave it out.")


def get_decode_error(path: Path) -> str | None:
    """Return why `path` cannot be decoded, if so. Its header alone does not show truncation."""
    try:
        images.decode_image(path, min_side=1)
    except images.DECODE_ERRORS as error:
        return describe_error(error)
    return None


def describe_error(error: Exception) -> str:
    """Return the message of `error`, without the number and path that an OSError adds."""
    return str(getattr(error, "strerror", None) or error)


def resolve_parent_directory(path: Path) -> Path:
    """Return `path` made absolute. A symbolic link to a file keeps its own name."""
    return path.parent.resolve() / path.name


def expand_image_paths(paths: Iterable[PathArgument]) -> Iterator[str]:
    """Yield each file as it was typed, and each directory's images that are not named otherwise."""
    arguments = list(paths)
    seen_paths = {resolve_parent_directory(Path(argument)) for argument in arguments}
    for argument in arguments:
        if not Path(argument).is_dir():
            yield os.fspath(argument)
            continue
        if not (files := list_images_and_log_others(Path(argument))):
            raise InputError(
                f"{argument} holds no images. Name a directory of JPEG, PNG or TIFF files."
            )
        for path in (Path(argument, file) for file in files):
            if (resolved_path := resolve_parent_directory(path)) not in seen_paths:
                seen_paths.add(resolved_path)
                yield str(path)
