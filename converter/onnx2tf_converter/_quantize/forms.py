"""Equal forms for the nodes whose own integer kernel is missing, slow, or not taken by Micro, Vela or XNNPACK."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._graph import attr, const_of, shape_of
from onnx2tf_converter._quantize.nodes import is_real
from onnx2tf_converter._tflite.expansions import rewrite_nodes

# TFLite Micro joins no more tensors at once.
_MAX_JOINED = 10


def _times_reciprocal(x: Tensor, divisor: Tensor, **fused: str) -> Tensor:
    return c.elementwise("Mul", x, 1 / divisor, **fused)


def _softmax_on_last_axis(x: Tensor, *, axis: int) -> Tensor:
    return c.move_axis(c.softmax(c.move_axis(x, axis, -1), x.rank - 1), -1, axis)


def _joined_in_groups(*parts: Tensor, axis: int) -> Tensor:
    while len(parts) > _MAX_JOINED:
        parts = tuple(c.concat(parts[at : at + _MAX_JOINED], axis) for at in range(0, len(parts), _MAX_JOINED))
    return c.concat(parts, axis)


def _form_of(node: ir.Node) -> Callable[..., Tensor] | None:
    if not is_real(node.outputs[0]):
        return None
    match node.op_type:
        case "Neg":
            return lambda x: x * -1
        case "Div" if (divisor := const_of(node.inputs[1])) is not None and np.isfinite(1 / divisor).all():
            return None if _is_rounded(node.outputs[0]) else _times_reciprocal
        case "Softmax" if attr(node, "axis") != len(shape_of(node.inputs[0])) - 1:
            return _softmax_on_last_axis
        case "Concat" if len(node.inputs) > _MAX_JOINED:
            return _joined_in_groups
    return None


def _is_rounded(value: ir.Value) -> bool:
    """Such a quotient must be exact where it is whole, which a product with a reciprocal need not be."""
    return any(reader.op_type in ("Cast", "Ceil", "Floor", "Round") for reader in value.consumers())


def use_integer_forms(graph: ir.Graph, builder: c.Builder) -> None:
    """Loops and branches stay in float, and so keep their forms."""
    rewrite_nodes(graph, builder, lambda node: _form_of(node) if node.graph is graph else None)
