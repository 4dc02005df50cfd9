"""The scale and zero point that each real value is to have, and which nodes can then be integer kernels."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from onnx2tf_converter._core import I8, I16, DType
from onnx2tf_converter._graph import Array, const_of
from onnx2tf_converter._passes.matching import with_constant
from onnx2tf_converter._quantize import nodes
from onnx2tf_converter._quantize.nodes import Range
from onnx2tf_converter._quantize.selection import Reasons
from onnx2tf_converter._tflite.integer_rules import Scaling
from onnx2tf_converter._tflite.kernels.quantized import own_quantization
from onnx2tf_converter._tflite.quantization import Quantization

# Products of three scales must stay within float32.
_MIN_SCALE = 1e-12
# A value takes a reader's scale, to save an operator, if that is no more than this much coarser than its own.
_MAX_COARSENING = 1.5


def covering(span: Range, dtype: DType) -> Quantization:
    """The finest quantization that holds 0 exactly and reaches both ends. The int16 kernels take no zero point."""
    below, above = max(-span[0], 0), max(span[1], 0)
    if max(below, above) < _MIN_SCALE:  # Nothing was seen, as behind a ReLU that no sample opens.
        above = 1.0
    if dtype == I16:
        return Quantization(dtype, as_scale(max(below, above) / 32767))
    if not below or not above:
        return Quantization(dtype, as_scale((below + above) / 255), 127 if below else -128)
    ideal = 255 * below / (below + above)
    choices = {min(max(steps, 1), 254) for steps in (math.floor(ideal), math.ceil(ideal))}
    scale, steps = min((max(below / steps, above / (255 - steps)), steps) for steps in choices)
    return Quantization(dtype, as_scale(scale), steps - 128)


def symmetric(quantization: Quantization) -> Quantization:
    """With the same reach and no zero point."""
    if not quantization.zero_point:
        return quantization
    return Quantization(quantization.dtype, as_scale(max(map(abs, quantization.range)) / quantization.limits[1]))


def covering_constant(array: Array, dtype: DType) -> Quantization:
    """Multiples of one number stay exact."""
    if array.size > 1 and (unit := _common_unit(array)) is not None:
        parts = np.iinfo(dtype).max // round(float(np.abs(array).max()) / unit)
        return Quantization(dtype, as_scale(unit / parts))
    return covering((float(array.min(initial=0)), float(array.max(initial=0))), dtype)


def as_scale(number: float) -> float:
    """As the file will hold it, so that equal scales compare equal."""
    return float(np.float32(max(number, _MIN_SCALE)))


@dataclass
class IntegerPlan:
    integer_nodes: set[ir.Node] = field(default_factory=set)
    floats: Reasons = field(default_factory=dict)
    scales: dict[ir.Value, Quantization] = field(default_factory=dict)
    """What each value should have. A kernel's own rule may overrule it."""


def plan_integers(
    graph: ir.Graph, ranges: Mapping[ir.Value, Range], floats: Reasons, ports: Collection[ir.Value], dtype: DType
) -> IntegerPlan:
    """`ports` are the inputs and outputs that are to be integers."""
    plan = IntegerPlan(floats=dict(floats))
    plan.integer_nodes = {node for node in graph if nodes.handles_reals(node) and node not in floats}
    _choose_scales(graph, ranges, plan, dtype)
    _drop_unscaled(graph, plan)
    _drop_idle_moves(graph, plan, ports)
    return plan


def _choose_scales(graph: ir.Graph, ranges: Mapping[ir.Value, Range], plan: IntegerPlan, dtype: DType) -> None:
    """From the outputs back, so that a value can be made at once in the scale that its readers need."""
    asked: dict[ir.Node, Quantization | None] = {}

    def choose(value: ir.Value, may_clip: bool) -> bool:
        """Returns whether the scale is one that a reader asks for."""
        wishes = [asked.get(reader) for reader in nodes.readers(value)]
        if value.is_graph_output():
            wishes.append(None)
        span = ranges.get(value)
        own = covering(span, dtype) if span is not None and np.isfinite(span).all() else None
        if own is not None and _must_be_symmetric(value, plan.integer_nodes):
            plan.scales[value] = symmetric(own)
            return True
        if len(set(wishes)) == 1 and wishes[0] is not None and (may_clip or own is None):
            chosen: Quantization | None = wishes[0]
        else:
            chosen = next((wish for wish in wishes if wish and own and _serves_as(wish, own)), own)
        if chosen is not None:
            plan.scales[value] = chosen
        return chosen is not None and chosen in wishes

    for node in reversed(graph):
        results = nodes.real_results(node)
        imposed = [choose(value, may_clip=True) for value in results]
        rule = nodes.rule_of(node)
        if node.op_type == "FakeQuantize":
            asked[node] = plan.scales[results[0]] = own_quantization(node)
        elif node in plan.integer_nodes and rule is not None and rule.clamps_early(node):
            scales = {plan.scales.get(value) for value in results}
            shares = rule.scaling is Scaling.SHARED or (rule.scaling is Scaling.KEPT and all(imposed))
            if shares and len(scales) == 1 and (scale := scales.pop()) is not None:
                asked[node] = scale
            elif node.op_type == "Mul" and results[0] in plan.scales:
                asked[node] = _before_scaling(node, plan.scales[results[0]])
            elif dtype == I8 and not any(imposed) and (pair := _around_shift(node, ranges)) is not None:
                asked[node], plan.scales[results[0]] = pair
    for value in filter(nodes.is_real, graph.inputs):
        choose(value, may_clip=_has_own_scale(value))


