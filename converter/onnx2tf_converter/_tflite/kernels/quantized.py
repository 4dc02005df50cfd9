"""Between floats and quantized integers."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter import _graph
from onnx2tf_converter._core import I8, I16
from onnx2tf_converter._graph import attr, const_of, required
from onnx2tf_converter._tflite.kernels.common import ANY_RANK, FLOAT, direct
from onnx2tf_converter._tflite.quantization import Quantization, packed_int4, with_quantization
from onnx2tf_converter._tflite.writer import Kernel, SubgraphWriter


def _dequantize(out: SubgraphWriter, node: ir.Node) -> None:
    levels, scale, zero_point = map(const_of, node.inputs)
    assert levels is not None
    parameters = schema.QuantizationParametersT()
    parameters.scale, parameters.zeroPoint = np.array(scale, np.float32).ravel(), np.array(zero_point, np.int64).ravel()
    parameters.quantizedDimension = attr(node, "axis") if parameters.scale.size > 1 else 0
    # The parameters belong to the tensor, so it is a new one even where the bytes are shared.
    stored = out.temp(levels.shape, ir.DataType.INT8)
    table = out.table.tensors[out.tensor(stored)]
    table.quantization = parameters
    if attr(node, "bits") == 4:
        table.type, table.buffer = schema.TensorType.INT4, out.model.buffer(packed_int4(levels))
    else:
        table.buffer = out.model.buffer(levels)
    (result,) = node.outputs
    if result.is_graph_output():
        # XNNPACK unpacks the weights into memory of its own, and would leave an output unwritten.
        out.copy(out.op("DEQUANTIZE", [stored], [out.temp(result)]), result)
    else:
        out.op("DEQUANTIZE", [stored], [result])


def own_quantization(node: ir.Node) -> Quantization:
    """The model's own scale and zero point, at a FakeQuantize."""
    return Quantization(I8 if attr(node, "bits") == 8 else I16, attr(node, "scale"), attr(node, "zero_point"))


def _fake_quantize(out: SubgraphWriter, node: ir.Node) -> None:
    x, quantization = required(node), own_quantization(node)
    levels = with_quantization(out.temp(x, _graph.ir_dtype(quantization.dtype)), quantization)
    out.op("DEQUANTIZE", [out.op("QUANTIZE", [x], [levels])], node.outputs)


# These operators exist only on the way to a quantized file.
QUANTIZING_KERNELS = {
    "Dequantize": Kernel(direct("DEQUANTIZE"), FLOAT, ANY_RANK),
    "FakeQuantize": Kernel(_fake_quantize, FLOAT, ANY_RANK),
    "Quantize": Kernel(direct("QUANTIZE"), FLOAT, ANY_RANK),
}
KERNELS = {
    **QUANTIZING_KERNELS,
    "DequantizeLinear": Kernel(_dequantize, frozenset({I8}), ANY_RANK),
}
