"""The inputs that scale a model's own random numbers. At 0 they turn the noise off, so outputs can be compared."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from onnx import NodeProto

from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.graph import RESHAPING, Graph

_NOISE = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_KEEPING_A_FACTOR = RESHAPING | {"Cast", "Expand"}


def noise_levels(graph: Graph, shapes: Mapping[str, Shape]) -> set[tuple[str, int]]:
    """Each is an input that is one number, or an entry of a vector: its name and the position."""
    factors = (name for node in graph.nodes if node.op_type in _NOISE for name in _factors(graph, node.output[0]))
    return {entry for name in factors if (entry := _entry(graph, name, shapes)) is not None}


def _factors(graph: Graph, value: str) -> Iterator[str]:
    """What the value is multiplied by, in a row, before anything else reads it."""
    while len(readers := graph.consumers.get(value, [])) == 1:
        node, position = readers[0]
        if node.op_type == "Mul":
            yield node.input[1 - position]
        elif node.op_type not in _KEEPING_A_FACTOR or position:
            return
        value = node.output[0]


def _entry(graph: Graph, value: str, shapes: Mapping[str, Shape]) -> tuple[str, int] | None:
    """None if anything else reads that number too, since a 0 there might hide a fault."""
    while len(graph.consumers[value]) == 1:
        node = graph.node_behind(value)
        if node is None:
            return (value, 0) if value in shapes and math.prod(shapes[value]) == 1 else None
        if node.op_type == "Gather" and len(shapes.get(node.input[0], ())) == 1:
            (size,) = shapes[node.input[0]]
            picks = [_picked(graph, reader, size) for reader, _ in graph.consumers[node.input[0]]]
            position = _picked(graph, node, size)
            is_alone = None not in picks and picks.count(position) == 1
            return (node.input[0], position) if position is not None and is_alone else None
        if node.op_type not in _KEEPING_A_FACTOR:
            break
        value = node.input[0]
    return None


def _picked(graph: Graph, node: NodeProto, size: int) -> int | None:
    position = graph.small_constant(node.input[1]) if node.op_type == "Gather" else None
    if position is None or position.size != 1 or not -size <= position.item() < size:
        return None
    return int(position.item()) % size
