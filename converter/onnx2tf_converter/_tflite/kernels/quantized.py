"""Weights that stay 8-bit in the file."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter._core import I8
from onnx2tf_converter._graph import attr, const_of
from onnx2tf_converter._tflite.kernels.common import ANY_RANK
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
    table.buffer, table.quantization = out.model.buffer(levels), parameters
    (result,) = node.outputs
    if result.is_graph_output():
        # XNNPACK unpacks the weights into memory of its own, and would leave an output unwritten.
        out.copy(out.op("DEQUANTIZE", [stored], [out.temp(result)]), result)
    else:
        out.op("DEQUANTIZE", [stored], [result])


KERNELS = {
    "DequantizeLinear": Kernel(_dequantize, frozenset({I8}), ANY_RANK),
}
