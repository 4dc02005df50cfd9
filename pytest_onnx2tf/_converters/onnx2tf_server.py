"""Runs in onnx2tf's interpreter, where this package is not installed, with a scratch folder as working directory.

Each line on standard input is a JSON object of arguments for `onnx2tf.convert`, and gets one line in reply.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import inspect
import itertools
import json
import multiprocessing
import os
import queue
import runpy
import shutil
import subprocess
import sys
import tempfile
import threading
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

# onnx2tf 1.x downloads these pictures unless its working directory has them. They only feed its layout guesses.
SAMPLE_IMAGES = "calibration_image_sample_data_20x128x128x3_float32.npy"


def read_requests(requests: queue.Queue[str], folder: str) -> None:
    """Read on a thread, so that the end of input stops the process even in the middle of a conversion that hangs."""
    with open(os.dup(0), encoding="utf-8") as lines:
        for line in lines:
            requests.put(line)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def preload_onnxsim() -> None:
    """onnx2tf starts the onnxsim command for each model, and its imports take several times as long as the rest.

    So fork the command from a process that has done them. It is still a process of its own, which may crash.
    """
    script = Path(sys.executable).with_name("onnxsim")
    if sys.platform != "linux" or not script.is_file():
        return
    ours, theirs = multiprocessing.Pipe()
    if os.fork() == 0:
        try:
            ours.close()
            serve_onnxsim(script, theirs)
        finally:
            os._exit(0)
    theirs.close()
    check_output = subprocess.check_output

    def forked_if_onnxsim(command: Any, *more: Any, **keywords: Any) -> Any:
        if not isinstance(command, list) or command[0] != "onnxsim" or more or set(keywords) - {"stderr"}:
            return check_output(command, *more, **keywords)
        try:
            ours.send((os.getcwd(), command[1:]))
            code, output, errors = ours.recv()
        except (EOFError, OSError):  # It could not be imported, so let the real command say why.
            return check_output(command, **keywords)
        if code:
            raise subprocess.CalledProcessError(code, command, output, errors)
        return output

    subprocess.check_output = forked_if_onnxsim  # type: ignore[assignment]


def serve_onnxsim(script: Path, connection: Connection) -> None:
    """Until the other end closes."""
    os.dup2(2, 1)
    importlib.import_module("onnxsim")
    gc.freeze()
    while True:
        folder, arguments = connection.recv()
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            streams = output.fileno(), errors.fileno()
            child = multiprocessing.get_context("fork").Process(
                target=run_script, args=(script, arguments, folder, *streams)
            )
            child.start()
            child.join()
            output.seek(0)
            errors.seek(0)
            connection.send((child.exitcode, output.read(), errors.read()))


def run_script(script: Path, arguments: list[str], folder: str, output: int, errors: int) -> None:
    os.chdir(folder)
    os.dup2(output, 1)
    os.dup2(errors, 2)
    sys.argv = [str(script), *arguments]
    runpy.run_path(str(script), run_name="__main__")


def describe(error: BaseException) -> str:
    # onnx2tf prints a failure and calls sys.exit while it handles it.
    while isinstance(error, SystemExit) and error.__context__ is not None:
        error = error.__context__
    return f"{type(error).__name__}: {error}"[:2000]


def start() -> dict[str, Any]:
    importlib.import_module("onnx2tf")
    numpy = importlib.import_module("numpy")
    numpy.save(SAMPLE_IMAGES, numpy.random.default_rng(0).random((20, 128, 128, 3), dtype="float32"))
    versions = {}
    for package in ("onnx2tf", "tensorflow", "onnxsim"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"versions": versions}


def convert(arguments: dict[str, Any]) -> dict[str, Any]:
    function = sys.modules["onnx2tf"].convert
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if not takes_any and (unknown := sorted(set(arguments) - set(parameters))):
        return {"unknown": unknown}
    function(**arguments)
    return {}


def main() -> None:
    preload_onnxsim()  # It forks, so it comes before any thread.
    requests: queue.Queue[str] = queue.Queue()
    threading.Thread(target=read_requests, args=(requests, os.getcwd()), daemon=True).start()
    with open(os.dup(1), "w", encoding="utf-8") as replies:
        os.dup2(2, 1)
        request = None
        for number in itertools.count():
            try:
                reply = start() if request is None else convert(json.loads(request))
            except (Exception, SystemExit) as error:  # The boundary to a foreign converter.
                reply = {"error": describe(error)}
            print(json.dumps(reply), file=replies, flush=True)
            if number == 1:
                # onnx2tf has now imported most of itself. It collects garbage twice for each model, and need not look
                # through its modules each time.
                gc.collect()
                gc.freeze()
            request = requests.get()


if __name__ == "__main__":
    main()
