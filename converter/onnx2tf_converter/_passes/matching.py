"""What the rewrites look for: exact constants, and an axis followed through reshapes and transposes."""

from __future__ import annotations

from collections import Counter

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Array, const_of, sizes
from onnx2tf_converter._layout.regrouping import axis_groups

REGROUPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
# Weights up to this size may be stored twice for the sake of a rewrite.
_MAX_COPIED_ELEMENTS = 1024


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    # Before opset 7, a `broadcast` attribute changes how operands line up.
    return node is not None and node.op_type in op_types and not node.domain and "broadcast" not in node.attributes


def producer_of(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if is_op(node, *op_types) else None


def reader_of(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The only reader of `value`, if it is one of these operators."""
    node = _graph.only_reader(value)
    return node if is_op(node, *op_types) else None


def scalar(value: ir.Value | None) -> float | None:
    """The number in a float constant with one element."""
    array = const_of(value)
    return float(array.reshape(())) if array is not None and array.size == 1 and array.dtype.kind == "f" else None


def clip_bounds(node: ir.Node) -> tuple[float | None, float | None]:
    low, high = (_graph.attr(node, name, scalar(_graph.operand(node, i))) for i, name in ((1, "min"), (2, "max")))
    return low, high


def with_constant(node: ir.Node) -> tuple[ir.Value, Array] | None:
    """The run-time operand and the constant one of a binary node. For Sub and Div the constant must be second."""
    for index in (0, 1) if node.op_type in ("Add", "Mul") else (0,):
        if const_of(node.inputs[index]) is None and (array := const_of(node.inputs[1 - index])) is not None:
            return _graph.required(node, index), array
    return None


def along_axis(array: Array, value: ir.Value, axis: int) -> Array | None:
    """A constant as a vector, if against `value` it varies only along `axis` and does not enlarge it."""
    shape = _graph.shape_of(value)
    padded = (1,) * (len(shape) - array.ndim) + array.shape
    if array.ndim > len(shape) or array.size != padded[axis] or padded[axis] not in (1, shape[axis]):
        return None
    return array.reshape(-1)


def axis_across(node: ir.Node | None, axis: int, *, forward: bool) -> int | None:
    """Where an axis is on the other side of a node that only moves axes about, if it stays whole."""
    if node is None or not is_op(node, "Transpose", *REGROUPING):
        return None
    old, new = sizes(_graph.required(node)), sizes(node.outputs[0])
    if old is None or new is None:
        return None
    if node.op_type == "Transpose":
        perm = list(_graph.attr(node, "perm", range(len(old))[::-1]))
        return perm.index(axis) if forward else perm[axis]
    for group in axis_groups(old, new) or ():
        here, there = group if forward else group[::-1]
        if here == [axis] and len(there) == 1:
            return there[0]
    return None


class Weights:
    """Tells which weights a rewrite may replace. One that is read elsewhere too would end up in the file twice."""

    def __init__(self, graph: ir.Graph) -> None:
        arrays = (const_of(value) for node in graph for value in node.inputs)
        self._readers = Counter(_memory(array) for array in arrays if array is not None and _is_large(array))

    def replaceable(self, value: ir.Value | None) -> Array | None:
        array = const_of(value)
        if value is None or array is None or array.dtype not in (np.float32, np.float64):
            return None
        return None if _is_large(array) and max(len(value.uses()), self._readers[_memory(array)]) > 1 else array


def _is_large(array: Array) -> bool:
    return array.size > _MAX_COPIED_ELEMENTS


def _memory(array: Array) -> tuple[int, int]:
    """Equal for a constant and its transposed views, as with tied embeddings."""
    return array.ctypes.data, array.size
