"""What the subcommands print, and how."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator

from pytest_onnx2tf._progress import SAMPLE_LISTENER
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
    status, done = _Status(activity), threading.Event()
    stream = sys.stderr
    live = stream.isatty()

    def tick() -> None:
        width = 0
        while not done.wait(_TERMINAL_SECONDS if live else _LOG_SECONDS):
            if live:
                # A line that wraps cannot be overwritten. Its end holds the figures, so its start is what goes.
                width = shutil.get_terminal_size().columns - 1
                print(status.line(with_bar=True)[-width:].ljust(width), end="\r", file=stream, flush=True)
            else:
                print(status.line(with_bar=False), file=stream, flush=True)
        if width:
            print(" " * width, end="\r", file=stream, flush=True)

    ticker = threading.Thread(target=tick, daemon=True)
    ticker.start()
    listening = SAMPLE_LISTENER.set(status.count)
    try:
        yield
    finally:
        SAMPLE_LISTENER.reset(listening)
        done.set()
        ticker.join()


class _Status:
    """The time that has passed, and the samples that are done once a check has begun to count them."""

    def __init__(self, activity: str) -> None:
        self._activity, self._started = loggable(one_line(activity)), time.monotonic()
        self._samples: tuple[int, int | None] = (0, None)

    def count(self, done: int, total: int | None) -> None:
        self._samples = done, total

    def line(self, *, with_bar: bool) -> str:
        done, total = self._samples
        seconds = time.monotonic() - self._started
        if not done:
            return f"{self._activity} ... {seconds:.0f} s"
        from tqdm import tqdm

        if total is None or done >= total:
            return f"{self._activity} ... {done} samples, {seconds:.0f} s"
        bar = "|{bar:20}|" if with_bar else "..."
        layout = f"{bar} {{n}}/{{total}} samples, {{elapsed}}, about {{remaining}} left"
        return f"{self._activity} {tqdm.format_meter(done, total, seconds, ascii=True, bar_format=layout)}"
