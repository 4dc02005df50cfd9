"""Matrix products."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnx2tf_converter._graph import Size, attr, operand, required, reshape_target, shape_of
from onnx2tf_converter._tflite.integer_rules import IntegerRule, Scaling
from onnx2tf_converter._tflite.kernels.common import FLOAT, activation
from onnx2tf_converter._tflite.writer import Kernel, KernelInput, SubgraphWriter, options


def _dense(out: SubgraphWriter, node: ir.Node) -> None:
    x, weights, (result,) = required(node, 0), required(node, 1), node.outputs
    hybrid = x.dtype == ir.DataType.FLOAT and weights.dtype == ir.DataType.INT8
    # Up to 2.17 at least, the int16 kernel takes the result's first two sizes for its rows and columns.
    as_matrix = x.dtype == ir.DataType.INT16 and len(shape_of(result)) != 2
    chosen = options(
        "FullyConnected",
        keepNumDims=not as_matrix,
        fusedActivationFunction=activation(node),
        asymmetricQuantizeInputs=hybrid,
    )
    product = out.resized(result, _matrix_shape(result)) if as_matrix else result
    out.op("FULLY_CONNECTED", [x, weights, operand(node, 2)], [product], chosen)
    if as_matrix:
        out.reshape(product, _result_sizes(out, x, result), result)


def _matrix_shape(result: ir.Value) -> list[Size]:
    *leading, columns = shape_of(result)
    fixed = [size for size in leading if isinstance(size, int)]
    return [math.prod(fixed) if fixed == leading else None, columns]


def _result_sizes(out: SubgraphWriter, x: ir.Value, result: ir.Value) -> KernelInput:
    """Those of a dense layer's input, but for the last."""
    shape = shape_of(result)
    if (target := reshape_target(shape)) is not None:
        return target
    begin, count = np.array([0], np.int32), np.array([len(shape) - 1], np.int32)
    leading = out.op("SLICE", [out.shape(x), begin, count], [out.temp([len(shape) - 1], ir.DataType.INT32)])
    sizes = out.temp([len(shape)], ir.DataType.INT32)
    return out.op("CONCATENATION", [leading, np.array(shape[-1:], np.int32)], [sizes], options("Concatenation", axis=0))


def _batch_matmul(out: SubgraphWriter, node: ir.Node) -> None:
    chosen = options("BatchMatMul", adjX=bool(attr(node, "transA")), adjY=bool(attr(node, "transB")))
    a, b = required(node, 0), required(node, 1)
    if a is b and (a.producer() is not None or out.on_gpu(a)):
        # XNNPACK folds a transpose into the right operand's flag by changing it, and so the left operand too. The
        # GPU accelerator aborts.
        b = out.duplicate(b)
    out.op("BATCH_MATMUL", [a, b], node.outputs, chosen)


KERNELS = {
    # On LiteRT 2.1.2, XNNPACK ignores the zero point of the right operand.
    "BatchMatMul": Kernel(_batch_matmul, FLOAT, 5, IntegerRule(Scaling.PRODUCT, (0, 1), symmetric=1)),
    "Dense": Kernel(_dense, FLOAT, 6, IntegerRule(Scaling.PRODUCT, filter_axis=lambda node: 0)),
}
