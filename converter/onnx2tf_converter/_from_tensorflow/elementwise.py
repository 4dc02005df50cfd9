"""Elementwise operators."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx2tf_converter._from_tensorflow.builder import BOOL, F32, I32, I64, OnnxBuilder, Spec, Value


def widened(g: OnnxBuilder, compute: Callable[..., Value], *operands: Value) -> Value:
    """Runtimes have few kernels for small integers, and narrowing a wider result wraps as those would."""
    dtype = operands[0].dtype
    if dtype.kind == "f" or dtype in (I32, I64, np.uint64):
        return compute(*operands)
    result = compute(*(g.cast(x, I64 if dtype == np.uint32 else I32) for x in operands))
    return result if result.dtype == BOOL else g.cast(result, dtype)


def _same(op_type: str, **attributes: Any) -> Callable[..., Value]:
    return lambda g, *operands: getattr(g, op_type)(*operands, **attributes)


def _arithmetic(op_type: str, **attributes: Any) -> Callable[..., Value]:
    return lambda g, *operands: widened(g, functools.partial(getattr(g, op_type), **attributes), *operands)


def _first(g: OnnxBuilder, x: Any) -> Any:
    return x


def Cast(g: OnnxBuilder, x: Value, *, results: Sequence[Spec]) -> Value:
    return g.cast(x, results[0].dtype)


def AddN(g: OnnxBuilder, terms: Sequence[Value]) -> Value:
    return functools.reduce(functools.partial(_arithmetic("Add"), g), terms)


def BiasAdd(g: OnnxBuilder, x: Value, bias: Value, *, data_format: str) -> Value:
    return x + (bias if data_format == "NHWC" else g.reshape(bias, [-1, *[1] * (x.rank - 2)]))


def Relu(g: OnnxBuilder, x: Value) -> Value:
    return g.Relu(x) if x.dtype.kind == "f" else widened(g, lambda wide: g.Max(wide, 0), x)


def LeakyRelu(g: OnnxBuilder, x: Value, *, alpha: float) -> Value:
    return g.LeakyRelu(x, alpha=alpha)


def ClipByValue(g: OnnxBuilder, x: Value, low: Value, high: Value) -> Value:
    return widened(g, lambda x, low, high: g.Max(g.Min(x, high), low), x, low, high)


def Log1p(g: OnnxBuilder, x: Value) -> Value:
    # Near 0, the second term is what rounding took from 1 + x.
    total = x + 1
    return g.Log(total) - g.Where(g.Less(g.Abs(x), 0.5), (total - 1 - x) / total, 0)


def Expm1(g: OnnxBuilder, x: Value) -> Value:
    # Unlike exp(x) - 1, this keeps its digits near 0.
    return g.Tanh(x * 0.5) * (g.Exp(x) + 1)


def Atan2(g: OnnxBuilder, y: Value, x: Value) -> Value:
    def is_negative(value: Value) -> Value:
        return g.Or(g.Less(value, 0), g.Less(g.Reciprocal(value), 0))  # -0.0 counts.

    ratio = g.Where(g.And(g.IsInf(x), g.IsInf(y)), g.Sign(x) * g.Sign(y), y / x)
    angle = g.Atan(g.Where(g.And(g.Equal(x, 0), g.Equal(y, 0)), 0, ratio))
    half_turn = g.Where(is_negative(y), np.array(-math.pi, x.dtype), math.pi)
    return angle + g.Where(is_negative(x), half_turn, 0)


def Pow(g: OnnxBuilder, base: Value, exponent: Value) -> Value:
    return widened(g, g.Pow, base, exponent)


def FloorMod(g: OnnxBuilder, a: Value, b: Value) -> Value:
    if a.dtype.kind != "f":
        return widened(g, g.Mod, a, b)
    rest = g.Mod(a, b, fmod=1)
    return g.Where(g.Less(g.Sign(rest) * g.Sign(b), 0), rest + b, rest)


def FloorDiv(g: OnnxBuilder, a: Value, b: Value) -> Value:
    def floored(a: Value, b: Value) -> Value:
        quotient = a / b
        rest = a - quotient * b
        return quotient - g.cast(g.And(g.Not(g.Equal(rest, 0)), g.Xor(g.Less(rest, 0), g.Less(b, 0))), a.dtype)

    return g.Floor(a / b) if a.dtype.kind == "f" else widened(g, floored, a, b)


def TruncateDiv(g: OnnxBuilder, a: Value, b: Value) -> Value:
    quotient = widened(g, g.Div, a, b)
    return g.Sign(quotient) * g.Floor(g.Abs(quotient)) if a.dtype.kind == "f" else quotient


def TruncateMod(g: OnnxBuilder, a: Value, b: Value) -> Value:
    # Not Mod with fmod=1 for integers, which ONNX Runtime computes in floating point.
    return g.Mod(a, b, fmod=1) if a.dtype.kind == "f" else widened(g, lambda a, b: a - a / b * b, a, b)


def SquaredDifference(g: OnnxBuilder, a: Value, b: Value) -> Value:
    difference = a - b
    return difference * difference


def SelectV2(g: OnnxBuilder, condition: Value, a: Value, b: Value) -> Value:
    if a.dtype == BOOL:
        return g.Or(g.And(condition, a), g.And(g.Not(condition), b))
    return widened(g, functools.partial(g.Where, condition), a, b)


def Select(g: OnnxBuilder, condition: Value, a: Value, b: Value) -> Value:
    if condition.rank == 1 and a.rank > 1:
        condition = g.Unsqueeze(condition, list(range(1, a.rank)))
    return SelectV2(g, condition, a, b)


def _rounding(op_type: str) -> Callable[..., Value]:
    return lambda g, x: getattr(g, op_type)(x) if x.dtype.kind == "f" else x


def _test(op_type: str) -> Callable[..., Value]:
    """Before opset 20, IsInf takes no float16."""
    return lambda g, x: getattr(g, op_type)(g.cast(x, F32) if x.dtype == np.float16 else x)


_FLOAT_UNARY = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Elu Erf Exp Log Selu Sigmoid Sin Sinh Softplus Softsign"
_COPIES = "CheckNumerics CheckNumericsV2 EnsureShape Identity IdentityN PreventGradient ReadVariableOp Snapshot"

OTHERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys([*_COPIES.split(), "PlaceholderWithDefault", "StopGradient"], _first),
    **{name: _same(name) for name in (*_FLOAT_UNARY.split(), "Reciprocal", "Sqrt", "Tan", "Tanh")},
    **{name: _same(name) for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")},
    **{
        name: _arithmetic(name)
        for name in ("Abs", "Add", "Div", "Equal", "Greater", "Less", "Mul", "Neg", "Sign", "Sub")
    },
    **{name: _rounding(name) for name in ("Ceil", "Floor", "Round")},
    "AddV2": _arithmetic("Add"),
    "DivNoNan": lambda g, a, b: g.Where(g.Equal(b, 0), 0, a / b),
    "Erfc": lambda g, x: 1 - g.Erf(x),
    "GreaterEqual": _arithmetic("GreaterOrEqual"),
    "Invert": _same("BitwiseNot"),
    "IsFinite": lambda g, x: g.Less(g.Abs(x), math.inf),
    "IsInf": _test("IsInf"),
    "IsNan": _test("IsNaN"),
    "LessEqual": _arithmetic("LessOrEqual"),
    "LogicalAnd": _same("And"),
    "LogicalNot": _same("Not"),
    "LogicalOr": _same("Or"),
    "Maximum": _arithmetic("Max"),
    "Minimum": _arithmetic("Min"),
    "Mod": TruncateMod,
    "MulNoNan": lambda g, a, b: g.Where(g.Equal(b, 0), 0, a * b),
    "NotEqual": lambda g, a, b: g.Not(widened(g, g.Equal, a, b)),
    "RealDiv": _arithmetic("Div"),
    "Relu6": lambda g, x: g.Clip(x, 0, 6),
    "Rint": _rounding("Round"),
    "Rsqrt": lambda g, x: g.Reciprocal(g.Sqrt(x)),
    "Square": lambda g, x: widened(g, g.Mul, x, x),
}
