"""Runs in onnx2tf's interpreter, where this package is not installed, with a scratch folder as working directory.

Each line on standard input is a JSON object of arguments for `onnx2tf.convert`, and gets one line in reply.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import json
import os
import queue
import shutil
import sys
import threading
from importlib import metadata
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
    requests: queue.Queue[str] = queue.Queue()
    threading.Thread(target=read_requests, args=(requests, os.getcwd()), daemon=True).start()
    with open(os.dup(1), "w", encoding="utf-8") as replies:
        os.dup2(2, 1)
        request = None
        while True:
            try:
                reply = start() if request is None else convert(json.loads(request))
            except (Exception, SystemExit) as error:  # The boundary to a foreign converter.
                reply = {"error": describe(error)}
            print(json.dumps(reply), file=replies, flush=True)
            request = requests.get()


if __name__ == "__main__":
    main()
