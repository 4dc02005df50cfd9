"""Kernels that combine elements along axes."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx2tf_converter._core import F32, I32
from onnx2tf_converter._graph import attr, required, shape_of
from onnx2tf_converter._tflite.kernels.common import ANY_RANK, ARITHMETIC, FLOAT, Write
from onnx2tf_converter._tflite.writer import Kernel, SubgraphWriter, options, tensor_type


def _reduce(name: str) -> Write:
    def write(out: SubgraphWriter, node: ir.Node) -> None:
        axes = np.array(sorted(attr(node, "axes")), np.int32)
        out.op(name, [node.inputs[0], axes], node.outputs, options("Reducer", keepDims=bool(attr(node, "keepdims"))))

    return write


def _arg_extreme(name: str, kind: str) -> Write:
    def write(out: SubgraphWriter, node: ir.Node) -> None:
        chosen = options(kind, outputType=tensor_type(node.outputs[0].dtype))
        out.op(name, [node.inputs[0], np.array(attr(node, "axis"), np.int32)], node.outputs, chosen)

    return write


def _cumsum(out: SubgraphWriter, node: ir.Node) -> None:
    chosen = options("Cumsum", exclusive=bool(attr(node, "exclusive")), reverse=bool(attr(node, "reverse")))
    out.op("CUMSUM", node.inputs, node.outputs, chosen)


def _softmax(out: SubgraphWriter, node: ir.Node) -> None:
    x, axis = required(node), attr(node, "axis")
    shape = shape_of(x)
    if axis == len(shape) - 1 and "SOFTMAX" not in out.model.target.avoid:
        out.op("SOFTMAX", [x], node.outputs, options("Softmax", beta=1.0))
        return

    def reduced(name: str, value: ir.Value) -> ir.Value:
        result = out.temp([*shape[:axis], 1, *shape[axis + 1 :]])
        return out.op(name, [value, np.array([axis], np.int32)], [result], options("Reducer", keepDims=True))

    shifted = out.op("SUB", [x, reduced("REDUCE_MAX", x)], [out.temp(x)], options("Sub"))
    powers = out.op("EXP", [shifted], [out.temp(x)])
    out.op("DIV", [powers, reduced("SUM", powers)], node.outputs, options("Div"))


KERNELS = {
    "ArgMax": Kernel(_arg_extreme("ARG_MAX", "ArgMax"), frozenset({F32, I32}), ANY_RANK),
    "ArgMin": Kernel(_arg_extreme("ARG_MIN", "ArgMin"), frozenset({F32, I32}), ANY_RANK),
    "CumSum": Kernel(_cumsum, ARITHMETIC, ANY_RANK),
    "ReduceMax": Kernel(_reduce("REDUCE_MAX"), ARITHMETIC, 6),
    "ReduceMean": Kernel(_reduce("MEAN"), FLOAT, 6),
    "ReduceMin": Kernel(_reduce("REDUCE_MIN"), ARITHMETIC, 6),
    "ReduceProd": Kernel(_reduce("REDUCE_PROD"), ARITHMETIC, ANY_RANK),
    "ReduceSum": Kernel(_reduce("SUM"), ARITHMETIC, 6),
    # Off the last axis it ends in a division that broadcasts.
    "Softmax": Kernel(_softmax, FLOAT, 5),
}
