"""The range of real numbers that each tensor's integers are to cover."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._core import I8, DType
from onnx2tf_converter._graph import Array, const_of
from onnx2tf_converter._passes.matching import producer_of, with_constant
from onnx2tf_converter._quantize import nodes
from onnx2tf_converter._quantize.nodes import UNBOUNDED, Range
from onnx2tf_converter._quantize.statistics import Statistics
from onnx2tf_converter._tflite.integer_rules import Scaling
from onnx2tf_converter._tflite.kernels.quantized import own_quantization

RangeRule: TypeAlias = Callable[[Array, Array, Range, int], Range]
"""Narrows a range, given the sorted values in it, their counts, and the number of steps."""

_SHRINKAGES = np.geomspace(1, 1 / 16, 41)


def _whole(values: Array, counts: Array, extremes: Range, steps: int) -> Range:
    return extremes


def _without_tails(share: float, values: Array, counts: Array, extremes: Range, steps: int) -> Range:
    below = np.cumsum(counts) / counts.sum()
    first, last = np.searchsorted(below, [share, 1 - share])
    low = extremes[0] if first == 0 else values[first]
    high = extremes[1] if last >= len(values) - 1 else values[last]
    return float(low), float(high)


def _least_error(values: Array, counts: Array, extremes: Range, steps: int) -> Range:
    """The least squared error of rounding and clipping together."""
    lows, highs = min(extremes[0], 0) * _SHRINKAGES, max(extremes[1], 0) * _SHRINKAGES
    below = np.square(np.maximum(lows[:, None] - values, 0)) @ counts
    above = np.square(np.maximum(values - highs[:, None], 0)) @ counts
    rounding = np.square((highs - lows[:, None]) / steps) / 12 * counts.sum()
    row, column = np.unravel_index(np.argmin(below[:, None] + above + rounding), rounding.shape)
    return float(lows[row]), float(highs[column])


# No rule wins on every model. Where two do equally well, the earlier is taken.
RULES: dict[str, RangeRule] = {
    "least and greatest value": _whole,
    "least squared error": _least_error,
    "99.999th percentile": functools.partial(_without_tails, 1e-5),
    "99.99th percentile": functools.partial(_without_tails, 1e-4),
    "99.9th percentile": functools.partial(_without_tails, 1e-3),
}


def calibrated_ranges(
    graph: ir.Graph, statistics: Mapping[ir.Value, Statistics], rule: RangeRule, dtype: DType
) -> dict[ir.Value, Range]:
    """The model's inputs and outputs keep their whole range: an app would see them clipped."""
    interface = {*graph.inputs, *graph.outputs}
    for node in reversed(graph):
        if nodes.scaling_of(node) in (Scaling.KEPT, Scaling.SHARED) and interface.intersection(node.outputs):
            interface.update(nodes.real_operands(node))
    telling, ranges = telling_ranges(graph, dtype), {}
    for value, seen in statistics.items():
        bounds = telling.get(value, UNBOUNDED)
        extremes = _clamped(seen.range, bounds)
        if seen.samples and value not in interface and rule is not _whole and np.isfinite(seen.range).all():
            values, counts = seen.histogram()
            extremes = rule(np.clip(values, *bounds), counts, extremes, 256**dtype.itemsize - 1)
        ranges[value] = extremes
    return ranges


def _clamped(span: Range, bounds: Range) -> Range:
    low, high = (min(max(end, bounds[0]), bounds[1]) for end in span)
    return low, high


def _union(spans: Iterable[Range]) -> Range:
    lows, highs = zip(*spans)
    return min(lows), max(highs)


def telling_ranges(graph: ir.Graph, dtype: DType) -> dict[ir.Value, Range]:
    """For each computed value, the range beyond which all values are the same to its readers."""
    # Past this, a sigmoid is within half a step of 0 or 1.
    flat = 6.3 if dtype == I8 else 11.1
    telling: dict[ir.Value, Range] = {}
    for node in reversed(graph):
        for value in nodes.real_results(node):
            if not value.is_graph_output() and (readers := nodes.readers(value)):
                telling[value] = _union(_told_apart(reader, value, telling, flat) for reader in readers)
    return telling


