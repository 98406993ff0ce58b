"""Downloading the images that a source lists by URL, with a limit on the load on each host."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from urllib.parse import urlsplit

import requests

from phytoset import download, images
from phytoset.files import write_atomically
from phytoset.progress import logger, track_progress
from phytoset.sources.annotations import Annotation
from phytoset.sources.directory import ImageMatch, SourceDirectory
from phytoset.sources.filters import matches_filter
from phytoset.sources.matching import read_entries
from phytoset.sources.scan import list_files
from phytoset.sources.settings import SourceSettings

FETCHED_DIRECTORY_NAME = "fetched"
MAX_IMAGE_BYTES = 200 << 20
MAX_CONNECTIONS = 8
MAX_HOST_CONNECTIONS = 4
MIN_REQUEST_INTERVAL = 0.1  # Seconds between two requests to one host.
MAX_CONSECUTIVE_FAILURES = 8  # After these, a host is not contacted again in the same run.
_RESOURCE_STATUSES = (400, 403, 404, 410)  # They concern one image, and not the host.


class HostLimiter:
    """Limits the concurrency and the rate of the requests to one host, and stops if it fails."""

    def __init__(self) -> None:
        self._connections = threading.Semaphore(MAX_HOST_CONNECTIONS)
        self._lock = threading.Lock()
        self._next_request_time = 0.0
        self._failure_count = 0

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Wait until a request may start, and record whether the host answers it."""
        with self._connections:
            with self._lock:
                if self._failure_count >= MAX_CONSECUTIVE_FAILURES:
                    raise ValueError("skipped, as its host keeps failing")
                time.sleep(max(0, self._next_request_time - time.monotonic()))
                self._next_request_time = time.monotonic() + MIN_REQUEST_INTERVAL
            try:
                yield
                self._failure_count = 0
            except requests.RequestException as error:
                if getattr(error.response, "status_code", None) not in _RESOURCE_STATUSES:
                    self._failure_count += 1
                raise


def fetch_listed_images(source: SourceSettings, source_directory: Path, root: Path) -> None:
    """Fill `root` with links to the entries of `source_directory`, and with the absent images.

    Each image is written atomically, so an interrupted run resumes with those that are left.
    """
    (root / FETCHED_DIRECTORY_NAME).mkdir(parents=True, exist_ok=True)
    for entry in source_directory.iterdir():
        if entry.name != FETCHED_DIRECTORY_NAME and not (root / entry.name).is_symlink():
            (root / entry.name).symlink_to(entry.absolute())
    urls_by_path = dict(_list_absent_images(source, root))
    limiters = defaultdict[str, HostLimiter](HostLimiter)
    with download.create_session() as session, ThreadPoolExecutor(MAX_CONNECTIONS) as executor:
        fetch_image = partial(_fetch_image, session, limiters)
        # The bounded queue lets an interrupt take effect at once.
        results = executor.map(
            fetch_image, urls_by_path, urls_by_path.values(), buffersize=4 * MAX_CONNECTIONS
        )
        failures = list(filter(None, track_progress(results, len(urls_by_path), "fetching images")))
    if failures:
        logger.info("  %d images could not be fetched, such as %s", len(failures), failures[0])


def _list_absent_images(source: SourceSettings, root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield the output path and the URLs of each image that passes `only` and is not in `root`."""
    for entry in read_entries(SourceDirectory(root, list_files(root), source)):
        annotation, match = entry[:2]
        if not (isinstance(annotation, Annotation) and matches_filter(annotation.facts, source)):
            continue
        name = PureWindowsPath(annotation.image or "")
        is_present = isinstance(match, ImageMatch) and (match.is_path_match or len(name.parts) == 1)
        is_relative = not (name.anchor or ".." in name.parts)
        if is_relative and not is_present and name.suffix.lower() in images.IMAGE_SUFFIXES:
            urls = (annotation.facts.url or "").split()
            yield root.joinpath(FETCHED_DIRECTORY_NAME, *name.parts), urls


def _fetch_image(
    session: requests.Session, limiters: dict[str, HostLimiter], output_path: Path, urls: list[str]
) -> str | None:
    """Try each of `urls` in order. Return the last error message if all fail."""
    message = f"{output_path.name}: it has no URL"
    for url in urls:
        try:
            with write_atomically(output_path) as temporary_path:
                with limiters[urlsplit(url).netloc].acquire():
                    _download_image(session, url, temporary_path)
                images.read_header(temporary_path)
            return None
        except images.DECODE_ERRORS as error:
            cause = download.describe_request_error(error) if isinstance(error, OSError) else error
            message = f"{url}: {cause}"
    return message


def _download_image(session: requests.Session, url: str, output_path: Path) -> None:
    with session.get(url, stream=True, timeout=download.REQUEST_TIMEOUT) as response:
        response.raise_for_status()
        with output_path.open("wb") as file:
            for chunk in response.iter_content(download.CHUNK_BYTES):
                file.write(chunk)
                if file.tell() > MAX_IMAGE_BYTES:
                    raise ValueError(f"it is larger than {MAX_IMAGE_BYTES >> 20} MiB")
