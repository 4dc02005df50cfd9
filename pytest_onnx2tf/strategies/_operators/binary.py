"""Element-wise operators that broadcast."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from pytest_onnx2tf.strategies._operators.entry import LONG_LISTS, OperatorGenerator
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import (
    BOOL,
    FLOAT,
    INTEGER,
    NUMBER,
    REAL,
    WIDE,
    Bounds,
    DrawnShape,
    DrawnTensor,
    Unfit,
    around_zero,
    broadcast,
    is_one,
    is_static,
    require,
    same_shape,
    span,
)

_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
}


def broadcasting_shape(g: Sketch, shape: DrawnShape, *, may_grow: bool = True) -> DrawnShape:
    """A shape that broadcasts with `shape`: per channel, along one axis, a scalar, the same, or a mixture."""
    rank = len(shape)
    kind = g.choose(
        "channel", "channel", "channel", "last", "last", "axis", "scalar", "scalar", "same", "mixed", "mixed"
    )
    if kind == "scalar" or not rank:
        return (1,) * g.choose(0, 0, 0, min(1, rank), rank)
    if kind == "same":
        return shape
    if kind == "mixed":
        sizes = [g.choose(1, g.side() if may_grow and is_one(size) else size) for size in shape]
        return (g.side(1), *sizes) if g.chance(0.15) and may_grow else tuple(sizes[g.between(0, rank - 1) :])
    axis = {"channel": min(1, rank - 1), "last": rank - 1, "axis": g.between(0, rank - 1)}[kind]
    return (*[1] * g.choose(0, 0, axis), shape[axis], *[1] * (rank - 1 - axis))


def fresh_partner(g: Sketch, x: DrawnTensor, bounds: Bounds | None = None, *, may_grow: bool = True) -> DrawnTensor:
    """A constant or an input that broadcasts with `x`, and has nothing else to do with it."""
    shape = broadcasting_shape(g, x.shape, may_grow=may_grow)
    if not is_static(*shape) and g.chance(0.7):
        shape = tuple(size if is_static(size) else 1 for size in shape)
    return g.operand(shape, x.dtype, bounds)


def partner(g: Sketch, x: DrawnTensor, fits: Callable[[DrawnTensor], bool] = lambda _: True) -> DrawnTensor:
    """Like `fresh_partner`, but often a tensor of the graph, which joins two branches."""
    if g.chance(0.03) and fits(x):
        return x
    found = g.existing(
        lambda y: y is not x and y.dtype == x.dtype and fits(y) and broadcast(x.shape, y.shape) is not None
    )
    return found if g.chance(0.4) and found else fresh_partner(g, x)


def joint_shape(first: DrawnTensor, *others: DrawnTensor) -> DrawnShape:
    shape = first.shape
    for other in others:
        wider = broadcast(shape, other.shape)
        if wider is None:
            raise Unfit
        shape = wider
    return shape


def corners(function: Callable[[float, float], float], a: DrawnTensor, b: DrawnTensor) -> Bounds:
    return span(function(m, n) for m in a.bounds for n in b.bounds)


def arithmetic(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    y = partner(g, x)
    a, b = g.shuffled([x, y])
    spread = y.constant and y.spread and x.spread
    return g.op(op_type, a, b, out=x.computed(joint_shape(a, b), corners(_ARITHMETIC[op_type], a, b), spread=spread))


def _divisor(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    low, high = (0.5, 2.0) if x.dtype in REAL else (1, 5)
    return fresh_partner(g, x, (low, high) if g.chance(0.6) or x.dtype == "uint8" else (-high, -low))


def divide(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    if g.chance(0.35):
        b = g.within(x, 0.5 if x.dtype in REAL else 1, 100)
        a = partner(g, b)
    else:
        a, b = x, _divisor(g, x)
    bounds = corners(operator.truediv, a, b)
    out = a.computed(joint_shape(a, b), bounds if a.dtype in REAL else span(map(math.trunc, bounds)))
    return g.op("Div", a, b, out=out)


def modulo(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(x.exact and x.magnitude <= (8 if x.dtype in REAL else math.inf))
    y = _divisor(g, x)
    bounds = (max(-y.magnitude, g.limits[x.dtype][0]), y.magnitude)
    return g.op("Mod", x, y, out=x.computed(joint_shape(x, y), bounds), fmod=1 if x.dtype in REAL else g.maybe(0, 1))


def power(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    if g.chance(0.5) or x.dtype not in REAL:
        degree = g.choose(2, 2, 2, 3, 3, 1, 4, 5, 0)
        exponent = g.literal(degree, x.dtype if g.chance(0.8) else "int64")
        return g.op("Pow", x, exponent, out=x.computed(x.shape, around_zero(x.magnitude**degree)))
    if g.chance(0.15):
        x, base = g.within(x, -4, 4), g.literal(g.choose(2.0, 10.0, 0.5), x.dtype)
        return g.op("Pow", base, x, out=x.computed(x.shape, corners(math.pow, base, x)))
    if g.chance(0.15):
        # A negative base, under whole exponents that may differ along the last axis.
        x, count = g.within(x, -4, -0.25), x.shape[-1] if x.rank and is_static(x.shape[-1]) and g.chance(0.5) else 1
        exponents = g.literal([g.choose(-3, -2, -1, 2, 3) for _ in range(count)], x.dtype, run_time=0.3)
        return g.op("Pow", x, exponents, out=x.computed(joint_shape(x, exponents), around_zero(64)))
    x = g.within(x, 0.25, 8)
    exponent = g.literal(g.choose(0.5, -1.0, -0.5, -2.0, 1.5, 2.5), x.dtype) if g.chance(0.4) else fresh_partner(g, x)
    return g.op("Pow", x, exponent, out=x.computed(joint_shape(x, exponent), corners(math.pow, x, exponent)))


def variadic(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    operands = g.shuffled([x, *(partner(g, x) for _ in range(g.count(1, 1, 2, 2, 3, 0, rarely=LONG_LISTS, odds=0.3)))])
    require(g.opset >= 8 or all(same_shape(x.shape, operand.shape) for operand in operands))
    out = operands[0].moved(joint_shape(*operands), *operands[1:])
    if op_type in ("Sum", "Mean"):
        out = x.computed(out.shape, around_zero(out.magnitude * (len(operands) if op_type == "Sum" else 1)))
    return g.op(op_type, *operands, out=out)


def prelu(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    slope = fresh_partner(g, x, (-1.5, 1.5), may_grow=False)
    return g.op("PRelu", x, slope, out=x.computed(x.shape, around_zero(1.5 * x.magnitude)))


def compare(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(x.clear_of_steps)
    a, b = g.shuffled([x, partner(g, x, lambda y: y.exact) if x.exact else fresh_partner(g, x)])
    return g.op(op_type, a, b, out=DrawnTensor(joint_shape(a, b), "bool", (0, 1)))


def bitwise(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    a, b = g.shuffled([x, partner(g, x)])
    limit = 2 ** int(max(a.magnitude, b.magnitude)).bit_length()
    low, high = g.limits[x.dtype]
    return g.op(op_type, a, b, out=x.computed(joint_shape(a, b), (max(low, -limit), min(high, limit - 1))))


def bit_shift(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    places, direction = fresh_partner(g, x, (0, 3)), g.choose("LEFT", "RIGHT")
    out = x.computed(joint_shape(x, places), (0, x.magnitude * (8 if direction == "LEFT" else 1)))
    return g.op("BitShift", x, places, out=out, direction=direction)


def where(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    condition = g.existing(lambda y: y.dtype == "bool" and broadcast(x.shape, y.shape) is not None)
    if condition is None and g.chance(0.5) and g.allows("Greater") and x.clear_of_steps:
        condition = compare("Greater", g, x)
    condition = condition or g.operand(broadcasting_shape(g, x.shape), "bool", run_time=0.5)
    a, b = g.shuffled([x, partner(g, x)])
    return g.op("Where", condition, a, b, out=a.moved(joint_shape(condition, a, b), b))


_SMALL_TOO = (*REAL, *INTEGER)

OPERATORS = [
    OperatorGenerator("Add", partial(arithmetic, "Add"), _SMALL_TOO, weight=14, names_axes=True),
    OperatorGenerator("Mul", partial(arithmetic, "Mul"), _SMALL_TOO, weight=14, names_axes=True),
    OperatorGenerator("Sub", partial(arithmetic, "Sub"), _SMALL_TOO, weight=3, names_axes=True),
    OperatorGenerator("Div", divide, _SMALL_TOO, weight=2.5, names_axes=True),
    OperatorGenerator("Mod", modulo, ("float32", *INTEGER), weight=0.7),
    OperatorGenerator("Pow", power, NUMBER),
    *(OperatorGenerator(name, partial(variadic, name), NUMBER) for name in ("Max", "Min")),
    *(OperatorGenerator(name, partial(variadic, name), FLOAT, weight=0.9) for name in ("Sum", "Mean")),
    OperatorGenerator("PRelu", prelu, weight=6, names_axes=True),
    *(
        OperatorGenerator(name, partial(compare, name), NUMBER, weight=0.4)
        for name in ("Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    ),
    OperatorGenerator("Equal", partial(compare, "Equal"), ("float32", *WIDE, *BOOL), weight=0.5),
    *(OperatorGenerator(name, partial(bitwise, name), BOOL, weight=3) for name in ("And", "Or", "Xor")),
    *(OperatorGenerator(name, partial(bitwise, name), INTEGER) for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")),
    OperatorGenerator("BitShift", bit_shift, ("uint8",), weight=3),
    OperatorGenerator("Where", where, (*NUMBER, "uint8"), weight=2),
]
