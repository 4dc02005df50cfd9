"""The inputs that scale a model's own random numbers. At 0 they turn the noise off, so outputs can be compared."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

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
    while (node := graph.node_behind(value)) is not None and node.op_type in _KEEPING_A_FACTOR:
        value = node.input[0]
    if value in shapes:
        return (value, 0) if math.prod(shapes[value]) == 1 else None
    if node is None or node.op_type != "Gather" or len(shapes.get(node.input[0], ())) != 1:
        return None
    position, (size,) = graph.small_constant(node.input[1]), shapes[node.input[0]]
    if position is None or position.size != 1 or not -size <= position.item() < size:
        return None
    return node.input[0], int(position.item())
