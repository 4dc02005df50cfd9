"""Which nodes must stay in float, each with its reason in the user's terms."""

from __future__ import annotations

import fnmatch
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._core import I16, DType
from onnx2tf_converter._errors import OptionError, suggest
from onnx2tf_converter._graph import const_of, shape_of
from onnx2tf_converter._lower.model import CoreModel
from onnx2tf_converter._quantize import nodes
from onnx2tf_converter._quantize.nodes import Range
from onnx2tf_converter._tflite.integer_rules import Scaling

Reasons: TypeAlias = dict[ir.Node, str]

# These make whole numbers, which rounding beforehand would change by 1.
_STEPPED = ("Cast", "Ceil", "Floor", "FloorDiv", "Mod", "Round")
# These magnify the error of some of their operand's values.
_STEEP = ("Cos", "Div", "Log", "Pow", "Sin", "Sqrt")
# Past this a number stands for infinity, and products of scales overflow.
_HUGE = 1e15
# With coarser steps than this before it, a softmax keeps little of its meaning.
_MAX_SOFTMAX_STEP = 1.0
# Parts of an output are of unlike scales from this ratio on.
_UNLIKE = 8
_MAX_CHAINED_PRODUCTS = 5


def named_nodes(core: CoreModel, patterns: Sequence[str]) -> Reasons:
    """Those that `keep_float` names. A node that was folded into another, as a batch norm is, stands for that one."""
    core_nodes = [node for inner in _graph.all_graphs(core.graph) for node in inner]
    known = {node.name or "": node.doc_string or "" for node in core_nodes}
    known |= {name: op_type for name, (op_type, _) in core.source_nodes.items()}
    found: Reasons = {}
    for pattern in patterns:
        names = {name for name, op_type in known.items() if pattern in (name, op_type)}
        names = names or {name for name in known if fnmatch.fnmatchcase(name, pattern)}
        names = names or {name for name, op_type in known.items() if fnmatch.fnmatchcase(op_type, pattern)}
        if not names:
            hint = suggest(pattern, [*sorted(set(known.values())), *known])
            raise OptionError(f"{pattern!r}, in keep_float, matches no node and no operator of the model", hint=hint)
        folded = names.intersection(core.source_nodes).difference(node.name for node in core_nodes)
        results = {result for name in folded for result in core.source_nodes[name][1]}
        chosen = [node for node in core_nodes if node.name in names or _makes_one_of(node, results)]
        found |= dict.fromkeys(chosen, "keep_float names it")
    return found


def _makes_one_of(node: ir.Node, onnx_values: Collection[str]) -> bool:
    return any(origin.name in onnx_values for origin in map(_graph.origin, node.outputs) if origin is not None)


def exact_nodes(graph: ir.Graph) -> Reasons:
    """Those whose results become whole numbers, such as indices and sizes, with no layer of the network between."""
    found: Reasons = {}
    for inner in _graph.all_graphs(graph):
        for node in inner:
            if node.op_type in _STEPPED and nodes.is_real(node.inputs[0]):
                before = _upstream(node, functools.partial(_is_exact_before, node), found)
                found |= dict.fromkeys(before, f"{nodes.label(node)} makes whole numbers of its result")
    return found


def sets_indices(value: ir.Value, exact: Collection[ir.Node]) -> bool:
    """Whether all that the model makes of an input is whole numbers."""
    readers = nodes.readers(value)
    return bool(readers) and all(node in exact or node.op_type == "Cast" for node in readers)


def _is_exact_before(stepped: ir.Node, node: ir.Node) -> bool:
    return node.name == stepped.name or node.op_type not in (*nodes.PRODUCTS, "FakeQuantize")


def _is_a_source(node: ir.Node) -> bool:
    """Whether it is worth its integers, whatever follows it."""
    return node.op_type in (*nodes.PRODUCTS, "FakeQuantize") or nodes.table_of(node) is not None


def _upstream(start: ir.Node, passes: Callable[[ir.Node], bool], known: Collection[ir.Node] = ()) -> Iterator[ir.Node]:
    """The nodes that compute the real operands of `start`, as far back as they pass the test."""
    pending, seen = [start], {start}
    while pending:
        for value in filter(nodes.is_real, pending.pop().inputs):
            node = value and value.producer()
            if node is not None and node not in seen and node not in known and passes(node):
                seen.add(node)
                pending.append(node)
                yield node


def masked_values(graph: ir.Graph, ranges: Mapping[ir.Value, Range], dtype: DType) -> set[ir.Value]:
    """The values that hold a mask: infinite or huge, or so wide before a softmax that the scores would be lost."""

    def width(value: ir.Value) -> float:
        array = const_of(value)
        if array is None:
            low, high = ranges.get(value, (0, 0))
        else:
            low, high = float(array.min(initial=0)), float(array.max(initial=0))
        return math.inf if math.isnan(low + high) else max(high, 0) - min(low, 0)

    operands = (value for node in graph for value in nodes.real_operands(node))
    masked = {value for value in (*ranges, *operands) if width(value) > _HUGE}
    limit = _MAX_SOFTMAX_STEP * 256**dtype.itemsize
    pending = [_graph.required(node) for node in graph if node.op_type == "Softmax"]
    seen = set()
    while pending:
        value = pending.pop()
        if value not in seen and width(value) > limit:
            seen.add(value)
            if (node := value.producer()) is not None and node.op_type not in nodes.PRODUCTS:
                pending += nodes.real_operands(node)
    return masked | seen


