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
from onnx2tf_converter._graph import Array, const_of, shape_of
from onnx2tf_converter._lower.model import CoreModel
from onnx2tf_converter._quantize import nodes
from onnx2tf_converter._quantize.nodes import Range
from onnx2tf_converter._quantize.statistics import Statistics
from onnx2tf_converter._tflite.integer_rules import Scaling

Reasons: TypeAlias = dict[ir.Node, str]

# These make whole numbers, which rounding beforehand would change by 1.
_STEPPED = ("Cast", "Ceil", "Floor", "FloorDiv", "Mod", "Round")
# These magnify the error of some of their operand's values.
_STEEP = ("Cos", "Div", "Log", "Pow", "Sin", "Sqrt")
# In ONNX or in the core graph, these have no arithmetic that another node could take on.
_MOVES = ("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
# Past this a number stands for infinity, and products of scales overflow.
_HUGE = 1e15
# With coarser steps than this before it, a softmax keeps little of its meaning.
_MAX_SOFTMAX_STEP = 1.0
# Finer steps are asked where a mask, and not the scores, makes the range this many times as wide.
_MAX_MASKED_STEP, _MASK_WIDENING = 0.1, 3
_MASK_FILL = -1e4
# That of a signal-to-noise ratio of 23 dB.
_MAX_ATTENTION_NOISE = 0.005
# Parts of an output are of unlike scales from this ratio on.
_UNLIKE = 8
_MAX_CHAINED_PRODUCTS = 5


def named_nodes(core: CoreModel, patterns: Sequence[str]) -> Reasons:
    """Those that `keep_float` names. A node that was folded into another, as a batch norm is, stands for that one."""
    core_nodes = [node for inner in _graph.all_graphs(core.graph) for node in inner]
    known = {node.name or "": node.doc_string or "" for node in core_nodes}
    known |= {name: source.op_type for name, source in core.source_nodes.items()}
    found: Reasons = {}
    for pattern in patterns:
        names = {name for name, op_type in known.items() if pattern in (name, op_type)}
        names = names or {name for name in known if fnmatch.fnmatchcase(name, pattern)}
        names = names or {name for name, op_type in known.items() if fnmatch.fnmatchcase(op_type, pattern)}
        if not names:
            hint = suggest(pattern, [*sorted(set(known.values())), *known])
            raise OptionError(f"{pattern!r}, in keep_float, matches no node and no operator of the model", hint=hint)
        heirs = _heirs(core, core_nodes, names)
        chosen = [node for node in core_nodes if node.name in names or node in heirs]
        found |= dict.fromkeys(chosen, "keep_float names it")
    return found


def _heirs(core: CoreModel, core_nodes: Sequence[ir.Node], names: Collection[str]) -> set[ir.Node]:
    """The nodes that do the work of those named ONNX nodes that have none of their own any more."""
    makers = {origin.name: node for node in core_nodes for origin in map(_graph.origin, node.outputs) if origin}
    computing = {node.name for node in core_nodes if node.op_type not in _MOVES}
    heirs: set[ir.Node] = set()
    data, folded = set(core.input_names), set[str]()
    for name, source in core.source_nodes.items():
        if source.op_type in ("Shape", "Size") or data.isdisjoint(source.inputs):
            continue
        data.update(source.outputs)
        is_gone = name in names and name not in computing and source.op_type not in _MOVES
        if not is_gone and folded.isdisjoint(source.inputs):
            continue
        if name in computing:
            heirs.update(node for node in core_nodes if node.name == name)
        else:
            heirs.update(_before_moves(makers[result]) for result in source.outputs if result in makers)
            folded.update(result for result in source.outputs if result not in makers)
    return heirs


def _before_moves(node: ir.Node) -> ir.Node:
    while node.op_type in _MOVES and (producer := _graph.required(node).producer()) is not None:
        node = producer
    return node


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
            node = None if value is None else value.producer()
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
    steps = 256**dtype.itemsize
    pending = []
    for scores in (_graph.required(node) for node in graph if node.op_type == "Softmax"):
        limit = _MAX_SOFTMAX_STEP * steps
        if width(scores) > _MAX_MASKED_STEP * steps and _is_widened_by_a_mask(scores, width):
            limit = min(limit, width(scores) / _MASK_WIDENING)
        pending.append((scores, limit))
    seen = set()
    while pending:
        value, limit = pending.pop()
        if value not in seen and width(value) > limit:
            seen.add(value)
            if (node := value.producer()) is not None and node.op_type not in nodes.PRODUCTS:
                pending += [(operand, limit) for operand in nodes.real_operands(node)]
    return masked | seen


def _is_widened_by_a_mask(scores: ir.Value, width: Callable[[ir.Value], float]) -> bool:
    """A finite one, such as -100 or -10000."""
    node = scores.producer()
    while node is not None and nodes.scaling_of(node) is Scaling.KEPT:
        node = _graph.required(node).producer()
    if node is None or node.op_type not in ("Add", "Sub", "Where"):
        return False
    computed = [value for value in nodes.real_operands(node) if const_of(value) is None]
    return any(width(value) * _MASK_WIDENING < width(scores) for value in computed)


def coarse_attention(graph: ir.Graph, statistics: Mapping[ir.Value, Statistics], dtype: DType) -> Reasons:
    """A softmax and the product that reads it, where many small weights would be lost in the kernel's fixed steps."""
    found: Reasons = {}
    for softmax in (node for node in graph if node.op_type == "Softmax" and node.outputs[0] in statistics):
        rule, (weights,) = nodes.rule_of(softmax), softmax.outputs
        assert rule is not None
        assert rule.fixed is not None
        products = list(_products_after(weights))
        if products and statistics[weights].rounding_noise(rule.fixed[dtype]) > _MAX_ATTENTION_NOISE:
            reason = f"the weights from {nodes.label(softmax)} are too small for the {dtype} kernel's fixed steps"
            found |= dict.fromkeys([softmax, *products], reason)
    return found


def _products_after(value: ir.Value) -> Iterator[ir.Node]:
    for reader in nodes.readers(value):
        if reader.op_type == "BatchMatMul":
            yield reader
        elif nodes.scaling_of(reader) is Scaling.KEPT:
            yield from _products_after(reader.outputs[0])


def unroundable_weights(node: ir.Node, weights: Array, mode: str) -> str | None:
    """Why this precision cannot stand for a node's weights, if it cannot."""
    if mode == "float16":
        is_faint = 0 < max(weights.max(), -weights.min()) < np.finfo(np.float16).tiny
        return "its weights are too small for float16" if is_faint else None
    if not np.isfinite(np.ptp(weights)):
        return "its weights are not finite"
    if node.op_type == "Gather" and weights.min() <= _MASK_FILL:
        return "its table holds a mask, beside which the other values would be lost"
    return None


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
    if node.op_type in ("InterfaceCast", "RoundToBfloat", "RoundToHalf"):
        return "it converts to or from another float type"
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
