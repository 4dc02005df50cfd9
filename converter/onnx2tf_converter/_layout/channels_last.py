"""Wrap each spatial operator in transposes, which is right by construction at every rank.

Conv(x, w)    ->    Transpose(channels_last.Conv(Transpose(x), Transpose(w)))
"""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Perm

DOMAIN = "channels_last"


def _conv_filter(node: ir.Node) -> Perm:
    shape = _graph.shape_of(node.inputs[1])
    if len(shape) == 5:
        return (2, 3, 4, 1, 0)
    depthwise = _graph.attr(node, "group") > 1 and shape[1] == 1
    return (1, 2, 3, 0) if depthwise else (0, 2, 3, 1)


def _transposed_conv_filter(node: ir.Node) -> Perm:
    return (2, 3, 4, 1, 0) if len(_graph.shape_of(node.inputs[1])) == 5 else (1, 2, 3, 0)


# The operators that the targets have only channels-last, each with the order of its filter's axes if it has one.
_FILTER_ORDERS: dict[str, Callable[[ir.Node], Perm] | None] = {
    "AveragePool": None,
    "Conv": _conv_filter,
    "ConvTranspose": _transposed_conv_filter,
    "DepthToSpace": None,
    "MaxPool": None,
    "Resize": None,
    "SpaceToDepth": None,
}


def to_channels_last(graph: ir.Graph) -> None:
    for node in graph:
        if node.op_type not in _FILTER_ORDERS or node.domain:
            continue
        (result,) = node.outputs
        shape = _graph.shape_of(result)
        perm = (0, *range(2, len(shape)), 1)
        inputs = [_graph.insert_transpose(node, _graph.required(node), perm), *node.inputs[1:]]
        if (filter_order := _FILTER_ORDERS[node.op_type]) is not None:
            inputs[1] = _graph.insert_transpose(node, _graph.required(node, 1), filter_order(node))
        moved = _graph.insert(node, node.op_type, inputs, _graph.permuted(shape, perm), result.dtype)
        twin = moved.producer()
        assert twin is not None
        twin.domain = DOMAIN
        twin.attributes.update(node.attributes)
        _graph.replace(result, _graph.insert_transpose(node, moved, _graph.inverse(perm)))
        _graph.remove(node)
