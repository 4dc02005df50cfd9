"""Give an int8 file float32 inputs and outputs, as onnx2tf's ``_integer_quant`` file has."""

from __future__ import annotations

import copy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def with_float_interface(tflite: bytes) -> bytes:
    """Return the file with QUANTIZE after each quantized input, and DEQUANTIZE before each quantized output."""
    model = schema.ModelT.InitFromPackedBuf(tflite, 0)
    for buffer in model.buffers:
        if buffer.size:  # Data that lies after the FlatBuffer would be left behind.
            buffer.data = np.frombuffer(tflite, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    graph = model.subgraphs[0]
    inputs, outputs = _float_twins(graph, graph.inputs), _float_twins(graph, graph.outputs)
    graph.operators = [
        *(_operator(model, schema.BuiltinOperator.QUANTIZE, twin, index) for index, twin in inputs.items()),
        *(graph.operators or ()),
        *(_operator(model, schema.BuiltinOperator.DEQUANTIZE, index, twin) for index, twin in outputs.items()),
    ]
    graph.inputs = [inputs.get(index, index) for index in graph.inputs]
    graph.outputs = [outputs.get(index, index) for index in graph.outputs]
    (signature,) = model.signatureDefs
    for entries, twins in ((signature.inputs, inputs), (signature.outputs, outputs)):
        for entry in entries or ():
            entry.tensorIndex = twins.get(entry.tensorIndex, entry.tensorIndex)
    builder = flatbuffers.Builder(len(tflite))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _float_twins(graph: Any, indices: Any) -> dict[int, int]:
    """Add a float32 tensor for each quantized one among ``indices``, and let it take over the name."""
    twins = {}
    for index in dict.fromkeys(map(int, indices)):
        tensor = graph.tensors[index]
        scale = tensor.quantization and tensor.quantization.scale
        if tensor.type == schema.TensorType.INT8 and scale is not None and len(scale):
            twin = copy.copy(tensor)
            twin.type, twin.quantization, twin.buffer = schema.TensorType.FLOAT32, None, 0
            tensor.name += b"/int8"
            twins[index] = len(graph.tensors)
            graph.tensors.append(twin)
    return twins


def _operator(model: Any, builtin: int, source: int, result: int) -> Any:
    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = code.deprecatedBuiltinCode = builtin
    operator.opcodeIndex, operator.inputs, operator.outputs = len(model.operatorCodes), [source], [result]
    model.operatorCodes.append(code)
    return operator
