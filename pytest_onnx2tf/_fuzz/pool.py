"""A pool of processes that never outlive their parent, and that drop their work when it is interrupted."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from multiprocessing.connection import Connection
from typing import Any, NoReturn, TypeVar

from pytest_onnx2tf._worker.client import shut_down

T = TypeVar("T")


@contextlib.contextmanager
def process_pool(size: int) -> Iterator[Callable[..., futures.Future[Any]]]:
    """Give a function that takes a function and its arguments, and returns the future of that call."""
    context = multiprocessing.get_context("spawn")
    # Nothing is ever sent. The system closes the parent's end however the parent dies, and the children see that.
    childrens_end, parents_end = context.Pipe(duplex=False)
    pool = futures.ProcessPoolExecutor(size, context, _start_child, (childrens_end,))
    with childrens_end, parents_end:
        try:
            yield lambda function, *arguments: pool.submit(_run_task, function, *arguments)
        except BaseException:
            parents_end.close()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


def _start_child(lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group. The parent acts on it.
    signal.signal(signal.SIGTERM, _exit)
    threading.Thread(target=_terminate_when_closed, args=(lifeline,), daemon=True).start()


def _terminate_when_closed(lifeline: Connection) -> None:
    with contextlib.suppress(EOFError, OSError):
        lifeline.recv_bytes()
    os.kill(os.getpid(), signal.SIGTERM)


def _exit(number: int, frame: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The pool sends another once it has lost a child.
    raise SystemExit(1)


def _run_task(function: Callable[..., T], *arguments: Any) -> T:
    try:
        return function(*arguments)
    except SystemExit:  # The pool would take this for the task's result, and start on the next.
        shut_down()
        os._exit(1)
