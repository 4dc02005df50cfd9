"""Recognise activations that exporters spell out, and fuse the simple ones into the operator before them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeAlias

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Dialect, attr
from onnx2tf_converter._passes.matching import REGROUPING, clip_bounds, is_op, producer_of, reader_of, scalar

# Coefficients by power of x.
_Polynomial: TypeAlias = Mapping[int, float]

_MAX_TERM_DEPTH = 6
# A constant matches if it is the nearest float32 to the ideal number, and a product of two if both are.
_ROUNDING = 2.0**-24
_TANH_SCALE = math.sqrt(2 / math.pi)

# TRANSPOSE_CONV has the option too, but the GPU accelerator ignores it.
_FUSABLE = ("Add", "AveragePool", "Conv", "Dense", "Div", "MaxPool", "Mul", "Sub")
_FUSED_CLIPS = {(0, math.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}


def recognise_gelu(graph: ir.Graph, dialect: Dialect) -> None:
    """In any order of the products:

    0.5 * x * (1 + erf(x / sqrt(2)))                                ->    Gelu(x)
    0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))      ->    Gelu(x, approximate="tanh")
    """
    for node in graph:
        if not dialect.has(20) or not is_op(node, "Erf", "Tanh"):
            continue
        total = reader_of(node.outputs[0], "Add")
        if total is None or 1 not in map(scalar, total.inputs):
            continue
        if node.op_type == "Erf":
            _replace_gate(total.outputs[0], 0.5, node, {1: math.sqrt(0.5)}, "Gelu", approximate="none")
        else:
            argument = {1: _TANH_SCALE, 3: _TANH_SCALE * 0.044715}
            _replace_gate(total.outputs[0], 0.5, node, argument, "Gelu", approximate="tanh")


def recognise_hard_swish(graph: ir.Graph, dialect: Dialect) -> None:
    """In any order of the products:

    x * clip(x + 3, 0, 6) / 6,    x * clip(x / 6 + 0.5, 0, 1),    x * HardSigmoid(x, 1 / 6, 0.5)    ->    HardSwish(x)
    """
    for node in graph:
        if not dialect.has(14):
            return
        if is_op(node, "Clip") and clip_bounds(node) == (0, 6):
            _replace_gate(node.outputs[0], 1 / 6, node, {1: 1, 0: 3}, "HardSwish")
        elif is_op(node, "Clip") and clip_bounds(node) == (0, 1):
            _replace_gate(node.outputs[0], 1, node, {1: 1 / 6, 0: 0.5}, "HardSwish")
        elif (
            is_op(node, "HardSigmoid") and _matches(attr(node, "alpha", 0.2), 1 / 6) and attr(node, "beta", 0.5) == 0.5
        ):
            _replace_gate(node.outputs[0], 1, node, {1: 1}, "HardSwish")


def _matches(found: float, ideal: float, constants: int = 1) -> bool:
    return abs(found - ideal) <= constants * _ROUNDING * abs(ideal)


def _replace_gate(
    gate: ir.Value, factor: float, curve: ir.Node, argument: _Polynomial, op_type: str, **attributes: str
) -> None:
    """Replace `factor * x * gate` by `op_type(x)`, if the operand of `curve` is `argument` of that x."""
    # Constants are matched to float32's precision, and ONNX Runtime has no float64 HardSwish.
    if gate.dtype == ir.DataType.DOUBLE:
        return
    found = 1.0
    candidates: list[tuple[ir.Value, _Polynomial | None]] = []
    while (reader := reader_of(gate, "Div", "Mul")) is not None and (
        reader.op_type == "Mul" or reader.inputs[0] is gate
    ):
        other = _graph.required(reader, int(reader.inputs[0] is gate))
        gate = reader.outputs[0]
        if (number := scalar(other)) is not None and number != 0:
            found *= number if reader.op_type == "Mul" else 1 / number
        elif candidates or reader.op_type == "Div":
            return
        else:
            # The other factor is x, or x that already has its scale.
            scaled = producer_of(other, "Div", "Mul")
            candidates = [(x, _polynomial(other, x)) for x in (other, *(scaled.inputs if scaled else ())) if x]
        for x, term in candidates:
            if term is None or term.keys() != {1} or not _matches(found * term[1], factor):
                continue
            inner = _polynomial(_graph.required(curve), x)
            same = inner is not None and inner.keys() == argument.keys()
            if same and all(_matches(inner[p], argument[p], 1 + (p > 1)) for p in argument):  # type: ignore[index]
                if x.shape is not None and gate.shape is not None and len(x.shape) == len(gate.shape):
                    _graph.replace(gate, _graph.insert(reader, op_type, [x], _graph.sizes(gate), **attributes))
                return


def _polynomial(value: ir.Value, x: ir.Value, depth: int = 0) -> _Polynomial | None:
    """`value` as a polynomial in `x`, if a few nodes make it one."""
    if value is x:
        return {1: 1.0}
    if (number := scalar(value)) is not None:
        return {0: number}
    node = producer_of(value, "Add", "Div", "Mul", "Pow")
    if node is None or depth > _MAX_TERM_DEPTH:
        return None
    a = _polynomial(_graph.required(node, 0), x, depth + 1)
    b = a and _polynomial(_graph.required(node, 1), x, depth + 1)
    if not a or not b:
        return None
    if node.op_type == "Add":
        return {power: a.get(power, 0) + b.get(power, 0) for power in {*a, *b}}
    if node.op_type == "Pow":
        return {3: 1.0} if (a, b) == ({1: 1}, {0: 3}) else None
    if node.op_type == "Div":
        return {power: factor / b[0] for power, factor in a.items()} if b.keys() == {0} and b[0] else None
    result: dict[int, float] = {}
    for p, left in a.items():
        for q, right in b.items():
            result[p + q] = result.get(p + q, 0) + left * right
    return result


def fuse_activations(graph: ir.Graph, dialect: Dialect) -> None:
    """In core graphs only, as ONNX has no such attribute.

    Relu(Conv(x))    ->    Conv(x, activation="RELU")
    """
    for node in graph:
        if not dialect.core or node.op_type not in ("Clip", "Relu"):
            continue
        name = "RELU" if node.op_type == "Relu" else _FUSED_CLIPS.get(clip_bounds(node))  # type: ignore[arg-type]
        path = [_graph.required(node)]
        while _graph.only_reader(path[-1]) and (mover := producer_of(path[-1], "Transpose", *REGROUPING)):
            path.append(_graph.required(mover))
        host = path[-1].producer()
        if name is None or host is None or host.op_type not in _FUSABLE or not _graph.only_reader(path[-1]):
            continue
        if attr(host, "activation"):
            continue
        _graph.set_attr(host, "activation", name)
        for value in path:
            _graph.set_origin(value, None)
        _graph.replace(node.outputs[0], path[0])
        _graph.remove(node)
