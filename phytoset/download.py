"""HTTP downloads with retries, resumption and checksums."""

import hashlib
import math
from pathlib import Path

import requests
from filelock import FileLock
from requests.adapters import HTTPAdapter, Retry

from phytoset.errors import InputError
from phytoset.progress import track_progress

REQUEST_TIMEOUT = (15, 60)  # Connect and read timeouts in seconds.
MAX_RETRIES = 4
BACKOFF_SECONDS = 0.5  # Doubled after each retry.
CHUNK_BYTES = 1 << 16


def create_session() -> requests.Session:
    """Return a session that retries connection errors, 429 and 5xx, and honours `Retry-After`."""
    retry = Retry(
        MAX_RETRIES,
        backoff_factor=BACKOFF_SECONDS,
        status_forcelist=(429, 500, 502, 503, 504),
        allowed_methods=None,
        raise_on_status=False,
    )
    session = requests.Session()
    session.headers["User-Agent"] = "phytoset"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def download_file(url: str, output_path: Path, checksum: str) -> Path:
    """Download `url` to `output_path` unless it already has `checksum`, and return the path.

    Args:
        url: An HTTP or HTTPS URL.
        output_path: A partial download is kept at `<output_path>.part`, and resumed later.
        checksum: `sha256:<hex>` or `md5:<hex>`.
    """
    algorithm, _, expected = checksum.lower().partition(":")
    if output_path.is_file() and _compute_digest(output_path, algorithm) == expected:
        return output_path
    partial_path = output_path.with_name(f"{output_path.name}.part")
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(output_path.with_name(f".{output_path.name}.lock")),
            create_session() as session,
        ):
            if output_path.is_file() and _compute_digest(output_path, algorithm) == expected:
                return output_path  # Another process downloaded it while holding the lock.
            _download_with_resume(session, url, partial_path)
            if (actual := _compute_digest(partial_path, algorithm)) != expected:
                partial_path.unlink()
                raise InputError(
                    f"{url} has the {algorithm} {actual}, not {expected}. "
                    "Try again, and check the URL and the checksum."
                )
            return partial_path.replace(output_path)
    except OSError as error:
        raise InputError(
            f"{url} could not be downloaded: {describe_request_error(error)}. "
            "Check the URL and try again."
        ) from None


def describe_request_error(error: OSError) -> str:
    """Return the cause of a failed request as a short clause."""
    match error:
        case requests.HTTPError(response=requests.Response() as response):
            return f"the server answered {response.status_code} {response.reason}"
        case requests.exceptions.SSLError():
            return "the server's certificate is not trusted"
        case requests.ConnectionError() | requests.Timeout():
            return "the server does not answer"
        case requests.exceptions.ChunkedEncodingError():
            return "the connection keeps breaking"
    return str(error)


def _download_with_resume(session: requests.Session, url: str, partial_path: Path) -> None:
    """Resume after each broken connection, until `MAX_RETRIES` attempts in a row add no bytes."""
    partial_path.touch()
    max_size = stalled_attempts = 0
    while True:
        offset = partial_path.stat().st_size
        headers = {"Accept-Encoding": "identity"} | (
            {"Range": f"bytes={offset}-"} if offset else {}
        )
        with session.get(url, headers=headers, stream=True, timeout=REQUEST_TIMEOUT) as response:
            if offset and response.status_code == requests.codes.range_not_satisfiable:
                return
            response.raise_for_status()
            try:
                _write_response(response, partial_path)
                return
            except requests.RequestException:
                size = partial_path.stat().st_size
                stalled_attempts = 0 if size > max_size else stalled_attempts + 1
                max_size = max(size, max_size)
                if stalled_attempts > MAX_RETRIES:
                    raise


def _write_response(response: requests.Response, partial_path: Path) -> None:
    chunks = response.iter_content(CHUNK_BYTES)
    if length := int(response.headers.get("Content-Length", 0)):
        description = f"downloading {partial_path.stem}, 64 kB chunks"
        chunks = track_progress(chunks, math.ceil(length / CHUNK_BYTES), description)
    is_resumed = response.status_code == requests.codes.partial_content
    with partial_path.open("ab" if is_resumed else "wb") as file:
        file.writelines(chunks)


def _compute_digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
