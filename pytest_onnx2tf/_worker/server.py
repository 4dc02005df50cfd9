"""The worker's side of ``worker``: read a function and its arguments, reply with the result."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from typing import BinaryIO

from pytest_onnx2tf._worker.client import Context

_OWN_PACKAGES = ("pytest_onnx2tf.", "onnx2tf_converter.")
_PRELOADED = ("onnxruntime", "ai_edge_litert.interpreter", "pytest_onnx2tf._check.stages")


def serve(temporary_folder: str) -> None:
    """Answer requests until the parent closes the pipe."""
    requests, replies = _take_over_standard_streams()
    tempfile.tempdir = temporary_folder
    atexit.register(shutil.rmtree, temporary_folder, ignore_errors=True)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Aborts are routine here.
        threading.Thread(target=_die_with, args=(os.getppid(), temporary_folder), daemon=True).start()
    for module in _PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # Spares each full collection the modules' objects.
    reply = pickle.dumps(True)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            replies.write(reply)
            replies.flush()
            del reply  # It may be large, and the next request may be long in coming.
            reply = _answer(*pickle.load(requests))


def _take_over_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keep the pipes private, so that whatever a converter or a kernel prints goes to the log."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, replies


def _die_with(parent: int, temporary_folder: str) -> None:
    """A hung task never reads the pipe, so it would outlive a parent that was killed."""
    while os.getppid() == parent:
        time.sleep(1)
    shutil.rmtree(temporary_folder, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def _answer(context: Context | None, request: bytes) -> bytes:
    try:
        if context is not None:
            _adopt(context)
        function, args, kwargs = pickle.loads(request)
        return pickle.dumps((None, function(*args, **kwargs)), pickle.HIGHEST_PROTOCOL)
    except BaseException as error:  # The process boundary: a converter may even call sys.exit.
        return _failure(error)
    finally:
        sys.stderr.flush()


def _failure(error: BaseException) -> bytes:
    """Apart from ``_answer``, where a variable that held the error would keep the task's processes and files alive."""
    if (own := _as_own_error(error)) is not None:
        return pickle.dumps((str(error), own))
    return pickle.dumps(("".join(traceback.format_exception_only(error)).strip(), None))


def _as_own_error(error: BaseException) -> BaseException | None:
    """The error if it is one of ours. A user's subclass, which the parent may not know, travels as its base class."""
    for kind in type(error).__mro__:
        if kind.__module__.startswith(_OWN_PACKAGES):
            return error if kind is type(error) else kind(str(error))
    return None


def _adopt(context: Context) -> None:
    os.chdir(context.folder)
    sys.path[:] = context.path
    importlib.invalidate_caches()
    for name in os.environ.keys() - context.environment.keys():
        del os.environ[name]
    os.environ.update(context.environment, TMPDIR=tempfile.gettempdir())
