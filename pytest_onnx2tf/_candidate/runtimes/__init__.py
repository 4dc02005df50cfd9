"""The ways to run a TFLite file. A runtime is found in the user's process, and its runners live in the worker."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from pytest_onnx2tf._candidate.runtimes.base import RUNTIME, Runner, Runtime
from pytest_onnx2tf._candidate.runtimes.command import command_runtime
from pytest_onnx2tf._candidate.runtimes.compiled import load_compiled
from pytest_onnx2tf._candidate.runtimes.failures import explain_failure, why_unavailable
from pytest_onnx2tf._candidate.runtimes.function import function_runtime
from pytest_onnx2tf._candidate.runtimes.interpreter import Interpreted, InterpretedByTensorFlow
from pytest_onnx2tf._candidate.runtimes.litert_js import load_litert_js
from pytest_onnx2tf._candidate.runtimes.micro import Micro
from pytest_onnx2tf._candidate.runtimes.other_python import python_runtime
from pytest_onnx2tf._options.runtime_spec import ENTRY_POINT_GROUP, RuntimeSpec, is_command
from pytest_onnx2tf._worker.functions import ImportedFunction, PickledFunction, entry_points

__all__ = ["RUNTIMES", "Interpreted", "Runner", "Runtime", "explain_failure", "resolve", "why_unavailable"]

RUNTIMES: Mapping[str, Runtime] = {
    "xnnpack": Runtime("LiteRT with XNNPACK", Interpreted),
    "builtin": Runtime("LiteRT without XNNPACK", partial(Interpreted, xnnpack=False)),
    "fp16": Runtime("LiteRT with XNNPACK in float16", partial(load_compiled, gpu=False, float16=True), float16=True),
    "gpu": Runtime("LiteRT's GPU accelerator", partial(load_compiled, gpu=True, float16=False)),
    "gpu_fp16": Runtime(
        "LiteRT's GPU accelerator in float16", partial(load_compiled, gpu=True, float16=True), float16=True
    ),
    "tensorflow": Runtime("tf.lite.Interpreter", InterpretedByTensorFlow),
    "micro": Runtime("TFLite Micro", Micro),
    "litert_js": Runtime("LiteRT.js", load_litert_js),
}


def resolve(spec: RuntimeSpec) -> Runtime:
    """Return the runtime that a valid ``runtime`` option names, or raise ``UsageError`` if it cannot be found."""
    if callable(spec):
        return function_runtime(PickledFunction.wrap(spec, RUNTIME))
    if spec in RUNTIMES:
        return RUNTIMES[spec]
    if is_command(spec):
        return command_runtime(spec)
    name, colon, argument = spec.partition(":")
    if name in ("python", "python_fp16"):
        return python_runtime(argument.strip(), float16=name == "python_fp16")
    target = spec if colon else entry_points(ENTRY_POINT_GROUP)[spec]
    return function_runtime(ImportedFunction.locate(target, RUNTIME, name=spec))
