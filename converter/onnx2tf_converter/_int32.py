"""int32 in place of a file's int64 inputs and outputs, and in as much of the arithmetic beside them as stays exact.

TFLite Micro and the accelerators have few int64 kernels, so a cast at the edge alone would not help them. Each int64
value that can have one gets an int32 twin. Readers for which the twin is as good take it, and what is then unread goes.
"""

from __future__ import annotations

import enum
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import const_of, shape_of
from onnx2tf_converter._passes.cleanup import remove_unused

_INT32, _INT64 = ir.DataType.INT32, ir.DataType.INT64
# Each element of the result is one of the first operand. The other operands are parameters.
_MOVES = ("Expand", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze")
# Each element of the result is one of the int64 operands.
_PICKS = (*_MOVES, "Concat", "Where")
# These pick by comparing, so they need the numbers whole.
_EXTREMES = ("Max", "Min", "ReduceMax", "ReduceMin")
# The low 32 bits of the result depend only on those of the operands.
_WRAPS = ("Add", "CumSum", "Mul", "Neg", "ReduceSum", "Sub")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


class _Agreement(enum.IntEnum):
    """How far a twin is certain to hold the int64 value. Each implies those before it."""

    WHERE_IT_FITS = 1
    LOW_BITS = 2
    WHOLE = 3


@dataclass(frozen=True)
class _Twin:
    value: ir.Value
    agreement: _Agreement


def narrow_ports(graph: ir.Graph, inputs: Collection[int], outputs: Collection[int]) -> None:
    """Make int32 of the int64 inputs and outputs at these positions."""
    for position in inputs:
        _narrow_input(graph, graph.inputs[position])
    twins: dict[ir.Value, _Twin] = {}
    graphs = list(_graph.all_graphs(graph))
    for node in [node for inner in graphs for node in inner]:
        _visit(node, twins)
    for position in outputs:
        wide = graph.outputs[position]
        if wide in twins:
            graph.outputs[position] = _graph.local(graph, twins[wide].value)
        else:
            cast = _cast(wide, _INT32, wide.producer())
            graph.append(cast)
            graph.outputs[position] = cast.outputs[0]
    for inner in reversed(graphs):
        remove_unused(inner)


def _cast(value: ir.Value, dtype: ir.DataType, beside: ir.Node | None) -> ir.Node:
    result = _graph.new_value(shape_of(value), dtype)
    name, operator = ("", "") if beside is None else (beside.name, beside.doc_string)
    attributes = [_graph.make_attr("to", dtype)]
    return ir.Node("", "Cast", [value], attributes, outputs=[result], name=name, doc_string=operator)


def _narrow_input(graph: ir.Graph, value: ir.Value) -> None:
    value.dtype, uses = _INT32, list(value.uses())
    if uses:
        widening = _cast(value, _INT64, uses[0].node)
        graph.insert_before(graph[0], widening)
        for reader, position in uses:
            reader.replace_input_with(position, widening.outputs[0])


def _twin_of(value: ir.Value, twins: dict[ir.Value, _Twin]) -> _Twin | None:
    if (array := const_of(value)) is None:
        return twins.get(value)
    low = array.astype(np.int32)
    return _Twin(_graph.constant(low), _Agreement.WHOLE if np.array_equal(low, array) else _Agreement.LOW_BITS)


def _visit(node: ir.Node, twins: dict[ir.Value, _Twin]) -> None:
    """Give a node's int64 results their twins, or let it read those of its operands."""
    if node.op_type == "Cast":
        _visit_cast(node, twins)
        return
    if node.op_type == "Gather" and (indices := twins.get(_graph.required(node, 1))) is not None:
        # A valid index is below 2**31.
        node.replace_input_with(1, indices.value)
    data = node.inputs[:1] if node.op_type in _MOVES else node.inputs
    wide = {position: value for position, value in enumerate(data) if value is not None and value.dtype == _INT64}
    operands = {position: twin for position, value in wide.items() if (twin := _twin_of(value, twins))}
    if not wide or len(operands) < len(wide):
        return
    least = min(twin.agreement for twin in operands.values())
    if node.op_type == "Dim" or (node.op_type in _COMPARISONS and least == _Agreement.WHOLE):
        for position, twin in operands.items():
            node.replace_input_with(position, twin.value)
    elif (agreement := _agreement_after(node.op_type, least)) is not None:
        for result, twin_result in zip(node.outputs, _twin_node(node, operands).outputs):
            twins[result] = _Twin(twin_result, agreement)


def _agreement_after(op_type: str, operands: _Agreement) -> _Agreement | None:
    if op_type in _PICKS or (op_type in _EXTREMES and operands == _Agreement.WHOLE):
        return operands
    return _Agreement.LOW_BITS if op_type in _WRAPS and operands >= _Agreement.LOW_BITS else None


def _visit_cast(node: ir.Node, twins: dict[ir.Value, _Twin]) -> None:
    source, (result,) = _graph.required(node), node.outputs
    assert source.dtype is not None
    if result.dtype == _INT64 and source.dtype == _INT32:
        twins[result] = _Twin(source, _Agreement.WHOLE)
    elif result.dtype == _INT64:
        agreement = _Agreement.WHOLE if np.can_cast(source.dtype.numpy(), np.int32) else _Agreement.WHERE_IT_FITS
        twins[result] = _Twin(_graph.insert(node, "Cast", [source], shape_of(source), _INT32, to=_INT32), agreement)
    elif (twin := twins.get(source)) is None:
        return
    elif result.dtype == _INT32 and twin.agreement >= _Agreement.LOW_BITS:
        _graph.replace(result, twin.value)
    elif twin.agreement == _Agreement.WHOLE:
        node.replace_input_with(0, twin.value)


def _twin_node(node: ir.Node, operands: dict[int, _Twin]) -> ir.Node:
    assert node.graph is not None
    inputs = [operands[position].value if position in operands else x for position, x in enumerate(node.inputs)]
    results = [_graph.new_value(shape_of(result), _INT32) for result in node.outputs]
    attributes = list(node.attributes.values())
    twin = ir.Node("", node.op_type, inputs, attributes, outputs=results, name=node.name, doc_string=node.doc_string)
    node.graph.insert_before(node, twin)
    return twin
