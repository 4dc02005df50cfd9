"""Removing what does nothing: unread nodes, identities and reshapes of reshapes."""

from __future__ import annotations

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Dialect

_REGROUPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


def remove_unused(graph: ir.Graph, dialect: Dialect) -> None:
    """Remove the nodes that no output depends on."""
    for node in reversed(graph):
        if not any(value.uses() or value.is_graph_output() for value in node.outputs):
            _graph.remove(node)


def merge_reshapes(graph: ir.Graph, dialect: Dialect) -> None:
    """Turn a chain of reshapes into one, or none.

    Reshape(Reshape(x, a), b)    ->    Reshape(x, b)
    """
    for node in graph:
        if node.op_type not in _REGROUPING or node.domain or dialect.opset < 5:
            continue
        source = _graph.required(node)
        while (producer := source.producer()) is not None and producer.op_type in _REGROUPING and not producer.domain:
            source = _graph.required(producer)
        shape = _graph.sizes(node.outputs[0])
        if shape is None:
            continue
        if shape == _graph.sizes(source) and None not in shape:
            _graph.replace(node.outputs[0], source)
        elif source is node.inputs[0]:
            continue
        elif (target := _graph.reshape_target(shape)) is not None:
            _graph.replace(node.outputs[0], _graph.insert(node, "Reshape", [source, target], shape))
        elif dialect.core and node.op_type == "Reshape":
            node.replace_input_with(0, source)
