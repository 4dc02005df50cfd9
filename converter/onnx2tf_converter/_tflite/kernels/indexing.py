"""Kernels that search, sort, scatter or draw random numbers."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from onnx2tf_converter._core import F32, I32
from onnx2tf_converter._graph import attr, const_of, required, shape_of
from onnx2tf_converter._tflite.integer_rules import KEEPS_SCALE_UNCLAMPED
from onnx2tf_converter._tflite.kernels.common import ANY_RANK, ARITHMETIC, FLOAT, LOGICAL, Write, direct
from onnx2tf_converter._tflite.writer import Kernel, KernelInput, SubgraphWriter, options


def _segment_sum(out: SubgraphWriter, node: ir.Node) -> None:
    """SCATTER_ND takes int64 and keeps a fixed size fixed, but its older kernels abort when they get no rows."""
    rows, groups, shape = node.inputs
    fixed = all(isinstance(size, int) for size in shape_of(rows))
    if node.outputs[0].dtype != ir.DataType.INT64 and (not fixed or "SCATTER_ND" in out.model.target.avoid):
        _segment("UNSORTED_SEGMENT_SUM")(out, node)
        return
    column: KernelInput
    if (known := const_of(groups)) is not None:
        column = known[:, None]
    else:
        column = out.temp([*shape_of(groups), 1], ir.DataType.INT32)
        out.op("EXPAND_DIMS", [groups, np.array(1, np.int32)], [column])
    out.op("SCATTER_ND", [column, rows, shape], node.outputs)


def _segment(name: str) -> Write:
    def write(out: SubgraphWriter, node: ir.Node) -> None:
        rows, groups, shape = node.inputs
        count: KernelInput
        if (known := const_of(shape)) is not None:
            count = known[:1]
        elif shape_of(shape) == (1,):
            count = shape
        else:
            count = out.op("GATHER", [shape, np.zeros(1, np.int32)], [out.temp([1], ir.DataType.INT32)])
        out.op(name, [rows, groups, count], node.outputs)

    return write


def _suppress(out: SubgraphWriter, node: ir.Node) -> None:
    """The builtin pads its result to the limit, and gives the true length apart."""
    padded = out.temp([None], ir.DataType.INT32)
    length, end = out.temp([], ir.DataType.INT32), out.temp([1], ir.DataType.INT32)
    out.op("NON_MAX_SUPPRESSION_V4", [*node.inputs, np.array(0, np.float32)], [padded, length])
    out.reshape(length, np.ones(1, np.int32), end)
    bounds: list[KernelInput] = [np.zeros(1, np.int32), end, np.ones(1, np.int32)]
    out.op("STRIDED_SLICE", [padded, *bounds], node.outputs, options("StridedSlice"))


def _random(name: str) -> Write:
    def write(out: SubgraphWriter, node: ir.Node) -> None:
        # The kernel seeds itself when both seeds are 0.
        seeds = {"seed": attr(node, "seed"), "seed2": 1} if "seed" in node.attributes else {}
        out.op(name, [required(node)], node.outputs, options("Random", **seeds))

    return write


KERNELS = {
    "Argwhere": Kernel(direct("WHERE"), LOGICAL, ANY_RANK),
    "RandomNormal": Kernel(_random("RANDOM_STANDARD_NORMAL"), FLOAT, ANY_RANK),
    "RandomUniform": Kernel(_random("RANDOM_UNIFORM"), FLOAT, ANY_RANK),
    "SegmentMax": Kernel(_segment("UNSORTED_SEGMENT_MAX"), frozenset({F32, I32}), ANY_RANK),
    "SegmentMin": Kernel(_segment("UNSORTED_SEGMENT_MIN"), frozenset({F32, I32}), ANY_RANK),
    "SegmentProd": Kernel(_segment("UNSORTED_SEGMENT_PROD"), frozenset({F32, I32}), ANY_RANK),
    "SegmentSum": Kernel(_segment_sum, ARITHMETIC, ANY_RANK),
    "SuppressOverlaps": Kernel(_suppress, FLOAT, 2),
    "TopK": Kernel(direct("TOPK_V2"), ARITHMETIC, ANY_RANK, KEEPS_SCALE_UNCLAMPED),
}
