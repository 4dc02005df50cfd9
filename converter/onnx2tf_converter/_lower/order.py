"""Which nodes of an ONNX graph matter, and in what order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import onnx

from onnx2tf_converter._core.builder import check_node_count
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._limits import MAX_NESTING


def node_name(node: onnx.NodeProto) -> str:
    """Exporters may leave nodes unnamed; their first output is then what a user can search for."""
    return str(node.name or next(filter(None, node.output), ""))


def nested_graphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def refuse_sparse(graph: onnx.GraphProto) -> None:
    if graph.sparse_initializer:
        raise ConversionError("the graph has sparse initializers", hint="Export the weights as dense tensors.")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ConversionError(f"subgraphs and functions nest more than {MAX_NESTING} deep", hint="Flatten the model.")


def check_inlined_size(
    nodes: Iterable[onnx.NodeProto], functions: Mapping[tuple[str, str, str], onnx.FunctionProto], opset: int
) -> None:
    """Refuse before the work starts: a few functions that each call the next twice stand for billions of nodes."""
    counts: dict[object, int] = {}

    def count(node: onnx.NodeProto, depth: int) -> int:
        check_nesting(depth)
        key = (node.domain, node.op_type, node.overload)
        if key in functions and key not in counts:
            counts[key] = sum(count(inner, depth + 1) for inner in functions[key].node)
        nested = (count(inner, depth + 1) for graph in nested_graphs(node) for inner in graph.node)
        return 1 + counts.get(key, 0) + sum(nested)

    total = 0
    for node in nodes:
        try:
            total += count(node, 0)
            check_node_count(total)
        except ConversionError as error:
            raise error._at(node_name(node), str(node.op_type), opset) from None


def _reads(node: onnx.NodeProto) -> list[str]:
    names = list(node.input)
    for graph in nested_graphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        inside = [name for inner in graph.node for name in _reads(inner)] + [value.name for value in graph.output]
        names += [name for name in inside if name not in own]
    return names


def live_nodes(all_nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, in the file's order as far as that is topological."""
    nodes = list(all_nodes)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise InvalidModelError(f"{name!r} is produced twice", node=node_name(node), op_type=node.op_type)
            producers[name] = index
    needs: dict[int, list[int]] = {}
    stack = [producers[name] for name in outputs if name in producers]
    while stack:
        if (index := stack.pop()) not in needs:
            needs[index] = [producers[name] for name in _reads(nodes[index]) if name in producers]
            stack += needs[index]
    placed: dict[int, None] = {}
    opened: set[int] = set()
    stack = sorted(needs, reverse=True)
    while stack:
        index = stack[-1]
        missing = [need for need in needs[index] if need not in placed]
        if missing and index in opened:
            raise InvalidModelError("it depends on itself", node=node_name(nodes[index]), op_type=nodes[index].op_type)
        opened.add(index)
        if missing:
            stack += missing
        else:
            placed[stack.pop()] = None
    return [nodes[index] for index in placed]
