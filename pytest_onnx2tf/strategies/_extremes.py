"""Operators on inputs of their own that are long, empty, or filled with hard values.

Each list holds the operators for which that kind of input is a known way to go wrong.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_onnx2tf.strategies._operators import convolution, table
from pytest_onnx2tf.strategies._operators.entry import Generate
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import BYTE, LIMITS, DrawnShape, DrawnTensor, is_static, require, resized
from pytest_onnx2tf.strategies._values import Fill, HardValues

_ATTEMPTS = 8
_RANKS = (1, 2, 2, 3, 3, 4, 4, 4, 5)

_SELECTING = "Max Min ReduceMax ReduceMin MaxPool GlobalMaxPool Clip Where Relu ArgMax ArgMin TopK Pad"
_EXPONENTIAL = "Softmax Softmax LogSoftmax LogSoftmax ReduceLogSumExp ReduceLogSumExp"
_SATURATING = "Sigmoid Tanh Softplus Softplus Mish Gelu Swish Elu Selu Celu Erf Softsign HardSwish HardSigmoid"
_GROWING = "Exp Sinh Cosh Asinh Acosh Atan Atanh Asin Acos Sin Cos Log Sqrt Reciprocal LeakyRelu PRelu"
_STEPS = "Round Round Floor Ceil Sign Cast Cast ThresholdedRelu Shrink QuantizeLinear NonZero"
_COMPARING = "Equal Less Greater LessOrEqual GreaterOrEqual"
_RANKING = "ArgMax ArgMin TopK Hardmax"
_NORMS = "LayerNormalization InstanceNormalization RMSNormalization GroupNormalization LpNormalization ReduceL2"
_INTEGRAL = "Add Sub Mul Div Div Mod Mod Cast Cast Abs Neg Max Min Clip Where Gather Concat CumSum MatMul BitwiseAnd"
_WINDOWS = "Conv Conv Conv Conv ConvTranspose MaxPool MaxPool AveragePool AveragePool"
_LAYERS = "Conv Conv ConvTranspose MatMul Gemm"
_PICKING = "Where Where Where Trilu Gather GatherElements ScatterND ScatterElements Pad Expand"
_ALONG_AN_AXIS = (
    "Gather Gather GatherElements GatherND ScatterND ScatterElements Slice Slice Split Split Concat Pad Tile Transpose "
    "Reshape MatMul MatMul Gemm Softmax LogSoftmax CumSum ReduceMean ReduceSum ReduceMax GlobalAveragePool Resize "
    "ArgMax ArgMax ArgMin TopK Add Mul PRelu BatchNormalization LayerNormalization InstanceNormalization Range "
    "LSTM GRU NonMaxSuppression Expand Where Einsum ReduceMin ReduceL2 Trilu Flatten"
)
_RICH_IN_ATTRIBUTES = (
    "Resize Resize Resize Resize Resize Resize ConvTranspose ConvTranspose AveragePool AveragePool MaxPool LpPool Pad "
    "Slice LSTM LSTM GRU GRU RNN GridSample GridSample RoiAlign ScatterND ScatterElements GatherND GatherElements LRN "
    "DepthToSpace Einsum Einsum Trilu CumSum TopK Gemm Attention RotaryEmbedding NonMaxSuppression ReverseSequence"
)
_ON_NOTHING = (
    "Concat Concat Concat Add Mul Relu Cast Transpose Reshape Reshape Unsqueeze Shape Size ReduceSum ReduceSum "
    "ReduceProd ReduceL2 MatMul Expand Tile Where Flatten Softmax Sigmoid Equal Squeeze"
)


@dataclass(frozen=True)
class Extreme:
    name: str
    operators: str
    weight: float
    values: Sequence[HardValues] = ()
    shape: Callable[[Sketch, int], DrawnShape] = Sketch.new_shape
    lead: Generate | None = None
    """Adds nodes between the input and the operator."""
    empty: bool = False


def _reals(*bounds: tuple[float, float], fill: Fill = Fill.EVEN) -> list[HardValues]:
    return [HardValues("float32", pair, fill) for pair in bounds]


def _large_integers() -> list[HardValues]:
    """Past what 16 bits, a float, 32 bits and a double hold: neighbours, and values all over the range."""
    found = []
    for dtype, powers in (("int32", (15, 24, 24, 30)), ("int64", (24, 31, 32, 40, 53))):
        for size in (2**power for power in powers):
            found += [HardValues(dtype, pair) for pair in ((size - 3, size + 9), (-size - 9, 3 - size))]
            found.append(HardValues(dtype, (-size * 3 // 2, size * 3 // 2)))
    return found


def _image(g: Sketch, rank: int) -> DrawnShape:
    """Few channels, and room for a large window."""
    require(rank in (3, 4))
    sides = [g.long_side(49 if rank == 4 else 300) for _ in range(rank - 2)]
    return (1, min(g.choose(1, 2, 3), g.max_side), *sides)


def _empty(g: Sketch, rank: int) -> DrawnShape:
    return resized(g.static_shape(rank), g.between(0, rank - 1), 0)


def _emptied(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """Nothing of `x`. A converter may read a size or a bound of 0 as one that was not given."""
    axis = g.axis(x)
    size, out = x.shape[axis], x.moved(resized(x.shape, axis, 0))
    require(is_static(size))
    op_type = g.choose("Slice", "Slice", "Slice", "Split", "Gather", "Tile")
    if op_type == "Slice":
        start = g.choose(0, g.between(0, size), size, size + 2)
        end = g.choose(0, start, g.between(0, start), -size)
        return g.op(op_type, x, out=out, starts=[start], ends=[end], axes=[g.written(axis, x.rank)])
    if op_type == "Split":
        parts = g.shuffled([out, x.moved(x.shape)])
        g.ops(op_type, x, outs=parts, axis=g.written(axis, x.rank), split=[part.shape[axis] for part in parts])
        return out
    if op_type == "Gather":
        return g.op(op_type, x, g.literal([]), out=out, axis=g.written(axis, x.rank))
    return g.op(op_type, x, out=out, repeats=list(resized((1,) * x.rank, axis, 0)))


def _ordinary(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """The hard values are for the other operands."""
    return g.input(x.shape, x.dtype, (-2, 2))


def _at_times_convolved(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """The operator then meets a tensor that the converter holds channels-last."""
    return convolution.conv(g, x) if x.rank in (3, 4) and g.allows("Conv") and g.chance(0.15) else x


_ORDINARY = _reals((-2, 2))
EXTREMES = (
    Extreme("long axis", _ALONG_AN_AXIS, 10, _ORDINARY, Sketch.long_shape, _at_times_convolved),
    Extreme("many attributes", _RICH_IN_ATTRIBUTES, 8, _ORDINARY),
    Extreme("subgraphs", "If Loop Loop Scan", 1.5, _ORDINARY),
    Extreme("many channels", _WINDOWS, 1, _ORDINARY, lambda g, rank: g.long_shape(rank, 1100)),
    Extreme("large window", _WINDOWS, 3, _ORDINARY, _image),
    Extreme("large table", "Gather Gather OneHot", 1, [HardValues("int64", (0, n)) for n in (200, 300, 3000, 70_000)]),
    Extreme(
        "saturating",
        f"{_EXPONENTIAL} {_SATURATING} {_SATURATING} {_GROWING}",
        6,
        _reals((-12, 12), (-120, 120), (-120, 120), (-1e3, 1e3), (-1e4, 1e4), fill=Fill.MAGNITUDES),
    ),
    Extreme(
        "huge",
        f"{_SELECTING} {_STEPS} Softmax Sigmoid Tanh Add Mul ReduceSum",
        2.5,
        _reals((-1e5, 1e5), (-3e7, 3e7), (-1e10, 1e10), (-1e20, 1e20), fill=Fill.MAGNITUDES),
    ),
    Extreme(
        "one sign",
        f"{_SELECTING} {_EXPONENTIAL} MaxPool MaxPool",
        2.5,
        _reals((-3, -1), (1, 3), (-210, -200), (200, 210), (-2e5, -1e5), (-2e10, -1e10)),
    ),
    Extreme(
        "tiny",
        f"{_NORMS} {_NORMS} Log Sqrt Reciprocal Sign Cast Greater Mul Relu",
        2,
        _reals((-3e-3, 3e-3), (-1e-4, 1e-4), (-1e-8, 1e-8)) + _reals((1e-10, 1e-3), fill=Fill.MAGNITUDES),
    ),
    Extreme(
        "ties", f"{_STEPS} {_COMPARING} {_RANKING} {_RANKING} Mod Pow", 4, _reals((-3, 3), (-1, 1), fill=Fill.GRID)
    ),
    Extreme("large integers", f"{_INTEGRAL} {_COMPARING} ReduceMax ReduceSum ArgMax TopK", 4.5, _large_integers()),
    Extreme(
        "whole bytes",
        f"{_INTEGRAL} Pad Relu DequantizeLinear MaxPool ReduceMax",
        0.9,
        [HardValues(n, LIMITS[n]) for n in BYTE],
    ),
    Extreme("pixels", "Cast Cast QuantizeLinear", 0.4, _reals((0, 255), (-128, 127))),
    Extreme("far from zero", "LayerNormalization InstanceNormalization", 0.8, _reals((300, 310))),
    Extreme("scaled weights", _LAYERS, 1.2, _reals((-1e5, 1e5), (-1e-5, 1e-5), (-1e-9, 1e-9))),
    Extreme(
        "regular constants",
        f"{_LAYERS} Add Mul Mul Max Where Concat",
        2,
        _reals((-2, 2), fill=Fill.PRUNED) + _reals((-2, 2), fill=Fill.REPEATED),
        lead=_ordinary,
    ),
    Extreme("not finite", f"IsNaN IsInf IsInf {_PICKING} {_COMPARING}", 2, _reals((-2, 2), fill=Fill.NON_FINITE)),
    Extreme("empty input", _ON_NOTHING, 1.5, _ORDINARY, _empty, empty=True),
    Extreme("emptied", _ON_NOTHING, 2, _ORDINARY, lead=_emptied, empty=True),
)


def add_extreme(g: Sketch, extreme: Extreme | None = None) -> DrawnTensor | None:
    """Add `extreme`, or any, for a few of its operators. The restrictions may leave no way to do so."""
    chosen = extreme or g.rng.choices(EXTREMES, [row.weight for row in EXTREMES])[0]
    operators, result = [name for name in chosen.operators.split() if g.allows(name)], None
    for op_type in [g.one_of(operators) for _ in range(g.choose(1, 2, 2, 3))]:
        tries = (g.attempt(functools.partial(_apply, g, chosen, op_type)) for _ in range(_ATTEMPTS))
        result = next(filter(None, tries), result)
    return result


def _apply(g: Sketch, extreme: Extreme, op_type: str) -> DrawnTensor:
    values, count = g.one_of(extreme.values), len(g.nodes)
    generator = table.named(op_type, g, None, values.dtype)
    rank = g.one_of([rank for rank in _RANKS if rank in generator.ranks and rank in g.space.ranks])
    with g.apart(None if values in _ORDINARY else values, empty=extreme.empty):
        x = g.hard_input(extreme.shape(g, rank), values)
        result = generator.generate(g, extreme.lead(g, x) if extreme.lead else x)
    require(len(g.nodes) > count)
    return result
