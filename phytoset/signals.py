"""Termination signals as exceptions, so that `finally` blocks remove temporary output."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
SIGNAL_EXIT_BASE = 128  # A shell reports death by signal N as this plus N.
CLEANUP_SECONDS = 5


@contextmanager
def handle_termination_signals() -> Iterator[None]:
    """Unwind the main thread on SIGTERM or SIGHUP, then exit with 128 plus the signal number.

    A signal that the parent process ignores, as `nohup` does, stays ignored.
    """
    received: list[int] = []
    cleanup_deadline = 0.0

    def interrupt(number: int, _: FrameType | None) -> None:
        nonlocal cleanup_deadline
        # A prompt repeat must not abort the cleanup. A late one raises again, because Python
        # discards an exception that is raised in a finalizer.
        if time.monotonic() >= cleanup_deadline:
            cleanup_deadline = time.monotonic() + CLEANUP_SECONDS
            received.append(number)
            raise KeyboardInterrupt  # Dagster ends a run on this exception.

    handled = [n for n in TERMINATION_SIGNALS if signal.getsignal(n) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        if received:
            raise SystemExit(SIGNAL_EXIT_BASE + received[0]) from None
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
