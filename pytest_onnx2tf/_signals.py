"""Treat a request to terminate like Ctrl-C, so that reports, processes and temporary folders are all seen to."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator

# A CI system cancels a job with the first, and a terminal that closes sends the second, which Windows lacks.
_TERMINATING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Terminated(KeyboardInterrupt):
    """The process was asked to end."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


@contextlib.contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Raise ``Terminated`` within the block on a signal that would otherwise end the process on the spot."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    unhandled = [number for number in _TERMINATING if signal.getsignal(number) == signal.SIG_DFL]

    def interrupt(received: int, frame: object) -> None:
        for number in unhandled:  # `timeout` sends its signal twice, and the second must not stop the clean-up.
            signal.signal(number, signal.SIG_IGN)
        raise Terminated(received)

    for number in unhandled:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
