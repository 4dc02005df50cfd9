"""LiteRT's compiled models: the GPU, and float16 on the CPU."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Sequence

import numpy as np

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from pytest_onnx2tf._candidate.runtimes.base import Runner, RuntimeUnavailable
from pytest_onnx2tf._candidate.runtimes.interpreter import Interpreted
from pytest_onnx2tf._candidate.runtimes.portable import CompiledRunner
from pytest_onnx2tf._source.model import Array


def load_compiled(data: bytes, *, gpu: bool, float16: bool) -> Runner:
    if importlib.util.find_spec("ai_edge_litert.options") is None:
        raise RuntimeUnavailable("it needs ai-edge-litert 2.3.0 or later")
    return FixedShapes(functools.partial(CompiledRunner, gpu=gpu, float16=float16), data)


class FixedShapes:
    """Loads a copy of the file for each set of shapes, since a ``CompiledModel`` sizes its buffers before it runs."""

    def __init__(self, load: Callable[[bytes], Runner], data: bytes) -> None:
        self._load, self._data = load, data
        facts = tflite_file.facts(data)
        is_open = any(-1 in port.shape for port in (*facts.inputs, *facts.outputs))
        # Only a run tells the size of an open output, which may depend on the values.
        self._measure = Interpreted(data) if is_open else None
        self._shapes: list[tuple[int, ...]] | None = None

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        outputs = self._measure(arrays) if self._measure else []
        shapes = [array.shape for array in (*arrays, *outputs)]
        if shapes != self._shapes:
            self._runner = self._load(_for_compiling(self._data, arrays if self._measure else None))
            self._shapes = shapes
        return self._runner(arrays)


def _for_compiling(data: bytes, arrays: Sequence[Array] | None) -> bytes:
    """The file with its inputs and outputs in the graph's order, and its shapes fixed to those that ``arrays`` give.

    ``CompiledModel`` follows the signature's order where there is one.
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
