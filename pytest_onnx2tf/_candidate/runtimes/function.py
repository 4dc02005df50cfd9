"""A runtime that is a user's function: given a file's bytes, it returns a function from inputs to outputs."""

from __future__ import annotations

import functools

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from pytest_onnx2tf._candidate.runtimes.base import Runner, Runtime, RuntimeUnavailable
from pytest_onnx2tf._candidate.runtimes.outputs import as_outputs
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._worker.functions import UserFunction


def function_runtime(function: UserFunction) -> Runtime:
    return Runtime(f"the runtime {function.name!r}", functools.partial(_load, function))


def _load(function: UserFunction, data: bytes) -> Runner:
    load = function.load()
    try:
        run = load(data)
    except ImportError as error:
        raise RuntimeUnavailable(f"{error}. Install what it imports") from None
    if not callable(run):
        raise UsageError(
            f"The runtime {function.name!r} returned {type(run).__name__}. "
            "Given a file's bytes, it must return a function from a list of inputs to a list of outputs."
        )
    ports = tflite_file.facts(data).outputs
    # The function gets copies, since the same inputs may be run again.
    return lambda arrays: as_outputs(run([array.copy() for array in arrays]), ports)