def _told_apart(reader: ir.Node, x: ir.Value, telling: Mapping[ir.Value, Range], flat: float) -> Range:
    rule = nodes.rule_of(reader)
    if rule is None or x not in nodes.real_operands(reader):
        return UNBOUNDED
    after = _union(telling.get(result, UNBOUNDED) for result in reader.outputs)
    low, high = _clamped(after, nodes.bounds_of(reader))
    if rule.scaling in (Scaling.KEPT, Scaling.SHARED) and rule.clamps_early(reader):
        return low, high
    found = with_constant(reader) if reader.op_type == "Add" else None
    match reader.op_type:
        case "Sigmoid":
            return -flat, flat
        case "Tanh":
            return -flat / 2, flat / 2
        case "Elu" | "Gelu":
            return -flat, math.inf
        case "Add" if found is not None and np.isfinite(found[1]).all():
            return low - float(found[1].max()), high - float(found[1].min())
        case "Mul" if (factors := _positive_factors(reader, x)) is not None:
            return float((low / factors).min()), float((high / factors).max())
        case "Mul":
            return _zero_below(_other_operand(reader, x), x, flat), math.inf
    return UNBOUNDED


def _other_operand(node: ir.Node, value: ir.Value) -> ir.Value:
    return _graph.required(node, 1 if node.inputs[0] is value else 0)


def _zero_below(gate: ir.Value, x: ir.Value, flat: float) -> float:
    """The value of `x` below which `gate` is 0, if it is the gate of a swish or a hard-swish of `x`."""
    node = producer_of(gate, "Add", "Sigmoid")
    if node is None:
        return -math.inf
    if node.op_type == "Sigmoid":
        operand, limit = _graph.required(node), -flat
    elif (found := with_constant(node)) is not None and nodes.bounds_of(node)[0] == 0:
        operand, limit = found[0], -float(found[1].max())
    else:
        return -math.inf
    if operand is x:
        return limit
    scaled = producer_of(operand, "Mul")
    factors = None if scaled is None else _positive_factors(scaled, x)
    return -math.inf if factors is None else float((limit / factors).min())


def _positive_factors(product: ir.Node, x: ir.Value) -> Array | None:
    found = with_constant(product)
    if found is None or found[0] is not x or not found[1].size:
        return None
    return found[1] if found[1].min() > 0 and found[1].max() < math.inf else None


def implied_ranges(graph: ir.Graph) -> dict[ir.Value, Range]:
    """Without samples: the ranges inside an ONNX node that follow from the model's own scales before it."""
    known: dict[ir.Value, Range] = {}
    inner: dict[ir.Value, Range] = {}

    def range_of(value: ir.Value) -> Range | None:
        array = const_of(value)
        return known.get(value) if array is None or not array.size else (float(array.min()), float(array.max()))

    for node in graph:
        spans = [span for span in map(range_of, nodes.real_operands(node)) if span is not None]
        if node.op_type == "FakeQuantize":
            known[node.outputs[0]] = own_quantization(node).range
        elif spans and len(spans) == len(nodes.real_operands(node)) and (span := _implied(node, spans)) is not None:
            for value in nodes.real_results(node):
                known[value] = _clamped(span, nodes.bounds_of(node))
                if all(reader.name == node.name for reader in nodes.readers(value)) and not value.is_graph_output():
                    inner[value] = known[value]
    return inner


def _implied(node: ir.Node, operands: list[Range]) -> Range | None:
    arithmetic = {"Add": np.add, "Mul": np.multiply, "Sub": np.subtract}.get(node.op_type)
    if arithmetic is not None:
        corners = arithmetic.outer(*operands)
        return float(corners.min()), float(corners.max())
    if nodes.scaling_of(node) is Scaling.FIXED:
        return -1.0, 1.0
    return _union(operands) if nodes.scaling_of(node) in (Scaling.KEPT, Scaling.SHARED) else None
