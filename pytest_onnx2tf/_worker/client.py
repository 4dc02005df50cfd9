"""Run functions in a reusable child process, so that an abort or a hang is the outcome of one check.

The child is a fresh interpreter, as with multiprocessing's ``spawn``. Unlike there, it never imports the
parent's ``__main__``, so scripts need no guard, and notebooks and daemonic processes can start it.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import connection
from typing import Any, ParamSpec, TypeVar

from pytest_onnx2tf._worker.programs import describe_exit

P = ParamSpec("P")
T = TypeVar("T")

_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; from pytest_onnx2tf._worker.server import serve; serve(sys.argv[1])"
)
_START_SECONDS = 120
_EXIT_SECONDS = 2
_LONGEST_WAIT = 1e6
_LOG_BYTES = 1 << 16
_LOG_LINES = 8
# The loader, the interpreter and GPU drivers read these once, so a change to one needs a new process.
_READ_AT_START = ("LD_", "DYLD_", "VK_", "PYTHON")
# Unless the user has set them. With its telemetry on, ONNX Runtime writes a device id and queues events to upload.
_DEFAULT_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}


class TaskFailed(Exception):
    """A function raised in the worker, or the worker died or ran out of time while in it."""

    def __init__(self, summary: str, log: str = "", error: BaseException | None = None) -> None:
        super().__init__(summary)
        self.log = log
        """What the worker printed during the call, native code included."""
        self.error = error
        """The exception, if it is one of this distribution's or derives from one."""

    def with_log(self) -> str:
        """The summary, and the end of the log unless the exception is one that says it all."""
        lines = [] if self.error else [line[:300] for line in self.log.splitlines() if line.strip()]
        return "\n".join([str(self), *(f"| {line}" for line in lines[-_LOG_LINES:])])


@dataclass(frozen=True)
class Context:
    """What a function would see of its surroundings if it ran in the caller's process."""

    folder: str
    path: list[str]
    environment: dict[str, str]

    @classmethod
    def current(cls) -> Context:
        return cls(os.getcwd(), [str(entry) for entry in sys.path], _DEFAULT_ENVIRONMENT | dict(os.environ))

    def read_at_start(self) -> dict[str, str]:
        return {name: value for name, value in self.environment.items() if name.startswith(_READ_AT_START)}


class _Process:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._context_sent: Context | None = None
        self._ready = self._timed_out = False
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115  (lives as long as the child)
        # A child that is killed cannot tidy up, so all its temporary files go where they can be removed for it.
        self._temporary_folder = tempfile.mkdtemp(prefix="pytest-onnx2tf-")
        self._child = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, self._temporary_folder, *context.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=context.environment,
            start_new_session=True,  # So that a converter's own children can be stopped with it.
        )
        assert self._child.stdin is not None
        assert self._child.stdout is not None
        self.id = self._child.pid
        self._requests, self._replies = self._child.stdin, self._child.stdout

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def call(self, task: tuple[Any, ...], timeout: float) -> Any:
        if not self._ready:  # Starting up does not count against the caller's time.
            self._ready = self._exchange(None, _START_SECONDS)
        news = None if self._context_sent == self.context else self.context
        request = pickle.dumps(task, pickle.HIGHEST_PROTOCOL)
        self._log.seek(0)  # The child shares this position, and would leave a gap of NUL bytes before it.
        self._log.truncate()
        self._context_sent = self.context
        summary, value = self._exchange((news, request), timeout)
        if summary is not None:
            raise TaskFailed(summary, self._read_log(), value)
        return value

    def _exchange(self, message: object, timeout: float) -> Any:
        try:
            if message is not None:
                pickle.dump(message, self._requests, pickle.HIGHEST_PROTOCOL)
                self._requests.flush()
            return self._receive(min(timeout, _LONGEST_WAIT))
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(_EXIT_SECONDS)
            self._kill()
            raise TaskFailed(self._obituary(timeout), self._read_log()) from None
        except BaseException:  # Interrupted: the reply that is still to come must not answer the next request.
            self._kill()
            raise

    def _receive(self, timeout: float) -> Any:
        if sys.platform == "win32":  # Its pipes cannot be polled. Elsewhere, a thread for each call is too dear.
            watchdog = threading.Timer(timeout, self._time_out)
            watchdog.start()
            try:
                return pickle.load(self._replies)
            finally:
                watchdog.cancel()
        if not connection.wait([self._replies.fileno()], timeout):
            self._time_out()
        return pickle.load(self._replies)

    def _obituary(self, timeout: float) -> str:
        if self._timed_out:
            return f"timed out after {timeout:g} s (set timeout= to wait longer)"
        return f"the process {describe_exit(self._child.returncode)}"

    def _read_log(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_BYTES))
        return (self._log.read() or b"").decode(errors="replace")

    def _time_out(self) -> None:
        self._timed_out = True
        self._kill()

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # It has gone already, and left no children.
            if sys.platform == "win32":
                self._child.kill()
            else:
                os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()

    def close(self) -> None:
        """End the child, letting it remove its temporary files first."""
        was_alive = self._child.returncode is None
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(_EXIT_SECONDS if self._ready else 0)
        if was_alive:  # Also where it has just left by itself: what a converter started may still run.
            self._kill()
        self._replies.close()
        self._log.close()
        shutil.rmtree(self._temporary_folder, ignore_errors=True)


# By process id: after a fork, the parent's workers are not the child's to use or to close.
_idle: dict[int, list[_Process]] = {}


class Worker:
    """The use of one child process for the length of a ``with`` block. One that dies is replaced."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        # What they wrote, such as a SavedModel, may be needed until the block ends.
        self._dead: list[_Process] = []

    def __enter__(self) -> Worker:
        context = Context.current()
        try:
            self._process = _idle.get(os.getpid(), []).pop()
        except IndexError:
            self._process = _Process(context)
        if self._process.context != context:
            if self._process.context.read_at_start() != context.read_at_start():
                self._process.close()
                self._process = _Process(context)
            self._process.context = context
        return self

    def __exit__(self, *exception: object) -> None:
        if self._process.alive:
            _idle.setdefault(os.getpid(), []).append(self._process)
        else:
            self._dead.append(self._process)
        while self._dead:
            self._dead.pop().close()

    def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Return ``function(*args, **kwargs)`` from the child, or raise ``TaskFailed``."""
        return self.call_within(self.timeout, function, *args, **kwargs)

    def call_within(self, seconds: float, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The same, for work that is not worth the whole timeout."""
        if not self._process.alive:
            self._dead.append(self._process)
            self._process = _Process(self._process.context)
        return self._process.call((function, args, kwargs), min(seconds, self.timeout))

    @property
    def process_id(self) -> int | None:
        """That of the child, or None if it has died, and with it all that it held."""
        return self._process.id if self._process.alive else None


@atexit.register
def shut_down() -> None:
    """End this process's idle workers. The next check starts a new one."""
    for process in _idle.pop(os.getpid(), []):
        process.close()
