"""The laws of matrix products, which absorb transposes into their flags."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Dialect, attr, set_attr
from onnx2tf_converter._layout.law import TRANSPOSE, Labels, Law, Order, ending_with
from onnx2tf_converter._layout.operands import align_operand, broadcast_labels, rank_of

_GEMM_DTYPES = (ir.DataType.FLOAT, ir.DataType.DOUBLE)


def _swap_operands(node: ir.Node) -> None:
    a, b = node.inputs[:2]
    node.replace_input_with(0, b)
    node.replace_input_with(1, a)


def _batch_labels(node: ir.Node) -> list[list[int]]:
    """Of the two operands and the result."""
    batch = rank_of(node.outputs[0]) - 2
    return [list(range(batch - rank_of(value) + 2, batch)) for value in (*node.inputs[:2], node.outputs[0])]


def _align_batches(node: ir.Node, labels: Sequence[Labels], order: Order, dialect: Dialect) -> None:
    batch = rank_of(node.outputs[0]) - 2
    for index, own in enumerate(labels[:2]):
        if 0 < len(own) - 2 < batch:
            align_operand(node, index, own, (*order[:batch], *own[-2:]), dialect)


def with_flags(node: ir.Node, dialect: Dialect) -> Law | None:
    """Each operand's last two axes may swap, by its flag. So may the result's, as (AB)^T = B^T A^T."""
    if any(value is not None and value.shape is None for value in node.inputs) or "broadcast" in node.attributes:
        return None
    batch = rank_of(node.outputs[0]) - 2
    # From opset 29 a Gemm's left operand may have any rank, and then the operands cannot swap.
    if node.op_type == "Gemm" and batch:
        return None
    pairs = [(batch + 2 * slot, batch + 2 * slot + 1) for slot in range(3)]
    labels = [[*own, *pair] for own, pair in zip(_batch_labels(node), pairs)]
    addend = broadcast_labels(_graph.operand(node, 2), pairs[2])
    flags = [bool(attr(node, name, 0)) for name in ("transA", "transB")]

    def plan(order: Order) -> tuple[bool, bool, bool]:
        a, b, swap = (order.index(first) > order.index(second) for first, second in pairs)
        a, b = a != flags[0], b != flags[1]
        return (not b, not a, True) if swap else (a, b, False)

    def rewrite(order: Order) -> None:
        _align_batches(node, labels, order, dialect)
        trans_a, trans_b, swap = plan(order)
        if swap:
            _swap_operands(node)
        if swap and addend is not None:
            align_operand(node, 2, addend, pairs[2][::-1], dialect)
        node.op_type = "Gemm" if node.op_type == "MatMul" else node.op_type
        set_attr(node, "transA", trans_a)
        set_attr(node, "transB", trans_b)

    return Law(
        batch + 6,
        [*labels[:2], addend],
        labels[2:],
        rewrite,
        ending_with(range(batch, batch + 6)),
        # The kernels transpose a flagged left operand themselves, so that saves an operator and little time.
        lambda order: (dialect.core and plan(order)[0]) * TRANSPOSE // 2,
    )


def matmul(node: ir.Node, dialect: Dialect) -> Law | None:
    """ONNX's MatMul has no flags, unless it can become a Gemm."""
    a, b = _graph.required(node, 0), _graph.required(node, 1)
    if b.shape is None or min(rank_of(a), rank_of(b)) < 2:
        return None
    rank = rank_of(node.outputs[0])
    if rank == 2 and dialect.has(11) and a.dtype in _GEMM_DTYPES:
        return with_flags(node, dialect)
    if rank_of(b) == 2:
        # Every row meets the same matrix, so rows and batches are all alike.
        return Law(rank, [range(rank)], [range(rank)], repair=ending_with([rank - 1]))
    pair = [rank - 2, rank - 1]
    labels = [[*own, *pair] for own in _batch_labels(node)]

    def rewrite(order: Order) -> None:
        _align_batches(node, labels, order, dialect)
        if order[-1] != pair[1]:
            _swap_operands(node)

    return Law(rank, labels[:2], labels[2:], rewrite, ending_with(pair))
