"""The ways to run a TFLite file. The runners live in the worker."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from pytest_onnx2tf._candidate.runtimes.base import Runner, Runtime
from pytest_onnx2tf._candidate.runtimes.compiled import Compiled
from pytest_onnx2tf._candidate.runtimes.failures import explain_failure, why_unavailable
from pytest_onnx2tf._candidate.runtimes.interpreter import Interpreted, InterpretedByTensorFlow

__all__ = ["RUNTIMES", "Interpreted", "Runner", "explain_failure", "why_unavailable"]

RUNTIMES: Mapping[str, Runtime] = {
    "xnnpack": Runtime("LiteRT with XNNPACK", Interpreted),
    "builtin": Runtime("LiteRT without XNNPACK", functools.partial(Interpreted, xnnpack=False)),
    "fp16": Runtime("LiteRT with XNNPACK in float16", functools.partial(Compiled, gpu=False, float16=True), True),
    "gpu": Runtime("LiteRT's GPU accelerator", functools.partial(Compiled, gpu=True, float16=False)),
    "gpu_fp16": Runtime(
        "LiteRT's GPU accelerator in float16", functools.partial(Compiled, gpu=True, float16=True), True
    ),
    "tensorflow": Runtime("tf.lite.Interpreter", InterpretedByTensorFlow),
}
