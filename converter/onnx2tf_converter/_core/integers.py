"""Exact formulas for the integer operators that a target has no kernel for, int64 above all."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnx2tf_converter import _core
from onnx2tf_converter._core.tensor import F32, I64, Tensor
from onnx2tf_converter._errors import ConversionError, InvalidModelError


def _sign(x: Tensor) -> Tensor:
    wide = _core.cast(x, I64)
    return _core.cast(_core.cast(wide > 0, I64) - _core.cast(wide < 0, I64), x.dtype)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    """Truncating division, from an exact remainder and float32 estimates of what is left of the quotient."""
    dtype, a, b = a.dtype, _core.cast(a, I64), _core.cast(b, I64)
    remainder = a % b
    rounds_up = ~_core.equal(remainder, 0) & ~_core.equal(a < 0, b < 0)
    left = a - _core.where(rounds_up, remainder - b, remainder)
    divisor = _core.cast(b, F32)
    quotient = None
    # `left` stays a multiple of b. Each estimate is right to 22 bits, so the third is at most 1 short and the fourth
    # exact. An estimate of 2**63 is cast to either end of int64, and both are as good once the products wrap.
    for _ in range(4):
        # XNNPACK has no FloorDiv, so this stays float32 where an app asks for float16.
        step = _core.cast(_core.elementwise("FloorDiv", _core.cast(left, F32), divisor), I64)
        quotient = step if quotient is None else quotient + step
        left = left - step * b
    assert quotient is not None
    return _core.cast(quotient, dtype)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """By repeated squaring. A negative exponent gives the truncated reciprocal."""
    dtype, base, exponent = base.dtype, _core.cast(base, I64), _core.cast(exponent, I64)
    count = abs(exponent)
    # Past 2**6 only the bases 0, 1 and -1 stay in range, and for them only the parity matters.
    count = _core.where(count > 63, 62 + count % 2, count)
    bits = 6 if count.const is None else max(int(count.const.max(initial=1)).bit_length(), 1)
    result, square = _core.constant(1, I64), base
    for bit in range(bits):
        result = _core.where(count % 2 ** (bit + 1) >= 2**bit, result * square, result)
        square = square * square
    if exponent.const is None or (exponent.const < 0).any():
        result = _core.where((exponent < 0) & (abs(base) > 1), 0, result)
    return _core.cast(result, dtype)


def square_root(x: Tensor) -> Tensor:
    """Rounded down. A step of Newton's method brings the float32 root within one of it."""
    wide = _core.cast(x, I64)
    estimate = _core.sqrt(_core.cast(wide, F32))
    root = _core.cast(estimate, I64)
    correction = _core.cast(wide - root * root, F32) / _core.maximum(estimate * 2, 1)
    root += _core.cast(_core.round_even(correction), I64)
    return _core.cast(root - _core.cast(wide - root * root < 0, I64), x.dtype)


def weighted_sum(terms: Sequence[tuple[Tensor, float]]) -> Tensor:
    """The sum of integer tensors times float factors, truncated once at the end."""
    if not all(math.isfinite(factor) for _, factor in terms):
        raise InvalidModelError("it multiplies integers by a factor that is not finite")
    # A float is a whole number over a power of two, so the largest denominator is a common one.
    unit = max(factor.as_integer_ratio()[1] for _, factor in terms)
    if sum(abs(factor) * unit * unit for _, factor in terms) >= 2**63:
        raise ConversionError("its factors need more than 64 bits to scale integers", hint="Cast to float32 first.")
    whole = rest = _core.constant(0, I64)
    for x, factor in terms:
        wide = _core.cast(x, I64)
        low = wide % unit
        whole += (wide - low) / unit * int(factor * unit)
        rest += low * int(factor * unit)
    fraction = rest % unit
    floored = whole + (rest - fraction) / unit
    return _core.cast(floored + _core.cast((floored < 0) & (fraction > 0), I64), terms[0][0].dtype)


FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Abs": lambda x: x if x.dtype.kind == "u" else _core.maximum(x, -x),
    "Div": _divide,
    "Pow": power,
    "Relu": lambda x: _core.maximum(x, 0),
    "Sign": _sign,
}
