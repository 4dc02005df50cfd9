"""LiteRT.js's WebAssembly build, in Node."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from pytest_onnx2tf._candidate.runtimes.base import RUNTIME, Runner, RuntimeFailed, RuntimeUnavailable
from pytest_onnx2tf._candidate.runtimes.command import CommandRunner
from pytest_onnx2tf._candidate.runtimes.limits import require_fixed_sizes
from pytest_onnx2tf._options.runtime_spec import PLACEHOLDERS
from pytest_onnx2tf._record.record import Port
from pytest_onnx2tf._worker.programs import CommandLine

_SCRIPT = Path(__file__).with_suffix(".mjs")
_DTYPES = ("float32", "int32", "uint8")


def load_litert_js(data: bytes) -> Runner:
    node = shutil.which("node")
    if node is None:
        raise RuntimeUnavailable("it needs Node.js 20 or later on PATH, and then: npm install @litertjs/core")
    facts = tflite_file.facts(data)
    for port in (*facts.inputs, *facts.outputs):
        if port.dtype not in _DTYPES:
            raise RuntimeFailed(
                f"LiteRT.js's inputs and outputs are {', '.join(_DTYPES)}, and {port.name!r} is {port.dtype}. "
                + _advice(port)
            )
    require_fixed_sizes(facts.inputs, "LiteRT.js", open_batch=False)
    words = ("node", str(_SCRIPT), *PLACEHOLDERS, json.dumps(tflite_file.signature_names(data)))
    return CommandRunner(CommandLine(words, node, os.getcwd(), RUNTIME), data)


def _advice(port: Port) -> str:
    if port.scale is not None:
        return 'Set convert_options={"io_dtype": "float32"}, which leaves the kernels quantized.'
    if port.dtype == "int64":
        return 'Set convert_options={"io_dtype": "int32"}.'
    return "Cast it in the model."
