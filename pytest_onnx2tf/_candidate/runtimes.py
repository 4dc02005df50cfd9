"""The ways to run a TFLite file. The runners live in the worker."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from pytest_onnx2tf._record.record import FileFacts
from pytest_onnx2tf._source.model import Array
from pytest_onnx2tf._worker.client import TaskFailed

Runner = Callable[[Sequence[Array]], list[Array]]
"""Takes the inputs and gives the outputs, both in the file's order."""

_XNNPACK_FORCE_FP16 = 4
_NO_GPU = ("No adapters found", "Failed to initialize WebGPU", "GPU accelerator could not be loaded")
_CHATTER = re.compile(r"INFO|VERBOSE|WARNING|Warning|[IW]\d{4} |\s|└")
_LOG_LINES = 6


class RuntimeUnavailable(Exception):
    """This machine or this LiteRT lacks the runtime. That says nothing about the file."""


class Interpreted:
    """A file in LiteRT's ``Interpreter``."""

    def __init__(self, data: bytes, *, xnnpack: bool = True, keep_intermediates: bool = False) -> None:
        Interpreter, OpResolverType = self._classes()
        resolver = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._create = functools.partial(
            Interpreter,
            model_content=data,
            num_threads=1,
            experimental_op_resolver_type=resolver,
            experimental_preserve_all_tensors=keep_intermediates,
        )
        self._inputs, self._outputs = tflite_file.io_indices(tflite_file.root(data))
        self._shapes: list[tuple[int, ...]] | None = None
        self.interpreter: Any = None

    @staticmethod
    def _classes() -> tuple[Any, Any]:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        return Interpreter, OpResolverType

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        shapes = [array.shape for array in arrays]
        if shapes != self._shapes:
            self.interpreter = self._create()
            for detail, shape in zip(self.interpreter.get_input_details(), shapes):
                if tuple(detail["shape"]) != shape:
                    self.interpreter.resize_tensor_input(detail["index"], shape)
            self.interpreter.allocate_tensors()
            self._shapes = shapes
        for index, array in zip(self._inputs, arrays):
            if array.size:
                self.interpreter.set_tensor(index, array)
        self.interpreter.invoke()
        return [self.tensor(index) for index in self._outputs]

    def tensor(self, index: int) -> Array:
        """A copy of one tensor after a run."""
        try:
            return np.asarray(self.interpreter.get_tensor(index))
        except ValueError:
            # An empty tensor may have no memory, which LiteRT takes for an error.
            detail = next((d for d in self.interpreter.get_output_details() if d["index"] == index), None)
            if detail is None or all(detail["shape"]):
                raise
            return np.empty(detail["shape"], detail["dtype"])


class InterpretedByTensorFlow(Interpreted):
    """A file in ``tf.lite.Interpreter``, which is the runtime of the installed TensorFlow."""

    @staticmethod
    def _classes() -> tuple[Any, Any]:
        try:
            from onnx2tf_converter._for_plugin import tf
        except ImportError:
            raise RuntimeUnavailable("it needs TensorFlow: pip install 'pytest-onnx2tf[tensorflow]'") from None
        return tf.lite.Interpreter, tf.lite.experimental.OpResolverType


