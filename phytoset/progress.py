"""The package's logger, and progress reports for long work."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

ProgressTracker = Callable[[Iterable[Any], int, str], Iterator[Any]]

logger = logging.getLogger("phytoset")
LOG_INTERVAL_SECONDS = 10


def track_progress[T](items: Iterable[T], total: int, description: str) -> Iterator[T]:
    """Yield `items`, of which there are `total`, and report progress under `description`."""
    return _tracker(items, total, description)


def set_progress_tracker(tracker: ProgressTracker) -> None:
    """Report progress through `tracker` instead of log lines."""
    global _tracker
    _tracker = tracker


def _log_progress[T](items: Iterable[T], total: int, description: str) -> Iterator[T]:
    start_time = last_log_time = time.monotonic()
    for done_count, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - last_log_time > LOG_INTERVAL_SECONDS:
            seconds_left = (now - start_time) * (total - done_count) / done_count
            logger.info(
                "  %s: %d of %d, about %.0f s left", description, done_count, total, seconds_left
            )
            last_log_time = now


_tracker: ProgressTracker = _log_progress
