"""Branches and loops. A TFLite subgraph sees only its inputs, so what it captures is passed to it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import attr, shape_of
from onnx2tf_converter._tflite.kernels.common import ANY_RANK, ARITHMETIC, STORABLE, direct
from onnx2tf_converter._tflite.writer import Kernel, SubgraphWriter, options


def _mark_dynamic(subgraph: SubgraphWriter, flag: ir.Value) -> None:
    """Add a tensor whose size is data. IF and WHILE then take their general path, which resizes and copies results."""
    bounds = [np.array(0, np.int32), subgraph.int32(flag), np.array(1, np.int32)]
    subgraph.op("RANGE", bounds, [subgraph.temp([None], ir.DataType.INT32)])


def _has_constant_output(graph: ir.Graph, inputs: Sequence[ir.Value]) -> bool:
    varying = set(inputs)
    for node in graph:
        if _graph.subgraphs(node) or varying.intersection(node.inputs):
            varying.update(node.outputs)
    return not varying.issuperset(graph.outputs)


def _branch(out: SubgraphWriter, graph: ir.Graph, fixed: Sequence[ir.Value], dynamic: Sequence[ir.Value]) -> int:
    """IF prepares both branches, and the sizes at hand may suit only the one that runs.

    The runtime puts off preparing whatever follows a tensor whose shape is data, so the branch takes each dynamic
    tensor along with its shape, and starts by reshaping the one to the other.
    """
    branch = SubgraphWriter(out.model)
    given = [out.temp(value) for value in dynamic]
    shapes = [out.temp([len(shape_of(value))], ir.DataType.INT32) for value in dynamic]
    for source, shape, value in zip(given, shapes, dynamic):
        branch.reshape(source, shape, value)
    if _has_constant_output(graph, [*fixed, *dynamic]):
        # The runtime folds such an output, and with fixed sizes IF then frees its memory twice on a second run.
        _mark_dynamic(branch, fixed[0])
    branch.write(graph, [*fixed, *given, *shapes], list(graph.outputs))
    return branch.index


def _if(out: SubgraphWriter, node: ir.Node) -> None:
    # The condition goes first, for a branch that has to be marked as dynamic.
    captured = list(dict.fromkeys([_graph.required(node), *_graph.captured(node)]))
    fixed = [value for value in captured if all(isinstance(size, int) for size in shape_of(value))]
    dynamic = [value for value in captured if value not in fixed]
    then, otherwise = (_branch(out, attr(node, name), fixed, dynamic) for name in ("then_branch", "else_branch"))
    operands = [node.inputs[0], *fixed, *dynamic, *map(out.shape, dynamic)]
    out.op("IF", operands, node.outputs, options("If", thenSubgraphIndex=then, elseSubgraphIndex=otherwise))


def _while(out: SubgraphWriter, node: ir.Node) -> None:
    graph, captured = attr(node, "body"), _graph.captured(node)
    inputs = [*graph.inputs, *captured]
    test = out.model.add_subgraph([], inputs, inputs[:1])
    body = SubgraphWriter(out.model)
    if any(shape_of(before) != shape_of(after) for before, after in zip(graph.inputs, graph.outputs)):
        # Left to guess from the first iteration, WHILE fails on a vector that grows from no element to one.
        _mark_dynamic(body, inputs[0])
    body.write(graph, inputs, list(graph.outputs))
    # The runtime does not copy a tensor that is both an input of the body and the matching output.
    body.table.outputs += body.table.inputs[len(graph.inputs) :]
    chosen = options("While", condSubgraphIndex=test, bodySubgraphIndex=body.index)
    out.op("WHILE", [*node.inputs, *captured], [*node.outputs, *map(out.temp, captured)], chosen)


KERNELS = {
    "If": Kernel(_if, STORABLE, ANY_RANK),
    "UpdateSlice": Kernel(direct("DYNAMIC_UPDATE_SLICE"), ARITHMETIC, 2),
    "While": Kernel(_while, STORABLE, ANY_RANK),
}
