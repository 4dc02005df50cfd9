"""What the subcommands print, and how."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from pytest_onnx2tf._text import hanging, loggable, one_line

PROGRAM = "pytest-onnx2tf"
PASSED, FAILED, BAD_USAGE = 0, 1, 2

_ANSI = {"bold": 1, "red": 31, "green": 32, "yellow": 33}
_TERMINAL_SECONDS = 1.0
_LOG_SECONDS = 15.0


def say(text: str, colour: str = "", *, error: bool = False) -> None:
    """Print ``text``, in colour if a person is watching."""
    stream = sys.stderr if error else sys.stdout
    text = hanging(text) if error else loggable(text)
    if colour and stream.isatty() and not os.environ.get("NO_COLOR"):
        text = f"\x1b[{_ANSI[colour]}m{text}\x1b[0m"
    print(text, file=stream, flush=True)


@contextlib.contextmanager
def working(activity: str) -> Iterator[None]:
    """Show on stderr that slow work goes on: one line that ticks on a terminal, and now and then a line in a log."""
    stream, done, start = sys.stderr, threading.Event(), time.monotonic()
    live = stream.isatty()

    def tick() -> None:
        line = ""
        while not done.wait(_TERMINAL_SECONDS if live else _LOG_SECONDS):
            line = f"{loggable(one_line(activity))} ... {time.monotonic() - start:.0f} s"
            print(line, end="\r" if live else "\n", file=stream, flush=True)
        if live and line:
            print(" " * len(line), end="\r", file=stream, flush=True)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        done.set()
        ticker.join()
