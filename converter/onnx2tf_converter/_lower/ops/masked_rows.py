"""Rows of attention scores that a mask sets to -Inf throughout.

Their softmax is NaN, which PyTorch's attention finds with IsNaN and replaces by 0. LiteRT's plain kernels clamp a sum
to the finite range, so there such a row comes out uniform and IsNaN would miss it. The terms of the sum still show it.
"""

from __future__ import annotations

import functools
import operator

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph
from onnx2tf_converter._core import Tensor

# How many operators back from the softmax a mask is looked for.
_MAX_DEPTH = 8


def or_fully_masked(x: Tensor, is_nan: Tensor) -> Tensor:
    """`is_nan`, and where `x` is a softmax also the rows that are -Inf throughout."""
    softmax = None if x.value is None else x.value.producer()
    while softmax is not None and softmax.op_type in ("RoundToHalf", "RoundToBfloat"):
        softmax = _graph.required(softmax).producer()
    if softmax is None or softmax.op_type != "Softmax":
        return is_nan
    known: dict[object, c.Dim] = {size.name: size for size in x.shape if isinstance(size, c.Expr)}
    masked = _minus_infinity(_graph.required(softmax), known, _MAX_DEPTH)
    if masked is None:
        return is_nan
    masked = c.unsqueeze(masked, range(x.rank - masked.rank))
    rows = c.reduce("ReduceMin", c.cast(masked, c.I32), [_graph.attr(softmax, "axis")]) > 0
    return c.reshape(is_nan | rows, x.shape)


def _minus_infinity(value: ir.Value, known: dict[object, c.Dim], depth: int) -> Tensor | None:
    """Where `value` is -Inf before any clamping, in a shape that broadcasts to its own. None for nowhere."""
    node, x = value.producer(), c.current().adopt(value, known)
    if x.const is not None and not np.isneginf(x.const).any():
        return None
    if node is None or depth == 0:
        return c.equal(x, -np.inf)
    operands = [_graph.required(node, index) for index in range(min(len(node.inputs), 2))]
    if node.op_type in ("BatchMatMul", "Dense", "Tanh", "Cast"):
        return None
    if node.op_type == "Add":
        terms = [_minus_infinity(term, known, depth - 1) for term in operands]
        found = [term for term in terms if term is not None]
        return functools.reduce(operator.or_, found) if found else None
    if node.op_type in ("Mul", "Div") and (factor := _graph.const_of(operands[1])) is not None and (factor > 0).all():
        return _minus_infinity(operands[0], known, depth - 1)
    if node.op_type == "Reshape":
        inner = _minus_infinity(operands[0], known, depth - 1)
        before = c.current().adopt(operands[0], known)
        return None if inner is None else c.reshape(c.expand(inner, before.shape), x.shape)
    return c.equal(x, -np.inf)
