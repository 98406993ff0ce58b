import hashlib
import random
import time

import pytest
from support.http_server import serve_files

from phytoset.download import download_file
from phytoset.errors import InputError

CONTENT = random.Random(0).randbytes(400_000)
SHA256 = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


@pytest.fixture(autouse=True)
def disable_backoff(monkeypatch):
    monkeypatch.setattr("phytoset.download.BACKOFF_SECONDS", 0)


def test_download_retries_and_resumes(tmp_path):
    with serve_files({"/a": CONTENT}, [429, 500, "drop", "drop"]) as server:
        start_time = time.monotonic()
        assert download_file(f"{server.url}/a", tmp_path / "a", SHA256).read_bytes() == CONTENT
    assert time.monotonic() - start_time >= 1  # The server's Retry-After.
    assert 0 == server.starts[2] < server.starts[3] < server.starts[4]


def test_download_restarts_if_range_is_ignored(tmp_path):
    with serve_files({"/a": CONTENT}, ["drop", "whole"]) as server:
        assert download_file(f"{server.url}/a", tmp_path / "a", SHA256).read_bytes() == CONTENT


@pytest.mark.parametrize(("name", "request_count"), [("a", 0), ("a.part", 1)])
def test_complete_file_is_not_downloaded_again(tmp_path, name, request_count):
    (tmp_path / name).write_bytes(CONTENT)
    with serve_files({"/a": CONTENT}) as server:
        download_file(f"{server.url}/a", tmp_path / "a", f"md5:{hashlib.md5(CONTENT).hexdigest()}")
    assert (len(server.starts), (tmp_path / "a").read_bytes()) == (request_count, CONTENT)


@pytest.mark.parametrize(
    ("files", "failures", "message"),
    [
        ({}, [], "answered 404"),
        ({"/a": CONTENT}, [500] * 9, "answered 500"),
        ({"/a": b"short"}, ["drop"] * 9, "keeps breaking"),
        ({"/a": b"other"}, [], "has the sha256"),
    ],
)
def test_failure_names_cause_and_leaves_no_output(tmp_path, files, failures, message):
    with serve_files(files, failures) as server, pytest.raises(InputError, match=message):
        download_file(f"{server.url}/a", tmp_path / "a", SHA256)
    assert not (tmp_path / "a").exists()
