"""The location of a source's files: its own directory, or one in the user cache."""

import re
from pathlib import Path

from phytoset.errors import InputError
from phytoset.files import get_stat_signature, get_user_cache_directory, hash_values
from phytoset.images import IMAGE_SUFFIXES
from phytoset.sources.listing import list_entries
from phytoset.sources.settings import SourceSettings

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
HDF5_SUFFIXES = (".h5", ".hdf5")
CONTAINER_SUFFIXES = {"cvppp": HDF5_SUFFIXES, "huggingface": (".parquet",)}


def get_source_cache_directory() -> Path:
    """Return the parent directory of all downloaded and extracted sources."""
    return get_user_cache_directory() / "sources"


def is_archive(path: Path) -> bool:
    """Return whether `path` is a file with the suffix of a zip or tar archive."""
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


def get_source_directory(source: SourceSettings, project_directory: Path) -> Path:
    """Return the directory that `fetch_source` provides, without creating it.

    Args:
        project_directory: The directory that `source.path` is relative to.
    """
    directory = get_extracted_directory(source, project_directory)
    if source.bands and is_archive(archive := project_directory / Path(source.path).expanduser()):
        raise InputError(f"`bands` needs a directory. Unpack {archive}, and set `path` to that.")
    if containers := list_container_files(source, directory):
        signatures = list(map(_get_file_signature, containers))
        return get_source_cache_directory() / hash_values("packed", signatures)
    if source.bands and directory.is_dir():
        return _get_rendered_directory(source, directory)
    if source.fetch:
        return get_source_cache_directory() / hash_values("fetched", str(directory.resolve()))
    return directory


def get_extracted_directory(source: SourceSettings, project_directory: Path) -> Path:
    """Return the source's directory after its download and the extraction of its archive."""
    if source.url:
        return get_download_directory(source) / source.path
    path = project_directory / Path(source.path).expanduser()
    return get_archive_directory(path) if is_archive(path) else path


def get_download_directory(source: SourceSettings) -> Path:
    """Return the cache directory for the content of `source.url`."""
    name = source.sha256.lower() if source.sha256 else hash_values(source.url)
    return get_source_cache_directory() / name


def get_archive_directory(archive: Path) -> Path:
    """Return the cache directory for the content of `archive`."""
    return get_source_cache_directory() / hash_values("archive", _get_file_signature(archive))


def list_container_files(source: SourceSettings, directory: Path) -> list[Path]:
    """Return the files in `directory` that embed images, such as HDF5 or Parquet files."""
    suffixes = CONTAINER_SUFFIXES.get(source.format, ())
    files = directory.rglob("[!.]*") if suffixes else ()
    return sorted(file for file in files if file.suffix.lower() in suffixes)


def get_literal_prefix(pattern: str) -> str:
    """Return the components of the path `pattern` that precede its first wildcard."""
    return re.sub(r"[^/]*[*{].*", "", pattern)


def _get_rendered_directory(source: SourceSettings, directory: Path) -> Path:
    """Return the cache directory for `source.bands`, named `<source hash>-<content hash>`."""
    entries = sorted(list_entries(directory, tuple(IMAGE_SUFFIXES)))
    # Other files are linked, so their content can change without a new rendering.
    signatures = [_get_file_signature(directory / file) for file, rule in entries if not rule]
    selection = source.bands, source.format, source.images, source.labels
    source_hash = hash_values("bands", str(directory.resolve()), selection)
    return get_source_cache_directory() / f"{source_hash}-{hash_values(entries, signatures)}"


def _get_file_signature(file: Path) -> str:
    return f"{file.resolve()} {get_stat_signature(file.stat())}"
