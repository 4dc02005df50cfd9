"""LiteRT's compiled models: the GPU, and float16 on the CPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from pytest_onnx2tf._candidate.runtimes.base import RuntimeUnavailable
from pytest_onnx2tf._candidate.runtimes.interpreter import Interpreted
from pytest_onnx2tf._source.model import Array

_XNNPACK_FORCE_FP16 = 4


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
