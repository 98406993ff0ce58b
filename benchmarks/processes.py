"""Timing of subprocesses, and a virtual environment for each peer program."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PHYTOSET = Path(sys.executable).with_name("phytoset")
# Their requirements conflict, so each has its own environment.
PEERS = {
    "cleanvision": "cleanvision==0.3.7",
    "datumaro": "datumaro==1.13.12",
    "peerannot": "peerannot==0.0.1.post43",
}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float  # Peak RSS of the largest process. It is never less than the caller's.

    def __str__(self) -> str:
        return "{:.2f} s, {:.1f} CPU s, {:.2f} GB".format(*self)


def run(*command: str | Path, ok: tuple[int, ...] = (0,), **options) -> Cost:
    """Run `command` with the Popen `options`. An exit code outside `ok` ends the benchmark."""
    default_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start_time = time.perf_counter()
    process = subprocess.Popen(command, **default_options | options)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in ok:
        sys.exit(f"Command failed: {' '.join(map(str, command))}")
    seconds = time.perf_counter() - start_time
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6)


def peer_python(peer: str) -> Path:
    """Return the interpreter of the environment of `peer`, which is created on first use."""
    directory = ROOT / ".peers" / PEERS[peer]
    python = directory / "bin/python"
    if not (directory / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", PEERS[peer]], check=True)
        (directory / "ready").touch()
    return python
