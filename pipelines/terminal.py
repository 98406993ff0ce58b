"""Progress bars for a terminal, with log lines printed above them."""

import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

BAR_DELAY_SECONDS = 0.5  # Shorter work shows no bar.


class TerminalHandler(logging.Handler):
    """Writes log records and progress bars to the terminal on standard error."""

    def __init__(self) -> None:
        super().__init__()
        # A duplicate, because Dagster redirects descriptor 2 to a log file during a run.
        terminal = os.fdopen(
            os.dup(sys.stderr.fileno()), "w", encoding=sys.stderr.encoding, errors="replace"
        )
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=Console(file=terminal),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def emit(self, record: logging.LogRecord) -> None:
        self._progress.console.out(self.format(record), highlight=False)

    def close(self) -> None:
        self._progress.stop()  # Restores the cursor if an error left a bar unfinished.
        super().close()

    def track_progress[T](self, items: Iterable[T], total: int, description: str) -> Iterator[T]:
        """Yield `items`, of which there are `total`, under a bar with the time left."""
        task, start_time = self._progress.add_task(description, total=total), time.monotonic()
        try:
            for item in items:
                yield item
                self._progress.advance(task)
                if time.monotonic() - start_time > BAR_DELAY_SECONDS:
                    self._progress.start()
        finally:
            self._progress.remove_task(task)
            if not self._progress.tasks and self._progress.live.is_started:
                self._progress.stop()
