"""Recognise the cutting of a channels-last image into square blocks, and its inverse. In core graphs only.

    [n, h, b, w, b, c] -> Transpose -> [n, h, w, b, b, c]    ->    SpaceToDepth(b)
    [n, h, w, b, b, c] -> Transpose -> [n, h, b, w, b, c]    ->    DepthToSpace(b)

Window attention and pixel shuffles are exported this way. The builtins do the same at rank 4, which GPUs take.
"""

from __future__ import annotations

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Dialect, Size
from onnx2tf_converter._layout.channels_last import DOMAIN


def recognise_blocks(graph: ir.Graph, dialect: Dialect) -> None:
    for node in graph:
        if not dialect.core or node.op_type != "Transpose" or node.outputs[0].dtype != ir.DataType.FLOAT:
            continue
        perm, shape = _graph.attr(node, "perm"), _graph.shape_of(node.inputs[0])
        fixed = [size for size in shape[1:] if isinstance(size, int)]
        if perm != (0, 1, 3, 2, 4, 5) or len(fixed) < 5:
            continue
        h, first, second, block, depth = fixed
        w = second if first == block else first
        image, cut = [shape[0], h * block, w * block, depth], [shape[0], h, w, block * block * depth]
        if block > 1 and first == block:
            _replace(node, "SpaceToDepth", block, image, cut)
        elif block > 1 and second == block:
            _replace(node, "DepthToSpace", block, cut, image)


def _replace(node: ir.Node, op_type: str, block: int, before: list[Size], after: list[Size]) -> None:
    def reshaped(value: ir.Value, shape: list[Size]) -> ir.Value:
        return _graph.insert(node, "Reshape", [value, _graph.reshape_target(shape)], shape)

    moved = _graph.insert(node, op_type, [reshaped(_graph.required(node), before)], after, blocksize=block)
    producer = moved.producer()
    assert producer is not None
    producer.domain = DOMAIN
    _graph.replace(node.outputs[0], reshaped(moved, list(_graph.shape_of(node.outputs[0]))))
