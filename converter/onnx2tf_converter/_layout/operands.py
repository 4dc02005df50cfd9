"""Operands that broadcast: which labels they carry, and how they line up again after a move."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._layout.law import Labels, Order


def rank_of(value: ir.Value | None) -> int:
    assert value is not None
    assert value.shape is not None
    return len(value.shape)


def broadcast_labels(value: ir.Value | None, labels: Labels) -> Labels | None:
    """The last of `labels`, one for each axis. An operand with one element fits any order as it is."""
    if value is None or all(size == 1 for size in _graph.shape_of(value)):
        return None
    return labels[len(labels) - rank_of(value) :]


def align_operands(node: ir.Node, labels: Sequence[Labels | None], order: Order, dialect: _graph.Dialect) -> None:
    """Give operands of lower rank the axes of size 1 that now come between or after their own."""
    for index, own in enumerate(labels):
        if own is not None and len(own) < len(order):
            align_operand(node, index, own, order, dialect)


def align_operand(node: ir.Node, index: int, own: Labels, order: Sequence[int], dialect: _graph.Dialect) -> None:
    value = _graph.required(node, index)
    sizes = iter(_graph.shape_of(value))
    first = min(map(order.index, own))
    shape = [next(sizes) if label in own else 1 for label in order[first:]]
    node.replace_input_with(index, _graph.insert_unit_axes(node, value, shape, dialect))
