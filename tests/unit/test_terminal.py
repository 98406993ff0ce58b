import logging
import os
import pty

from phytoset.pipelines import terminal


def test_terminal_shows_a_bar_with_the_time_left_and_plain_log_lines(monkeypatch):
    controller, device = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(terminal, "BAR_DELAY_SECONDS", -1)
    with os.fdopen(device, "w") as stream:
        monkeypatch.setattr("sys.stderr", stream)
        handler = terminal.TerminalHandler()
        items = list(handler.track_progress("ab", 2, "hashing [red]"))
        handler.emit(logging.makeLogRecord({"msg": "[bold]done"}))
        output = b""
        while b"done" not in output:
            output += os.read(controller, 65536)
    assert items == ["a", "b"]
    assert all(text in output for text in (b"hashing [red]", b"1/2", b"left", b"[bold]done"))