def nodes_without_integer_form(graph: ir.Graph, masked: Collection[ir.Value], dtype: DType) -> Reasons:
    """Of the main graph."""
    found: Reasons = {}
    from_sizes = _computed_from_sizes(graph)
    for node in filter(nodes.handles_reals, graph):
        if node.op_type == "FakeQuantize":
            continue
        if (obstacle := _obstacle(node, dtype)) is not None:
            found[node] = obstacle
        elif node in from_sizes:
            found[node] = "it depends only on sizes and constants, which samples do not bound"
        elif any(value in masked for value in (*node.inputs, *node.outputs)):
            found[node] = "its values are too far apart for one scale, as with a mask or infinity"
    _keep_formulas_whole(graph, found)
    _keep_steep_operands(graph, found)
    return found


def _obstacle(node: ir.Node, dtype: DType) -> str | None:
    rule = nodes.rule_of(node)
    if _graph.subgraphs(node):
        return "loops and branches compute in float"
    if rule is None or (dtype == I16 and not rule.int16) or not nodes.real_operands(node):
        return f"there is no {dtype} kernel for {node.op_type} that every runtime gets right"
    rank = max(len(shape_of(value)) for value in (*nodes.real_operands(node), *node.outputs))
    if rule.rank is not None and rank > rule.rank:
        return f"the {dtype} kernel takes no tensor of rank {rank}"
    if node.op_type in nodes.LAYERS:
        stored = [const_of(value) for value in node.inputs[1:] if value is not None]
        if any(array is None for array in stored):
            return "its weights are computed at run time"
        if not all(array is not None and np.abs(array).max(initial=0) < _HUGE for array in stored):
            return "its weights are not finite"
    return None if rule.obstacle is None else rule.obstacle(node, dtype)


def _computed_from_sizes(graph: ir.Graph) -> set[ir.Node]:
    """Such as position encodings and anchor grids. A looked-up embedding is data."""
    data, found = set(graph.inputs), set()
    for node in graph:
        reads_data = not data.isdisjoint(node.inputs) and node.op_type != "Dim"
        if reads_data or _graph.subgraphs(node) or nodes.table_of(node) is not None:
            data.update(node.outputs)
        else:
            found.add(node)
    return found


def _keep_formulas_whole(graph: ir.Graph, found: Reasons) -> None:
    """An ONNX node that is spelt out, and needs float for one step, would lose much and gain nothing by the others."""
    parts = defaultdict(list)
    for node in filter(nodes.handles_reals, graph):
        if not _is_a_source(node):
            parts[node.name].append(node)
    for steps in parts.values():
        lacking = [node for node in steps if nodes.rule_of(node) is None and nodes.is_real(node.inputs[0])]
        reason = found[lacking[0]] if lacking else None
        if reason is None and _longest_chain_of_products(steps) >= _MAX_CHAINED_PRODUCTS:
            reason = "it is spelt out as a long chain of products, whose roundings would add up"
        for node in steps if reason else ():
            found.setdefault(node, reason or "")


def _longest_chain_of_products(steps: Sequence[ir.Node]) -> int:
    depths: dict[ir.Node | None, int] = {}
    for node in steps:
        before = max((depths.get(value.producer(), 0) for value in nodes.real_operands(node)), default=0)
        multiplies = node.op_type == "Mul" and all(const_of(value) is None for value in node.inputs)
        depths[node] = before + 1 if multiplies else before
    return max(depths.values())


def _keep_steep_operands(graph: ir.Graph, found: Reasons) -> None:
    """Such as the variance of a spelt-out norm: whatever only leads up to its square root."""
    steep = {node: nodes.label(node) for node in found if node.op_type in _STEEP}
    for node in reversed(graph):
        readers = [reader for value in nodes.real_results(node) for reader in nodes.readers(value)]
        if not readers or _is_a_source(node) or node in steep:
            continue
        if all(reader in steep for reader in readers):
            steep[node] = steep[readers[0]]
            found.setdefault(node, f"{steep[node]} would magnify its rounding")


def unlike_joins(output: ir.Value, ranges: Mapping[ir.Value, Range]) -> Iterator[ir.Node]:
    """The Concat nodes that make an output from parts of unlike scales, such as boxes and scores."""
    pending = [output]
    while pending:
        node = pending.pop().producer()
        if node is None or nodes.scaling_of(node) not in (Scaling.KEPT, Scaling.SHARED):
            continue
        parts = nodes.real_operands(node)
        sizes = [size for part in parts if (size := max(map(abs, ranges.get(part, (0, 0)))))]
        if node.op_type == "Concat" and sizes and max(sizes) > _UNLIKE * min(sizes):
            yield node
        elif node.op_type != "FakeQuantize":
            pending += dict.fromkeys(parts)


def decoding_nodes(outputs: Sequence[ir.Value], ranges: Mapping[ir.Value, Range]) -> Reasons:
    """A final Concat of unlike scales, and all between it and the last layers."""
    found: Reasons = {}
    for output in outputs:
        for join in unlike_joins(output, ranges):
            found[join] = "it joins parts of unlike scales into an output"
            before = _upstream(join, lambda node: not _is_a_source(node), found)
            found |= dict.fromkeys(before, f"it decodes the parts that {nodes.label(join)} joins")
    return found