def _must_be_symmetric(value: ir.Value, integer_nodes: Collection[ir.Node]) -> bool:
    rules = [(nodes.rule_of(reader), position) for reader, position in value.uses() if reader in integer_nodes]
    return any(rule is not None and rule.symmetric == position for rule, position in rules)


def _before_scaling(node: ir.Node, result: Quantization) -> Quantization | None:
    """The operand's scale at which multiplying by one number leaves the integers as they are."""
    found = with_constant(node)
    if found is None or found[1].size != 1 or not found[1].item() > 0 or nodes.bounds_of(node) != nodes.UNBOUNDED:
        return None
    return replace(result, scale=as_scale(result.scale / found[1].item()))


def _around_shift(node: ir.Node, ranges: Mapping[ir.Value, Range]) -> list[Quantization] | None:
    """For the operand and the result of adding a constant: one scale, of which the constant is a multiple.

    A second rounding would move all the zeros of a sparse tensor alike, and the next layer would add their errors up.
    """
    found = with_constant(node) if node.op_type in ("Add", "Sub") else None
    if found is None or nodes.bounds_of(node) != nodes.UNBOUNDED or not {found[0], node.outputs[0]} <= ranges.keys():
        return None
    spans, unit = [ranges[found[0]], ranges[node.outputs[0]]], _common_unit(found[1])
    if unit is None or not (steps := math.floor(unit / max(covering(span, I8).scale for span in spans))):
        return None
    scale = as_scale(unit / steps)
    return [Quantization(I8, scale, min(math.ceil(max(-low, 0) / scale), 255) - 128) for low, _ in spans]


def _common_unit(array: Array) -> float | None:
    """The least magnitude in a constant, if all its entries are that times a small whole number."""
    unit = float(np.abs(array).min(initial=math.inf))
    if not _MIN_SCALE < unit < math.inf:
        return None
    multiples = array / np.float32(unit)
    return unit if np.abs(multiples).max() <= 127 and (multiples == np.rint(multiples)).all() else None


def _has_own_scale(value: ir.Value) -> bool:
    readers = nodes.readers(value)
    while len(readers) == 1 and nodes.scaling_of(readers[0]) is Scaling.KEPT:
        readers = nodes.readers(readers[0].outputs[0])
    return all(reader.op_type == "FakeQuantize" for reader in readers)


def _serves_as(wish: Quantization, own: Quantization) -> bool:
    covers = wish.range[0] <= own.range[0] + wish.scale and wish.range[1] >= own.range[1] - wish.scale
    return covers and wish.scale <= _MAX_COARSENING * own.scale


def _drop_unscaled(graph: ir.Graph, plan: IntegerPlan) -> None:
    """Without calibration, only the values that the model quantizes itself have a scale."""
    scaled = set(plan.scales)
    for node in graph:
        if node not in plan.integer_nodes or node.op_type == "FakeQuantize":
            continue
        rule = nodes.rule_of(node)
        assert rule is not None
        results = nodes.real_results(node)
        needed = [value for value in nodes.real_operands(node) if const_of(value) is None]
        if rule.scaling is not Scaling.KEPT or not rule.clamps_early(node):
            needed += results
        if scaled.issuperset(needed):
            scaled.update(results)
        else:
            plan.integer_nodes.remove(node)
            plan.floats[node] = "the model has no scale for its values, and no calibration samples were given"


def _drop_idle_moves(graph: ir.Graph, plan: IntegerPlan, ports: Collection[ir.Value]) -> None:
    """Where a node only moves or picks float values for a float reader, integers would just add a rounding."""
    integers = {value for value in graph.inputs if value in ports}
    unfed = []
    for node in (node for node in graph if node in plan.integer_nodes):
        moves = nodes.scaling_of(node) in (Scaling.KEPT, Scaling.SHARED, Scaling.NONE)
        starts = node.op_type == "FakeQuantize" or nodes.table_of(node) is not None
        if moves and not starts and integers.isdisjoint(node.inputs):
            unfed.append(node)
        else:
            integers.update(nodes.real_results(node))
    for node in reversed(unfed):
        results = nodes.real_results(node)
        to_float_port = any(value.is_graph_output() and value not in ports for value in results)
        readers = [reader for value in results for reader in nodes.readers(value)]
        if not results or to_float_port or not plan.integer_nodes.issuperset(readers):
            plan.integer_nodes.remove(node)
            plan.floats[node] = "its operands are in float, and rounding them would gain nothing"