class Compiled:
    """A file in LiteRT's ``CompiledModel``, the only way to its GPU accelerator and to float16 arithmetic."""

    def __init__(self, data: bytes, *, gpu: bool, float16: bool) -> None:
        try:
            from ai_edge_litert.compiled_model import CompiledModel
            from ai_edge_litert.hardware_accelerator import HardwareAccelerator
            from ai_edge_litert.options import CpuOptions, GpuOptions, Options
        except ImportError:
            raise RuntimeUnavailable("it needs ai-edge-litert 2.3.0 or later") from None
        if gpu:  # The GPU alone: with the CPU beside it, refused operators would silently run there.
            options = Options(HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=not float16))
        else:
            options = Options(cpu_options=CpuOptions(num_threads=1, xnnpack_flags=_XNNPACK_FORCE_FP16))
        self._data = data
        self._facts = tflite_file.facts(data)
        self._compile = functools.partial(CompiledModel.from_buffer, options=options)
        self._shapes: list[tuple[int, ...]] | None = None

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        shapes = [array.shape for array in arrays]
        if shapes != self._shapes:
            static = all(port.shape == shape for port, shape in zip(self._facts.inputs, shapes))
            # The model borrows the bytes, so they must outlive it.
            self._fixed = _for_compiling(self._data, None if static else arrays)
            self._model = self._compile(self._fixed)
            self._buffers = self._model.create_input_buffers(0), self._model.create_output_buffers(0)
            self._shapes = shapes
        inputs, outputs = self._buffers
        for buffer, array in zip(inputs, arrays):
            buffer.write(array)
        self._model.run_by_index(0, inputs, outputs)
        return [_read(buffer) for buffer in outputs]


def _read(buffer: Any) -> Array:
    details = buffer.get_tensor_details()
    return np.array(buffer.read(math.prod(details["shape"]), np.dtype(details["dtype"]).type)).reshape(details["shape"])


def _for_compiling(data: bytes, arrays: Sequence[Array] | None) -> bytes:
    """The file with its inputs and outputs in the graph's order, and its shapes fixed to those that ``arrays`` give.

    ``CompiledModel`` follows the signature's order where there is one, and sizes its buffers before it runs.
    """
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(data, 0)
    model.signatureDefs = None
    for buffer in (buffer for buffer in model.buffers if buffer.offset > 1):  # Stored after the FlatBuffer.
        buffer.data, buffer.offset, buffer.size = np.frombuffer(data, np.uint8, buffer.size, buffer.offset), 0, 0
    if arrays is not None:
        trial = Interpreted(data, xnnpack=False)
        trial(arrays)
        tensors = model.subgraphs[0].tensors
        for detail in trial.interpreter.get_tensor_details():
            if detail["index"] < len(tensors):
                tensors[detail["index"]].shape, tensors[detail["index"]].shapeSignature = detail["shape"], None
    builder = flatbuffers.Builder(len(data))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


@dataclass(frozen=True)
class Runtime:
    """One row of ``RUNTIMES``."""

    label: str
    load: Callable[[bytes], Runner]
    float16: bool = False
    """It computes float32 tensors in half precision."""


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


def why_unavailable(runtime: str, failure: TaskFailed) -> str | None:
    """The reason, if the failure is the machine's and not the file's."""
    if isinstance(failure.error, RuntimeUnavailable):
        return str(failure)
    if runtime.startswith("gpu") and any(sign in failure.log for sign in _NO_GPU):
        return "no GPU driver was found. Install a Vulkan driver; without a GPU, Mesa's lavapipe will do"
    return None


def explain_failure(failure: TaskFailed, facts: FileFacts) -> str:
    """Say what went wrong. LiteRT gives its reasons only in its log."""
    foreign = (*facts.custom_ops, *facts.flex_ops)
    if any(name in str(failure) for name in facts.custom_ops) or (facts.flex_ops and "Flex" in str(failure)):
        return f"LiteRT has no kernel for the file's custom or Flex operators: {', '.join(foreign)}."
    refused = re.search(
        r"not supported by GPU delegate:\n(.*?)\n(?:\d+|No) operations will run", failure.log, re.DOTALL
    )
    if refused:
        return "\n  ".join(["the GPU accelerator refuses these operators:", *refused[1].splitlines()])
    lines = (line for line in failure.log.splitlines() if line.strip() and not _CHATTER.match(line))
    news = [line for line in dict.fromkeys(lines) if line.removeprefix("ERROR: ") not in str(failure)]
    return "\n".join([str(failure), *news[-_LOG_LINES:]])
