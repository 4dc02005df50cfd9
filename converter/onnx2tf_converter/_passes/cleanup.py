"""Removing what does nothing: unread nodes, identities, repeated work and reshapes of reshapes."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Dialect, const_of, sizes
from onnx2tf_converter._layout.classes import CLASSES
from onnx2tf_converter._passes.matching import REGROUPING, is_op, producer_of, with_constant

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
# Operators with a layout class are plain functions of their operands. So are these; others may be random.
_PURE = {*CLASSES, "Conv", "InterfaceCast", "Range", "Transpose"}
_MAX_COMPARED_ELEMENTS = 64


def remove_unused(graph: ir.Graph) -> None:
    """Remove the nodes that no output depends on."""
    for node in reversed(graph):
        if not any(value.uses() or value.is_graph_output() for value in node.outputs):
            _graph.remove(node)


def remove_identities(graph: ir.Graph, dialect: Dialect) -> None:
    """Remove nodes that give back their input. Only an exact 0 or 1 is neutral: x + 1e-9 stays.

    Identity(x), x * 1, x + 0, Cast(x, to=its own type)    ->    x
    """
    for node in graph:
        source = _passed_through(node)
        # A graph's output must come from a node of its own, so there an Identity is needed.
        if source is not None and not (node.op_type == "Identity" and node.outputs[0].is_graph_output()):
            _graph.replace(node.outputs[0], source)


def _passed_through(node: ir.Node) -> ir.Value | None:
    if is_op(node, "Identity"):
        return node.inputs[0]
    if is_op(node, "Cast"):
        return node.inputs[0] if _graph.required(node).dtype == _graph.attr(node, "to") else None
    if is_op(node, "Concat") and len(node.inputs) == 1:
        return node.inputs[0]
    if is_op(node, *_NEUTRAL) and (found := with_constant(node)) is not None:
        value, array = found
        shape = sizes(value)
        fits = shape is not None and array.ndim <= len(shape)
        fits = fits and all(own in (1, size) for own, size in zip(array.shape[::-1], (shape or ())[::-1]))
        return value if fits and np.all(array == _NEUTRAL[node.op_type]) else None
    return None


def merge_duplicates(graph: ir.Graph, dialect: Dialect) -> None:
    """Compute once what several nodes compute from the same operands.

    a = Relu(x); b = Relu(x)    ->    a = b = Relu(x)
    """
    seen: dict[Hashable, ir.Node] = {}
    for node in graph:
        if node.domain or node.op_type not in _PURE or len(node.outputs) > 1 or node.outputs[0].is_graph_output():
            continue
        attributes = sorted((name, repr(found.value)) for name, found in node.attributes.items())
        twin = seen.setdefault((node.op_type, *map(_identity, node.inputs), *attributes), node)
        if twin is not node and twin.outputs[0].dtype == node.outputs[0].dtype:
            _graph.replace(node.outputs[0], twin.outputs[0])


def _identity(value: ir.Value | None) -> Hashable:
    array = const_of(value)
    if array is None or array.size > _MAX_COMPARED_ELEMENTS:
        return value
    return array.dtype, array.shape, array.tobytes()


def merge_reshapes(graph: ir.Graph, dialect: Dialect) -> None:
    """Turn a chain of reshapes into one, or none.

    Reshape(Reshape(x, a), b)    ->    Reshape(x, b)
    """
    for node in graph:
        if not is_op(node, *REGROUPING) or dialect.opset < 5 or (shape := sizes(node.outputs[0])) is None:
            continue
        source = _graph.required(node)
        while (producer := producer_of(source, *REGROUPING)) is not None:
            source = _graph.required(producer)
        if shape == sizes(source) and None not in shape:
            _graph.replace(node.outputs[0], source)
        elif source is node.inputs[0]:
            continue
        elif (target := _graph.reshape_target(shape)) is not None:
            _graph.replace(node.outputs[0], _graph.insert(node, "Reshape", [source, target], shape))
        elif dialect.core and node.op_type == "Reshape":
            node.replace_input_with(0, source)
