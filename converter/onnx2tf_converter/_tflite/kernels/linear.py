"""Matrix products."""

from __future__ import annotations

import onnx_ir as ir

from onnx2tf_converter._graph import attr, operand
from onnx2tf_converter._tflite.kernels.common import FLOAT, activation
from onnx2tf_converter._tflite.writer import Kernel, SubgraphWriter, options


def _dense(out: SubgraphWriter, node: ir.Node) -> None:
    chosen = options("FullyConnected", keepNumDims=True, fusedActivationFunction=activation(node))
    out.op("FULLY_CONNECTED", [*node.inputs[:2], operand(node, 2)], node.outputs, chosen)


def _batch_matmul(out: SubgraphWriter, node: ir.Node) -> None:
    chosen = options("BatchMatMul", adjX=bool(attr(node, "transA")), adjY=bool(attr(node, "transB")))
    out.op("BATCH_MATMUL", node.inputs, node.outputs, chosen)


KERNELS = {
    "BatchMatMul": Kernel(_batch_matmul, FLOAT, 5),
    "Dense": Kernel(_dense, FLOAT, 6),
}
