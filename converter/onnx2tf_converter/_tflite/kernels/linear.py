"""Matrix products."""

from __future__ import annotations

import onnx_ir as ir

from onnx2tf_converter._graph import attr, operand, required
from onnx2tf_converter._tflite.integer_rules import IntegerRule, Scaling
from onnx2tf_converter._tflite.kernels.common import FLOAT, activation
from onnx2tf_converter._tflite.writer import Kernel, SubgraphWriter, options


def _dense(out: SubgraphWriter, node: ir.Node) -> None:
    hybrid = required(node, 0).dtype == ir.DataType.FLOAT and required(node, 1).dtype == ir.DataType.INT8
    chosen = options(
        "FullyConnected", keepNumDims=True, fusedActivationFunction=activation(node), asymmetricQuantizeInputs=hybrid
    )
    out.op("FULLY_CONNECTED", [*node.inputs[:2], operand(node, 2)], node.outputs, chosen)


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
