"""Bitwise operators, from an int32 exclusive or and arithmetic."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError


def _require_integers(*operands: Tensor) -> None:
    if operands[0].dtype.kind not in "iu" or len({x.dtype for x in operands}) > 1:
        raise InvalidModelError(f"it takes integers of one type, and is given {' and '.join(map(str, operands))}")


def _floor_divide(a: Tensor, b: c.Operand) -> Tensor:
    return (a - a % b) / b


def _xor(a: Tensor, b: Tensor) -> Tensor:
    return c.elementwise("BitwiseXor", a, b)


def _and(a: Tensor, b: Tensor) -> Tensor:
    """a + b == (a ^ b) + 2 * (a & b). Halving each term first keeps the sum within int32."""
    return _floor_divide(a, 2) + _floor_divide(b, 2) - _floor_divide(_xor(a, b), 2) + a % 2 * (b % 2)


def _by_words(operation: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """An int32 operation for every integer type. Casts between integers keep the low bits."""

    def lower(a: Tensor, b: Tensor) -> Tensor:
        _require_integers(a, b)
        low = c.cast(operation(c.cast(a, c.I32), c.cast(b, c.I32)), a.dtype)
        if a.dtype != c.I64:
            return low
        high = operation(*(c.cast(_floor_divide(x, 2**32), c.I32) for x in (a, b)))
        return c.cast(high, c.I64) * 2**32 + low % 2**32

    return lower


BitwiseAnd, BitwiseXor = _by_words(_and), _by_words(_xor)
BitwiseOr = _by_words(lambda a, b: _xor(a, b) + _and(a, b))


def BitwiseNot(x: Tensor) -> Tensor:
    _require_integers(x)
    return c.mirrored(x)


def BitShift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    _require_integers(x, amount)
    if direction not in ("LEFT", "RIGHT"):
        raise InvalidModelError(f"{direction!r} is not a direction")
    # A shift this long or longer leaves only zeros, or copies of the sign bit.
    bits = 8 * x.dtype.itemsize - (direction == "RIGHT" and x.dtype.kind == "i")
    powers = c.constant(1 << np.arange(bits, dtype=np.int64), x.dtype)
    power = c.gather(powers, c.cast(c.clip(amount, 0, bits - 1), c.I32), 0)
    within = (amount >= 0) & (amount < bits)
    if direction == "LEFT":
        return x * c.where(within, power, 0)
    shifted = _floor_divide(x, power)
    return shifted if c.is_splat(within, True) else c.where(within, shifted, -c.cast(x < 0, x.dtype))
