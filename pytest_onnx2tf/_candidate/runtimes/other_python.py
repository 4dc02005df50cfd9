"""LiteRT or tflite-runtime in the Python of another environment, which may be a script that emulates another CPU."""

from __future__ import annotations

import functools
import os

from pytest_onnx2tf._candidate.runtimes import portable
from pytest_onnx2tf._candidate.runtimes.base import RUNTIME, Runner, Runtime
from pytest_onnx2tf._candidate.runtimes.command import CommandRunner
from pytest_onnx2tf._candidate.runtimes.compiled import FixedShapes
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.runtime_spec import PLACEHOLDERS
from pytest_onnx2tf._worker.programs import CommandLine, find_python, foreign_python_environment


def python_runtime(place: str, *, float16: bool = False) -> Runtime:
    python = find_python(place) if place else None
    if python is None:
        raise UsageError(
            f"There is no Python interpreter at {place!r}. After the colon, give an interpreter, or a virtual "
            "environment in which ai-edge-litert or tflite-runtime is installed."
        )
    words = (place, portable.__file__, *PLACEHOLDERS, "float16" if float16 else "float32")
    load = functools.partial(_load, CommandLine(words, python, os.getcwd(), RUNTIME))
    if float16:
        return Runtime(f"the Python at {place}, in float16", functools.partial(FixedShapes, load), float16=True)
    return Runtime(f"the Python at {place}", load)


def _load(line: CommandLine, data: bytes) -> Runner:
    return CommandRunner(line, data, foreign_python_environment())
