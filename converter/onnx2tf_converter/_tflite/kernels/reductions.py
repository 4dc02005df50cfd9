"""Kernels that combine elements along axes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnx2tf_converter._core import F32, I8, I16, I32, DType, current
from onnx2tf_converter._graph import attr, required, shape_of
from onnx2tf_converter._tflite.integer_rules import KEEPS_SCALE, IntegerRule, Scaling, overflowing_sum
from onnx2tf_converter._tflite.kernels.common import ANY_RANK, ARITHMETIC, FLOAT, Write
from onnx2tf_converter._tflite.quantization import Quantization
from onnx2tf_converter._tflite.writer import Kernel, SubgraphWriter, options, tensor_type

# Its table of exponentials ends at e**-10, and the terms below that add up.
_MAX_INT16_CLASSES = 512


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


def _sum_obstacle(node: ir.Node, dtype: DType) -> str | None:
    shape = shape_of(node.inputs[0])
    return overflowing_sum([shape[axis] for axis in attr(node, "axes")], dtype)


def _softmax_obstacle(node: ir.Node, dtype: DType) -> str | None:
    shape = shape_of(node.inputs[0])
    if "SOFTMAX" in current().target.avoid:
        return "SOFTMAX is to be avoided, and its replacement has no integer form"
    if attr(node, "axis") != len(shape) - 1:
        return "the integer kernel takes only the last axis"
    if dtype == I16 and not (isinstance(shape[-1], int) and shape[-1] <= _MAX_INT16_CLASSES):
        return f"the int16 kernel is inexact past {_MAX_INT16_CLASSES} classes"
    return None


_SUMS = IntegerRule(Scaling.RESCALED, obstacle=_sum_obstacle)
_SEARCHES = IntegerRule(Scaling.NONE, int16=False)
_PROBABILITIES = {I8: Quantization(I8, 1 / 256, -128), I16: Quantization(I16, 2**-15)}

KERNELS = {
    "ArgMax": Kernel(_arg_extreme("ARG_MAX", "ArgMax"), frozenset({F32, I32}), ANY_RANK, _SEARCHES),
    "ArgMin": Kernel(_arg_extreme("ARG_MIN", "ArgMin"), frozenset({F32, I32}), ANY_RANK, _SEARCHES),
    "CumSum": Kernel(_cumsum, ARITHMETIC, ANY_RANK),
    "ReduceMax": Kernel(_reduce("REDUCE_MAX"), ARITHMETIC, 6, KEEPS_SCALE),
    "ReduceMean": Kernel(_reduce("MEAN"), FLOAT, 6, _SUMS),
    "ReduceMin": Kernel(_reduce("REDUCE_MIN"), ARITHMETIC, 6, KEEPS_SCALE),
    "ReduceProd": Kernel(_reduce("REDUCE_PROD"), ARITHMETIC, ANY_RANK),
    "ReduceSum": Kernel(_reduce("SUM"), ARITHMETIC, 6, replace(_SUMS, int16=False)),
    # Off the last axis it ends in a division that broadcasts.
    "Softmax": Kernel(_softmax, FLOAT, 5, IntegerRule(Scaling.FIXED, fixed=_PROBABILITIES, obstacle=_softmax_obstacle)),
}
