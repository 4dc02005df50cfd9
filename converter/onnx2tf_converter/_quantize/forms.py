"""Equal forms for the nodes whose own integer kernel is missing, slow, or not taken by Micro, Vela or XNNPACK."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._graph import Array, attr, const_of, shape_of
from onnx2tf_converter._passes.matching import producer_of, with_constant
from onnx2tf_converter._quantize.nodes import is_real
from onnx2tf_converter._quantize.selection import exact_nodes
from onnx2tf_converter._tflite.expansions import rewrite_nodes

# TFLite Micro joins no more tensors at once.
_MAX_JOINED = 10
# Up to this many output channels, XNNPACK's int8 TRANSPOSE_CONV spends more on its loops than on its products.
_FEW_CHANNELS = 32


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
        case "Div" if _has_reciprocal(const_of(node.inputs[1])):
            return _times_reciprocal
        case "Softmax" if attr(node, "axis") != len(shape_of(node.inputs[0])) - 1:
            return _softmax_on_last_axis
        case "Concat" if len(node.inputs) > _MAX_JOINED:
            return _joined_in_groups
    return None


def _has_reciprocal(divisor: Array | None) -> bool:
    return divisor is not None and bool((np.abs(divisor) >= np.finfo(np.float32).tiny).all())


def use_integer_forms(graph: ir.Graph, builder: c.Builder) -> None:
    """Loops and branches stay in float, and so keep their forms.

    So does what becomes whole numbers: a quotient is exact where it is whole, and a product with a reciprocal is not.
    """
    exact = exact_nodes(graph)
    rewrite_nodes(graph, builder, lambda node: _form_of(node) if node.graph is graph and node not in exact else None)
    for node in graph:
        if node.op_type == "Mul" and node not in exact:
            _merge_factors(node)
        elif node.op_type == "ConvTranspose" and _fills_few_blocks(node):
            _as_rows_of_blocks(node)


def _merge_factors(node: ir.Node) -> None:
    """`x * a * b` becomes `x * (a * b)`: in integers each product is a pass over the tensor, and a rounding."""
    second = with_constant(node) if is_real(node.outputs[0]) else None
    before = second and producer_of(second[0], "Mul")
    first = before and with_constant(before)
    if not (second and before and first) or _graph.only_reader(second[0]) is not node or attr(before, "activation"):
        return
    product = np.asarray(first[1] * second[1])
    if product.size == max(first[1].size, second[1].size) and np.isfinite(product).all():
        node.replace_input_with(0, first[0])
        node.replace_input_with(1, _graph.constant(product))
        _graph.remove(before)


def _fills_few_blocks(node: ir.Node) -> bool:
    """Whether a transposed convolution turns each pixel into a block of its own, of few channels."""
    weights, shape = const_of(node.inputs[1]), shape_of(node.outputs[0])
    if weights is None or weights.ndim != 4 or not all(isinstance(size, int) and size for size in shape[1:]):
        return False
    channels, rows, columns, _ = weights.shape
    is_plain = not any(attr(node, "pads")) and not any(attr(node, "output_padding")) and shape[0] != 0
    is_small = 1 < rows <= _MAX_JOINED and channels <= _FEW_CHANNELS
    return is_plain and is_small and (rows, columns) == tuple(attr(node, "strides")) and _has_stored_bias(node)


def _has_stored_bias(node: ir.Node) -> bool:
    return all(const_of(bias) is not None for bias in node.inputs[2:] if bias is not None)


def _as_rows_of_blocks(node: ir.Node) -> None:
    """A 1x1 convolution for each row of the block. Side by side, their results are already in the result's order."""
    x, weights, bias = _graph.required(node), const_of(node.inputs[1]), const_of(_graph.operand(node, 2))
    assert weights is not None
    (channels, rows, columns, depth), (batch, height, width, _) = weights.shape, shape_of(x)
    assert isinstance(width, int)
    biases = [] if bias is None else [_graph.constant(np.tile(bias, columns))]
    attributes = {"strides": (1, 1), "dilations": (1, 1), "pads": (0, 0, 0, 0), "group": 1}
    if (activation := attr(node, "activation")) is not None:
        attributes["activation"] = activation
    parts = []
    for row in weights.transpose(1, 2, 0, 3).reshape(rows, -1, 1, 1, depth):
        operands = [x, _graph.constant(np.ascontiguousarray(row)), *biases]
        parts.append(_graph.insert(node, "Conv", operands, [batch, height, width, columns * channels], **attributes))
    joined = _graph.insert(node, "Concat", parts, [batch, height, rows * width, columns * channels], axis=2)
    shape = shape_of(node.outputs[0])
    _graph.replace(node.outputs[0], _graph.insert(node, "Reshape", [joined, _graph.reshape_target(shape)], shape))
    _graph.remove(node)
