"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor, integers
from onnx2tf_converter._lower.ops import masked_rows
from onnx2tf_converter._lower.types import core_dtype


def _unary(op_type: str) -> Callable[..., Tensor]:
    def lower(x: Tensor) -> Tensor:
        return c.elementwise(op_type, x)

    return lower


def _rounding(op_type: str) -> Callable[..., Tensor]:
    def lower(x: Tensor) -> Tensor:
        return c.elementwise(op_type, x) if x.is_float else x

    return lower


def _binary(operation: str | Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def lower(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        # Before opset 7, `b` lines up with `a` at `axis` and not at the end.
        if broadcast and axis is not None:
            b = c.reshape(b, b.shape + (1,) * (a.rank - a.axis(axis) - b.rank))
        return c.elementwise(operation, a, b) if isinstance(operation, str) else operation(a, b)

    return lower


def _variadic(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def lower(*operands: Tensor) -> Tensor:
        return functools.reduce(combine, operands)

    return lower


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.const
    if not exponent.is_float or (known is not None and not (known % 1).any()):
        return integers.power(base, exponent)
    if c.is_splat(exponent, 0.5):
        return c.expand(integers.square_root(base), exponent.shape)
    c.note("An integer to a fractional power is computed in float32, so the result can be off by a part in 10**6.")
    inexact = c.cast(_power(c.cast(base, c.F32), exponent), base.dtype)
    return c.where(c.equal(exponent, c.floor(exponent)), integers.power(base, exponent), inexact)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.const
    if not base.is_float:
        return _integer_power(base, exponent)
    if known is not None and known.size == 1 and known.item() in (0.5, 1, 2, 3):
        base = c.expand(base, known.shape)
        return c.sqrt(base) if known.item() == 0.5 else functools.reduce(Tensor.__mul__, [base] * int(known.item()))
    return c.elementwise("Pow", base, c.cast(exponent, c.F32))


Abs, Cos, Erf, Exp, Log, Neg, Not = map(_unary, ("Abs", "Cos", "Erf", "Exp", "Log", "Neg", "Not"))
Sign, Sin, Sqrt = map(_unary, ("Sign", "Sin", "Sqrt"))
Ceil, Floor, Round = map(_rounding, ("Ceil", "Floor", "Round"))
Add, Sub, Mul, Div, And, Or, Equal = map(_binary, ("Add", "Sub", "Mul", "Div", "And", "Or", "Equal"))
Less, LessOrEqual, Greater, GreaterOrEqual = map(_binary, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
Pow = _binary(_power)
Xor = _binary(lambda a, b: ~c.equal(a, b))
Max, Min = map(_variadic, (c.maximum, c.minimum))
Sum = _variadic(functools.partial(c.elementwise, "Add"))


def Mean(*operands: Tensor) -> Tensor:
    return Sum(*operands) / len(operands)


def Reciprocal(x: Tensor) -> Tensor:
    return 1 / x


def Mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if not fmod or a.dtype.kind == "u":
        return a % b
    if a.is_float:
        magnitude = abs(a) % abs(b)
        return c.where(a < 0, -magnitude, magnitude)
    floored = a % b
    return c.where(c.equal(floored, 0) | c.equal(a < 0, b < 0), floored, floored - b)


def Where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return c.where(condition, a, b)


def IsNaN(x: Tensor) -> Tensor:
    return masked_rows.or_fully_masked(x, c.is_nan(x))


def IsInf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return c.equal(abs(x), np.inf)
    return c.equal(x, np.inf if detect_positive else -np.inf) if detect_negative or detect_positive else x < -np.inf


def Cast(x: Tensor, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` apply only to float8 types, which are refused. Opset 1 gives the type by name."""
    if isinstance(to, str):
        to = dict(TensorProto.DataType.items()).get(to.upper(), TensorProto.UNDEFINED)
    dtype = core_dtype(to)
    if to == TensorProto.DOUBLE and x.const is not None:
        return Tensor(x.shape, dtype, x.const.astype(np.float64))
    if to == TensorProto.DOUBLE:
        c.note("float64 arithmetic is done in float32: TFLite has no float64 kernels.")
    if to == TensorProto.FLOAT16:
        return c.elementwise("RoundToHalf", c.cast(x, dtype))
    if to == TensorProto.BFLOAT16:
        return c.elementwise("RoundToBfloat", c.cast(x, dtype))
    return c.constant(x.const, dtype) if x.is_float and dtype == c.F32 and x.const is not None else c.cast(x, dtype)


def CastLike(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if like.declared is not None:
        return Cast(x, to=like.declared)
    return c.cast(x, like.dtype)
