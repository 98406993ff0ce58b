"""Providing a source's files in a directory: downloading, extracting and fetching its images."""

import shutil
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from phytoset import download
from phytoset.errors import InputError
from phytoset.sources import paths
from phytoset.sources.archives import extract_archive, has_archive_format
from phytoset.sources.bands import remove_outdated_renderings, render_source
from phytoset.sources.fetch_images import fetch_listed_images
from phytoset.sources.placeholders import list_foreign_placeholders
from phytoset.sources.scan import list_files
from phytoset.sources.settings import HUB_URL_PREFIX, SourceSettings
from phytoset.store.temporary import stage_output


def fetch_source(
    source: SourceSettings, project_directory: Path, withdrawn_ids: Collection[str] = ()
) -> Path:
    """Return the directory that holds the source's files. Nothing in the cache is fetched again.

    Args:
        source: The source's settings.
        project_directory: The directory to which `source.path` is relative.
        withdrawn_ids: The images whose placeholders stay in the cache. Those that another project
            left are replaced by the images.
    """
    path = project_directory / Path(source.path).expanduser()
    if source.url:
        is_hub_url = source.url.startswith(HUB_URL_PREFIX)
        download_source = partial(_download_hub_dataset if is_hub_url else _download_file, source)
        _fill_cache(paths.get_download_directory(source), download_source, withdrawn_ids)
    elif paths.is_archive(path):
        _fill_cache(
            paths.get_archive_directory(path), partial(extract_archive, path), withdrawn_ids
        )
    extracted_directory = paths.get_extracted_directory(source, project_directory)
    if not extracted_directory.is_dir():
        raise InputError(
            f"{source.url or project_directory} has no directory {source.path}. Correct `path`."
        )
    root = paths.get_source_directory(source, project_directory)
    if containers := paths.list_container_files(source, extracted_directory):
        _extract_containers(source, containers, root, withdrawn_ids)
    elif source.bands:
        _fill_cache(root, partial(render_source, source, extracted_directory), withdrawn_ids)
        remove_outdated_renderings(root)
    elif source.fetch:
        for placeholder in list_foreign_placeholders(root, withdrawn_ids):
            placeholder.unlink()
        fetch_listed_images(source, extracted_directory, root)
    return root


def _extract_containers(
    source: SourceSettings, containers: list[Path], root: Path, withdrawn_ids: Collection[str]
) -> None:
    from phytoset.sources.datasets import cvppp_hdf5
    from phytoset.sources.formats import huggingface

    if source.format == "cvppp":
        _fill_cache(root, partial(cvppp_hdf5.extract_images, containers), withdrawn_ids)
    else:
        extract = partial(huggingface.extract_images, containers)
        _fill_cache(root, extract, withdrawn_ids, f"*/{huggingface.METADATA_FILE_NAME}")


def _fill_cache(
    directory: Path,
    fill: Callable[[Path], None],
    withdrawn_ids: Collection[str],
    required_pattern: str | None = None,
) -> None:
    """Create `directory` atomically with `fill`, unless it is complete.

    It is incomplete if it has another project's placeholder, or no match of `required_pattern`.
    """

    def is_complete() -> bool:
        if not directory.is_dir() or (
            required_pattern and not any(directory.glob(required_pattern))
        ):
            return False
        return not list_foreign_placeholders(directory, withdrawn_ids)

    if is_complete():
        return
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_name(f".{directory.name}.lock")):
            if not is_complete():
                with stage_output(directory) as temporary_directory:
                    temporary_directory.mkdir()
                    fill(temporary_directory)
                    shutil.rmtree(directory, ignore_errors=True)
    except OSError as error:
        raise InputError(f"{directory} cannot be written: {error}. Set XDG_CACHE_HOME.") from None


def _get_staging_directory(source: SourceSettings) -> Path:
    """Return where a partial download is kept, so that a later run resumes it."""
    return paths.get_download_directory(source).with_suffix(".download")


def _download_file(source: SourceSettings, output_directory: Path) -> None:
    url, staging_directory = source.url or "", _get_staging_directory(source)
    name = PureWindowsPath(unquote(urlsplit(url).path)).name.strip(".") or "download"
    file = download.download_file(url, staging_directory / name, f"sha256:{source.sha256}")
    if has_archive_format(file):
        extract_archive(file, output_directory)
    else:
        file.replace(output_directory / name)
    shutil.rmtree(staging_directory)


def _download_hub_dataset(source: SourceSettings, output_directory: Path) -> None:
    """Download a Hugging Face dataset, and extract each of its archives in that one's directory."""
    from huggingface_hub import snapshot_download

    reference = (source.url or "").removeprefix(HUB_URL_PREFIX).strip("/")
    repository, _, revision = reference.partition("@")
    staging_directory = _get_staging_directory(source)
    try:
        snapshot_download(
            repository, repo_type="dataset", revision=revision or None, local_dir=staging_directory
        )
    except Exception as error:  # The client raises its transport's exceptions, which vary.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise InputError(f"{source.url} could not be downloaded: {cause}. Check `url`.") from None
    for name in list_files(staging_directory, ("",)):
        file, output_path = staging_directory / name, output_directory / name
        if paths.is_archive(file):
            extract_archive(file, output_path.parent)
        else:
            output_path.parent.mkdir(parents=True, exist_ok=True)
            file.replace(output_path)
    shutil.rmtree(staging_directory)
