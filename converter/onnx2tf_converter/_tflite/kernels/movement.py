"""Kernels that move elements without computing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter import _graph
from onnx2tf_converter._core import I16, I32, U16, U32
from onnx2tf_converter._core.selection import END
from onnx2tf_converter._graph import Array, Size, attr, const_of, required, shape_of
from onnx2tf_converter._tflite.integer_rules import KEEPS_SCALE, IntegerRule, Scaling
from onnx2tf_converter._tflite.kernels.common import ANY_RANK, NUMERIC, STORABLE, direct
from onnx2tf_converter._tflite.quantization import Quantization, quantization_of
from onnx2tf_converter._tflite.writer import Kernel, KernelInput, SubgraphWriter, options

# The highest rank that TFLite Micro's STRIDED_SLICE takes.
_MICRO_STRIDED_RANK = 4


def _reshape(out: SubgraphWriter, node: ir.Node) -> None:
    out.reshape(node.inputs[0], node.inputs[1], node.outputs[0])


def _squeeze(out: SubgraphWriter, node: ir.Node) -> None:
    out.op("SQUEEZE", node.inputs, node.outputs, options("Squeeze", squeezeDims=list(attr(node, "axes"))))


def _unsqueeze(out: SubgraphWriter, node: ir.Node) -> None:
    value, (result,) = required(node), node.outputs
    axes = sorted(attr(node, "axes"))
    for axis in axes:
        shape = shape_of(value)
        wider = result if axis == axes[-1] else out.resized(value, [*shape[:axis], 1, *shape[axis:]])
        value = out.op("EXPAND_DIMS", [value, np.array(axis, np.int32)], [wider])


def _transpose(out: SubgraphWriter, node: ir.Node) -> None:
    out.op("TRANSPOSE", [node.inputs[0], np.array(attr(node, "perm"), np.int32)], node.outputs)


def _concat(out: SubgraphWriter, node: ir.Node) -> None:
    out.op("CONCATENATION", node.inputs, node.outputs, options("Concatenation", axis=attr(node, "axis")))


def _split(out: SubgraphWriter, node: ir.Node) -> None:
    sizes, axis = attr(node, "split"), np.array(attr(node, "axis"), np.int32)
    if len(set(sizes)) == 1:
        out.op("SPLIT", [axis, node.inputs[0]], node.outputs, options("Split", numSplits=len(sizes)))
    else:
        operands = [node.inputs[0], np.array(sizes, np.int32), axis]
        out.op("SPLIT_V", operands, node.outputs, options("SplitV", numSplits=len(sizes)))


def _slice(out: SubgraphWriter, node: ir.Node) -> None:
    x, starts, stops, _, steps = node.inputs
    first, last, strides = map(const_of, (starts, stops, steps))
    assert strides is not None
    if first is not None and (strides == 1).all() and all(isinstance(size, int) for size in shape_of(x)):
        lengths = shape_of(node.outputs[0])
        if all(isinstance(size, int) for size in lengths):
            out.op("SLICE", [x, first.astype(np.int32), np.array(lengths, np.int32)], node.outputs)
            return
    (result,), shape = node.outputs, shape_of(x)
    if len(shape) > _MICRO_STRIDED_RANK and first is not None and last is not None and _is_fixed_and_filled(shape):
        _slice_merged(out, required(node), [first, last, strides], result)
    else:
        _strided_slice(out, x, [starts, stops, steps], _end_mask(last, strides), result)


def _is_fixed_and_filled(shape: Sequence[Size]) -> bool:
    return all(isinstance(size, int) and size > 0 for size in shape)


def _end_mask(stops: Array | None, strides: Array) -> int:
    to_end = [] if stops is None else np.flatnonzero(stops == np.where(strides > 0, END, -END)).tolist()
    return sum(1 << axis for axis in to_end)


def _strided_slice(
    out: SubgraphWriter, x: KernelInput, bounds: Sequence[KernelInput], end_mask: int, result: ir.Value
) -> ir.Value:
    return out.op("STRIDED_SLICE", [x, *map(out.int32, bounds)], [result], options("StridedSlice", endMask=end_mask))


def _slice_merged(out: SubgraphWriter, x: ir.Value, bounds: Sequence[Array], result: ir.Value) -> None:
    """At a lower rank, with each run of axes that stay whole as one axis."""
    before, after = np.array(shape_of(x)), np.array(shape_of(result))
    is_whole = (before == after) & (bounds[2] == 1)
    leaders = [axis for axis in range(len(before)) if axis == 0 or not is_whole[axis - 1 : axis + 1].all()]
    if len(leaders) > _MICRO_STRIDED_RANK:
        _strided_slice(out, x, bounds, _end_mask(bounds[1], bounds[2]), result)
        return
    merged = [np.where(is_whole, whole, bound)[leaders] for whole, bound in zip((0, END, 1), bounds)]
    old, new = (np.multiply.reduceat(sizes, leaders) for sizes in (before, after))
    flat = out.reshape(x, old, out.resized(x, old.tolist()))
    part = _strided_slice(out, flat, merged, _end_mask(merged[1], merged[2]), out.resized(result, new.tolist()))
    out.reshape(part, after, result)


def _is_zero(fill: ir.Value) -> bool:
    value, quantization = const_of(fill), quantization_of(fill)
    if value is not None and isinstance(quantization, Quantization):
        return value.item() == quantization.zero_point
    return value is not None and not any(value.tobytes())


def _pad(out: SubgraphWriter, node: ir.Node) -> None:
    x, pads, fill = node.inputs
    rank = len(shape_of(x))
    pairs = np.arange(2 * rank, dtype=np.int32).reshape(2, rank).T
    amounts: KernelInput
    if (known := const_of(pads)) is not None:
        amounts = known[pairs].astype(np.int32)
    else:
        amounts = out.op("GATHER", [pads, pairs], [out.temp([rank, 2], ir.DataType.INT32)], options("Gather"))
    if attr(node, "mode") == "reflect":
        out.op("MIRROR_PAD", [x, amounts], node.outputs, options("MirrorPad", mode=schema.MirrorPadMode.REFLECT))
        return
    zeros = _is_zero(required(node, 2))
    name, operands = ("PAD", [x, amounts]) if zeros else ("PADV2", [x, amounts, fill])
    (result,) = node.outputs
    pooled = any(reader.op_type in ("AveragePool", "MaxPool") for reader in result.consumers())
    if out.on_gpu(result) and (pooled or not zeros):
        # The accelerator would merge it into the next operator's own padding, which means something else.
        out.duplicate(out.op(name, operands, [out.temp(result)]), result)
    else:
        out.op(name, operands, [result])


def _gather(out: SubgraphWriter, node: ir.Node) -> None:
    out.op("GATHER", node.inputs, node.outputs, options("Gather", axis=attr(node, "axis")))


def _dim(out: SubgraphWriter, node: ir.Node) -> None:
    position = np.array([attr(node, "axis")], np.int32)
    out.op("GATHER", [out.shape(_graph.required(node)), position], node.outputs, options("Gather"))


KERNELS = {
    "Concat": Kernel(_concat, STORABLE, 6, IntegerRule(Scaling.SHARED, None)),
    "Dim": Kernel(_dim, STORABLE, ANY_RANK, IntegerRule(Scaling.NONE)),
    "Expand": Kernel(direct("BROADCAST_TO"), STORABLE, 8, KEEPS_SCALE),
    "Gather": Kernel(_gather, STORABLE, ANY_RANK, KEEPS_SCALE),
    "Pad": Kernel(_pad, NUMERIC, 5, IntegerRule(Scaling.SHARED, (0, 2))),
    "Range": Kernel(direct("RANGE"), frozenset({I32}), 1),
    "Reshape": Kernel(_reshape, STORABLE | {U16, U32}, ANY_RANK, KEEPS_SCALE),
    "Slice": Kernel(_slice, STORABLE, 5, KEEPS_SCALE),
    "Split": Kernel(_split, NUMERIC, 6, KEEPS_SCALE),
    "Squeeze": Kernel(_squeeze, STORABLE, 8, KEEPS_SCALE),
    "Tile": Kernel(direct("TILE"), STORABLE - {I16}, ANY_RANK, IntegerRule(Scaling.KEPT, int16=False)),
    "Transpose": Kernel(_transpose, STORABLE, 6, KEEPS_SCALE),
    "Unsqueeze": Kernel(_unsqueeze, STORABLE, ANY_RANK, KEEPS_SCALE),
}
