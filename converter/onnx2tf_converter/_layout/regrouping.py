"""The laws of reshapes. Axes that a reshape merges or splits form a group, and groups move freely."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Dialect, Size, attr, const_of, shape_of
from onnx2tf_converter._layout.law import Law, Order, ending_with
from onnx2tf_converter._layout.operands import rank_of

_Group = tuple[list[int], list[int]]


def axis_groups(old: Sequence[Size], new: Sequence[Size]) -> list[_Group] | None:
    """The finest pairs of axis runs, of `old` and of `new`, that hold the same elements. Size 1 is in none."""
    if 0 in old or 0 in new:
        return None
    left, right = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    front = _match_runs(old, new, left, right)
    left.reverse()
    right.reverse()
    back = [(a[::-1], b[::-1]) for a, b in reversed(_match_runs(old, new, left, right))]
    if bool(left) != bool(right):
        return None
    return front + [(left[::-1], right[::-1])] * bool(left) + back


def _match_runs(old: Sequence[Size], new: Sequence[Size], left: list[int], right: list[int]) -> list[_Group]:
    """Take groups off the fronts of `left` and `right` for as long as their sizes are provably equal."""
    groups: list[_Group] = []
    while left and right:
        i = j = 1
        while old[left[0]] is None or old[left[0]] != new[right[0]]:
            a, b = [old[axis] for axis in left[:i]], [new[axis] for axis in right[:j]]
            if i > len(left) or j > len(right) or not all(isinstance(size, int) for size in a + b):
                return groups
            gap = math.prod(a) - math.prod(b)  # type: ignore[arg-type]
            if gap == 0:
                break
            i, j = i + (gap < 0), j + (gap > 0)
        groups.append((left[:i], right[:j]))
        del left[:i], right[:j]
    return groups


def reshape(node: ir.Node, dialect: Dialect) -> Law | None:
    old, new = shape_of(node.inputs[0]), shape_of(node.outputs[0])
    groups = axis_groups(old, new)
    has_target = _graph.reshape_target(new) is not None
    if not groups or dialect.opset < 5 or not (has_target or _has_plain_shape(node, dialect)):
        return None
    weights = _weights_behind(node) if groups[-1][1] == [len(new) - 1] and len(groups[-1][0]) > 1 else None
    if weights is not None and not all(isinstance(old[axis], int) for axis in groups[-1][0]):
        weights = None
    flattened = [] if weights is None else groups[-1][0]
    if flattened:
        groups[-1:] = [([axis], groups[-1][1] if axis == flattened[0] else []) for axis in flattened]
    before, after = _labels(groups, len(old), len(new))
    rows = [before[axis] for axis in flattened]

    def rewrite(order: Order) -> None:
        moved = [rows.index(label) for label in order if label in rows]
        if weights is not None and moved != sorted(moved):
            _reorder_weights(*weights, [old[axis] for axis in flattened], moved)
            # No permutation of axes leads from the ONNX value to this one.
            _graph.set_origin(node.outputs[0], None)
        target = _graph.reshape_target(shape_of(node.outputs[0]))
        if target is None:
            positions = sorted(range(len(after)), key=lambda axis: order.index(after[axis]))
            target = _graph.insert_take(node, _graph.required(node, 1), positions)
        if node.op_type == "Flatten":
            node.op_type = "Reshape"
            node.attributes.clear()
        _graph.set_operand(node, 1, target)

    size = max(before + after) + 1
    return Law(size, [before], [after], rewrite, ending_with(rows) if rows else None, reshapes=True)


def _has_plain_shape(node: ir.Node, dialect: Dialect) -> bool:
    """Whether the shape operand can be permuted: a 0 in it would copy the wrong axis."""
    if node.op_type != "Reshape":
        return False
    target = const_of(node.inputs[1])
    return dialect.core or bool(attr(node, "allowzero")) or (target is not None and bool(target.all()))


def _labels(groups: Sequence[_Group], *ranks: int) -> tuple[list[int], list[int]]:
    """A label for each group, and one for each axis of size 1 outside the groups."""
    sides: tuple[list[int], list[int]] = ([], [])
    label = 0
    for group in (*groups, [[rank] for rank in ranks]):
        for side, axes in zip(sides, group):
            while axes and len(side) < axes[0]:
                side.append(label)
                label += 1
        for side, axes, rank in zip(sides, group, ranks):
            side.extend([label] * (min(axes[-1] + 1, rank) - len(side) if axes else 0))
        label += 1
    return sides


def _weights_behind(node: ir.Node) -> tuple[ir.Node, int] | None:
    """The fully connected layer that alone reads a flattened tensor, and the axis of its weights that meets it."""
    reader = _graph.only_reader(node.outputs[0])
    if reader is None or reader.domain or reader.op_type not in ("Dense", "Gemm", "MatMul") or attr(reader, "transA"):
        return None
    weights = _graph.required(reader, 1)
    if reader.inputs[0] is not node.outputs[0]:
        return None
    if const_of(weights) is None or rank_of(weights) != 2 or len(weights.uses()) > 1:
        return None
    return reader, int(reader.op_type == "Dense" or bool(attr(reader, "transB")))


def _reorder_weights(reader: ir.Node, axis: int, sizes: Sequence[Size], perm: Sequence[int]) -> None:
    weights = const_of(reader.inputs[1])
    assert weights is not None
    positions = np.arange(weights.shape[axis]).reshape(sizes).transpose(perm).reshape(-1)  # type: ignore[arg-type]
    reader.replace_input_with(1, _graph.constant(weights.take(positions, axis)))


def unit_axes(node: ir.Node, dialect: Dialect) -> Law | None:
    """Squeeze and Unsqueeze, which say which axes they touch, so no sizes are needed."""
    axes = _graph.int_list(node, "axes", 1)
    if not axes:
        return None
    squeezes = node.op_type == "Squeeze"
    rank = rank_of(node.inputs[0] if squeezes else node.outputs[0])
    units = {axis % rank for axis in axes}
    sides = [range(rank), [axis for axis in range(rank) if axis not in units]]
    before, after = sides if squeezes else sides[::-1]
    return Law(
        rank, [before], [after], lambda order: _graph.set_int_list(node, "axes", 1, sorted(map(order.index, units)))
    )
