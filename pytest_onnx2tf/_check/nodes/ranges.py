"""Which numbers each value of a model can hold, whatever its inputs are.

A converter may rely on this, and drop a Relu after a Sigmoid. So hard values stay within these ranges. An operator
without a rule can give anything.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, numpy_helper

from pytest_onnx2tf._source.graph import SELECTING, Graph, attribute

_INF = math.inf
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_LARGE_WEIGHT = 1 << 16
_LAYERS = ("Conv", "Gemm", "MatMul", "LayerNormalization")
_BYTES = {TensorProto.BOOL: (0, 1), TensorProto.UINT8: (0, 255), TensorProto.INT8: (-128, 127)}


@dataclass(frozen=True)
class Range:
    low: float = -_INF
    high: float = _INF
    whole: bool = False
    """Whole numbers only, whatever the type."""


Rule = Callable[[NodeProto, Sequence[Range]], Range]
ANY = Range()


def _hull(ranges: Sequence[Range]) -> Range:
    return Range(min(r.low for r in ranges), max(r.high for r in ranges), all(r.whole for r in ranges))


def _corners(combine: Callable[[float, float], float]) -> Rule:
    def rule(node: NodeProto, ranges: Sequence[Range]) -> Range:
        result = ranges[0]
        for other in ranges[1:]:
            ends = [combine(a, b) for a, b in itertools.product((result.low, result.high), (other.low, other.high))]
            ends = [end for end in ends if not math.isnan(end)] or [-_INF, _INF]
            result = Range(min(ends), max(ends), result.whole and other.whole)
        return result

    return rule


def _rising(function: Callable[[np.float64], float], *, whole: bool = False) -> Rule:
    def rule(node: NodeProto, ranges: Sequence[Range]) -> Range:
        with np.errstate(all="ignore"):
            low, high = (float(function(np.float64(end))) for end in (ranges[0].low, ranges[0].high))
        return Range(low, high, whole) if low <= high else ANY

    return rule


def _always(low: float, high: float, *, whole: bool = False) -> Rule:
    return lambda node, ranges: Range(low, high, whole)


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0.0


def _product(node: NodeProto, ranges: Sequence[Range]) -> Range:
    result = _corners(_times)(node, ranges)
    return replace(result, low=max(0.0, result.low)) if node.input[0] == node.input[1] else result


def _quotient(node: NodeProto, ranges: Sequence[Range]) -> Range:
    top, bottom = (Range(1, 1), ranges[0]) if node.op_type == "Reciprocal" else ranges
    if bottom.low < 0 < bottom.high or bottom.low == bottom.high == 0:
        return ANY
    sign = 1 if bottom.high > 0 else -1
    ends = [1 / end if end else sign * _INF for end in (bottom.high, bottom.low)]
    return _corners(_times)(node, [top, Range(min(ends), max(ends))])


def _magnitude(node: NodeProto, ranges: Sequence[Range]) -> Range:
    (data,) = ranges
    return Range(max(0.0, data.low, -data.high), max(-data.low, data.high), data.whole)


def _power(node: NodeProto, ranges: Sequence[Range]) -> Range:
    base, exponent = ranges
    even = exponent.low == exponent.high and exponent.low % 2 != 1
    return Range(0, _INF) if base.low >= 0 or even else ANY


def _clip(node: NodeProto, ranges: Sequence[Range]) -> Range:
    bounds = [float(attribute(node, "min", -_INF)), float(attribute(node, "max", _INF))]
    limits = [Range(bound, bound, math.isinf(bound)) for bound in bounds]
    for position, name in enumerate(node.input[1:]):
        if name:
            limits[position] = ranges[position + 1]
    return _corners(min)(node, [_corners(max)(node, [ranges[0], limits[0]]), limits[1]])


def _sum(node: NodeProto, ranges: Sequence[Range]) -> Range:
    data = ranges[0]
    return Range(0 if data.low >= 0 else -_INF, 0 if data.high <= 0 else _INF, data.whole)


def _cast(node: NodeProto, ranges: Sequence[Range]) -> Range:
    data, kind = ranges[0], attribute(node, "to")
    if kind in _FLOATS:
        return data
    if kind in _BYTES:
        return Range(*_BYTES[kind], whole=True)
    return _rising(np.trunc, whole=True)(node, ranges)


def _padded(node: NodeProto, ranges: Sequence[Range]) -> Range:
    number = float(attribute(node, "value", 0))
    return _hull([ranges[0], ranges[2] if any(node.input[2:3]) else Range(number, number, number.is_integer())])


def _resized(node: NodeProto, ranges: Sequence[Range]) -> Range:
    return ANY if attribute(node, "mode") == b"cubic" else _hull([ranges[0], Range(0, 0)])


def _gated(node: NodeProto, ranges: Sequence[Range]) -> Range:
    """The input times a gate from 0 to 1, which shuts before the product falls to -0.4."""
    return Range(max(min(ranges[0].low, 0), -0.4), max(ranges[0].high, 0))


def _leaky(node: NodeProto, ranges: Sequence[Range]) -> Range:
    data, slope = ranges[0], attribute(node, "alpha", 0.01)
    ends = [end if end > 0 else _times(end, slope) for end in (data.low, data.high, np.clip(0, data.low, data.high))]
    return Range(min(ends), max(ends))


def _magnitudes(graph: Graph, name: str) -> NDArray[np.float64] | None:
    """Of a stored weight, unless it is so large that the bound would say little."""
    weight = graph.initializers.get(name)
    if weight is None or math.prod(weight.dims) > _LARGE_WEIGHT:
        return None
    return np.abs(numpy_helper.to_array(weight).astype(np.float64))


def _of_layer(graph: Graph, node: NodeProto, data: Range) -> Range:
    """A bound for a layer with stored weights: for a normalization always, for the others if their input has one."""
    reach = max(-data.low, data.high)
    if node.op_type != "LayerNormalization" and reach == _INF:
        return ANY
    weights, *biases = (_magnitudes(graph, name) for name in node.input[1:] if name)
    if weights is None or not weights.size or any(bias is None for bias in biases):
        return ANY
    if node.op_type == "LayerNormalization":
        # A scale that is broadcast does not tell how many values are normalized together.
        is_whole_row = attribute(node, "axis", -1) == -1 and weights.shape[-1:] > (1,)
        bound = math.sqrt(weights.shape[-1]) * weights.max() if is_whole_row else _INF
    elif node.op_type == "Conv" or attribute(node, "transB", 0):
        bound = reach * weights.reshape(len(weights), -1).sum(1).max()
    else:
        bound = reach * weights.sum(-2 if weights.ndim > 1 else 0).max()
    bound *= abs(attribute(node, "alpha", 1))
    bound += sum(abs(attribute(node, "beta", 1)) * bias.max(initial=0) for bias in biases if bias is not None)
    return Range(-float(bound), float(bound)) if bound < _INF else ANY


def _each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_RULES: Mapping[str, Rule] = {
    **dict.fromkeys(SELECTING, lambda node, ranges: ranges[0]),
    **_each("MaxPool GlobalMaxPool ReduceMax ReduceMin TopK DepthToSpace SpaceToDepth Compress", lambda _, r: r[0]),
    **_each("AveragePool GlobalAveragePool ReduceMean Trilu", lambda _, r: _hull([r[0], Range(0, 0)])),
    **_each("Softmax Sigmoid HardSigmoid", _always(0, 1)),
    **_each("Tanh Erf Sin Cos Softsign", _always(-1, 1)),
    **_each("Softplus Cosh ReduceL1 ReduceL2 ReduceSumSquare LpPool GlobalLpPool Acos Acosh", _always(0, _INF)),
    **_each("Less LessOrEqual Greater GreaterOrEqual Equal Not And Or Xor IsNaN IsInf", _always(0, 1, whole=True)),
    **_each("ArgMax ArgMin NonZero NonMaxSuppression Shape Size", _always(0, _INF, whole=True)),
    **_each("ReduceSum CumSum", _sum),
    **_each("Div Reciprocal", _quotient),
    **_each("Add Sum", _corners(lambda a, b: a + b)),
    **_each("Resize Upsample", _resized),
    "Sub": _corners(lambda a, b: a - b),
    "Mul": _product,
    "Max": _corners(max),
    "Min": _corners(min),
    "Neg": lambda _, r: Range(-r[0].high, -r[0].low, r[0].whole),
    "Relu": lambda node, r: _corners(max)(node, [r[0], Range(0, 0, whole=True)]),
    "Abs": _magnitude,
    "Pow": _power,
    "Clip": _clip,
    "Cast": _cast,
    "Pad": _padded,
    "Concat": lambda _, ranges: _hull(ranges),
    "Where": lambda _, ranges: _hull(ranges[1:]),
    "Exp": _rising(np.exp),
    "Sqrt": _rising(lambda x: np.sqrt(np.maximum(x, 0))),
    "Floor": _rising(np.floor, whole=True),
    "Ceil": _rising(np.ceil, whole=True),
    "Round": _rising(np.rint, whole=True),
    "Sign": _rising(np.sign, whole=True),
    "Hardmax": _always(0, 1, whole=True),
    "LogSoftmax": _always(-_INF, 0),
    "LpNormalization": _always(-1, 1),
    **_each("Atan Asin", _always(-math.pi / 2, math.pi / 2)),
    **_each("Gelu HardSwish Mish", _gated),
    "LeakyRelu": _leaky,
}


def value_ranges(graph: Graph, inputs: Mapping[str, Range]) -> dict[str, Range]:
    """By value, for those that are not ``ANY``."""
    found = dict(inputs)

    def range_of(name: str) -> Range:
        if name not in found:
            constant = graph.small_constant(name)
            plain = constant is not None and constant.size and constant.dtype.kind in "fiub"
            found[name] = _range_of_constant(constant) if constant is not None and plain else ANY
        return found[name]

    for node in graph.nodes:
        if node.domain not in ("", "ai.onnx"):
            continue
        if node.op_type in _LAYERS:
            found[node.output[0]] = _of_layer(graph, node, range_of(node.input[0]))
        elif rule := _RULES.get(node.op_type):
            results = node.output if node.op_type == "Split" else node.output[:1]
            found |= dict.fromkeys(results, rule(node, [range_of(name) for name in node.input]))
    return found


def _range_of_constant(constant: np.ndarray) -> Range:
    low, high = float(constant.min()), float(constant.max())
    whole = constant.dtype.kind != "f" or bool((np.rint(constant) == constant).all())
    return Range(low, high, whole) if low <= high else ANY
