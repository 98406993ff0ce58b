"""Placeholders for withdrawn images in the user cache.

A placeholder has the name and size of the image and holds only its hash and header, so the source
scans as before and nothing is unpacked or downloaded again. Projects share the cache: one that has
not withdrawn the image fetches it again.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from phytoset import images
from phytoset.files import hash_file, write_atomically, write_json
from phytoset.sources.paths import get_source_cache_directory
from phytoset.store.caches import read_json_cache

MAGIC = b"phytoset withdrawn image "


def find_cached_files(image_ids: Collection[str], sizes: Collection[int]) -> dict[Path, str]:
    """Return the id of each file in the user cache that is one of `image_ids`.

    Only files with one of `sizes`, in bytes, are hashed. Links, which lead to sources, are skipped.
    """
    hashes = ((path, hash_file(path)) for path in _list_cached_files(sizes))
    return {path: image_id for path, image_id in hashes if image_id in image_ids}


def is_cached_image(path: Path) -> bool:
    """Return whether `path` is phytoset's own copy of an image, and not yet a placeholder."""
    if not (
        path.is_file() and path.resolve().is_relative_to(get_source_cache_directory().resolve())
    ):
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) != MAGIC


def write_placeholders(image_ids: Mapping[Path, str]) -> None:
    """Replace each path of `image_ids` that is a cached image. Other paths are not modified."""
    for path in filter(is_cached_image, image_ids):
        directory_name, *parts = (
            path.resolve().relative_to(get_source_cache_directory().resolve()).parts
        )
        directory = get_source_cache_directory() / directory_name
        index_path = _get_index_path(directory)
        with FileLock(index_path.with_suffix(".lock")):
            write_json(index_path, read_json_cache(index_path) | {"/".join(parts): image_ids[path]})
        header = images.ImageHeader(0, 0, 0)
        with suppress(*images.DECODE_ERRORS):
            header = images.read_header(path)
        line = MAGIC + "{} {} {} {}\n".format(image_ids[path], *header).encode()
        with write_atomically(path.resolve()) as temporary_path:
            temporary_path.write_bytes(line.ljust(path.stat().st_size, b"\0"))


def list_foreign_placeholders(directory: Path, withdrawn_ids: Collection[str]) -> list[Path]:
    """Return the placeholders in a cache `directory` whose image is not in `withdrawn_ids`."""
    index = read_json_cache(_get_index_path(directory))
    paths = (directory / file for file, image_id in index.items() if image_id not in withdrawn_ids)
    return [path for path in paths if path.is_file() and not is_cached_image(path)]


def _get_index_path(directory: Path) -> Path:
    return directory.with_name(f".{directory.name}.withdrawn.json")


def _list_cached_files(sizes: Collection[int]) -> Iterator[Path]:
    for directory, _, names in get_source_cache_directory().walk():
        for path in (directory / name for name in names):
            with suppress(FileNotFoundError):  # another project is unpacking here
                if path.lstat().st_size in sizes and not path.is_symlink():
                    yield path
