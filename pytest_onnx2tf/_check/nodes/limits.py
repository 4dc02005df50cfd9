"""Keep hard values from making a piece run without end, or fill the memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from pytest_onnx2tf._check.nodes.flow import Region
from pytest_onnx2tf._check.nodes.operators import SIZES, SIZES_IN_FILE, UNBOUNDED_IN_FILE
from pytest_onnx2tf._check.nodes.tflite_graph import TfliteGraph, indices
from pytest_onnx2tf._source.graph import SHAPE_READERS, Graph, attribute, reads, walk
from pytest_onnx2tf._source.model import Array

_FREE_TRIPS, _MOST_COUNTED_TRIPS = 1000, 10_000


def trips_in_model(feed: Iterable[Array]) -> int:
    """A loop may go along any axis of what it reads."""
    return _FREE_TRIPS + max((size for array in feed for size in array.shape), default=0)


def trips_in_file(feed: Iterable[Array]) -> int:
    """More than in the model, which must be the one that decides which values are out of bounds."""
    return 2 * _MOST_COUNTED_TRIPS + max((array.size for array in feed), default=0)


def with_bounded_loops(node: NodeProto, graph: Graph, trips: int) -> NodeProto:
    """A copy whose loops raise an error after so many trips, by reading past the end of a constant."""
    if not any(inner.op_type == "Loop" for inner in walk([node])):
        return node
    copy = NodeProto()
    copy.CopyFrom(node)
    for loop in [inner for inner in walk([copy]) if inner.op_type == "Loop"]:
        count = graph.small_constant(loop.input[0])
        if count is None or count.item() > _MOST_COUNTED_TRIPS:
            body = next(entry.g for entry in loop.attribute if entry.name == "body")
            trip = body.input[0].name
            allowed = numpy_helper.from_array(np.zeros(trips, np.float32))
            body.node.append(helper.make_node("Constant", [], [f"{trip}/allowed"], value=allowed))
            body.node.append(helper.make_node("Gather", [f"{trip}/allowed", trip], [f"{trip}/is_allowed"]))
    return copy


def sizes_in_subgraphs(nodes: Sequence[NodeProto]) -> set[str]:
    """What these nodes read and, inside a subgraph, turn into a size."""
    return {name for node in nodes for name in _sizes_within(node, {name: {name} for name in reads(node)})}


def _sizes_within(node: NodeProto, outer: Mapping[str, set[str]]) -> Iterator[str]:
    """``outer`` has the values from whose content each one is computed."""
    for body in (attribute(node, entry.name) for entry in node.attribute if entry.HasField("g")):
        sources = dict(outer)
        sources |= {info.name: outer.get(name, set()) for info, name in zip(body.input, node.input)}
        for inner in body.node:
            for position in SIZES.get(inner.op_type, ()):
                yield from (source for name in inner.input[position : position + 1] for source in sources.get(name, ()))
            yield from _sizes_within(inner, sources)
            read = () if inner.op_type in SHAPE_READERS else reads(inner)
            sources |= {
                result: {source for name in read for source in sources.get(name, ())} for result in inner.output
            }


def sizes_in_file(file: TfliteGraph, region: Region[int]) -> set[int]:
    """The inputs that the file turns into a size. With a wrong cut, the model may take them for plain numbers."""
    sizes: set[int] = set()
    for step in reversed(region.steps):
        operator = file.operators[step]
        kind, operands = file.kind(operator), indices(operator.inputs)
        sizes.update(operands[position] for position in SIZES_IN_FILE.get(kind, ()) if position < len(operands))
        if kind in UNBOUNDED_IN_FILE and not sizes.isdisjoint(file.flow.steps[step].writes):
            sizes.update(operands)
    return sizes.intersection(region.inputs)
