"""Running Dagster's web server and daemon for the length of a test."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg


@contextmanager
def run_server(command, log_path, **options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with log_path.open("w") as output:
        server = subprocess.Popen(
            [*command, "--port", str(port)],
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        wait_until(lambda: is_listening(port) or server.poll() is not None)
        assert server.poll() is None, log_path.read_text()
        yield f"http://127.0.0.1:{port}"
    finally:
        server.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            server.wait(15)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


def wait_for_run_statuses(dagster_home, run_count):
    with dg.DagsterInstance.from_config(str(dagster_home)) as instance:
        wait_until(lambda: sum(run.is_finished for run in instance.get_runs()) >= run_count, 600)
        return [run.status.value for run in instance.get_runs()]


def save_screenshot(page, name):
    """Save `page` if the variable SCREENSHOTS names a directory."""
    if directory := os.environ.get("SCREENSHOTS"):
        page.wait_for_timeout(5000)
        page.screenshot(path=Path(directory, name))
