"""Trigonometric and hyperbolic functions with no kernel of their own.

The textbook formulas cancel near 0 and overflow for large arguments. These keep their relative accuracy throughout.
"""

from __future__ import annotations

import math

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor

# From here on, adding 1 changes no float32.
_LARGE = 2.0**25


def Tan(x: Tensor) -> Tensor:
    return c.sin(x) / c.cos(x)


def Atan(x: Tensor) -> Tensor:
    return c.elementwise("Atan2", x, c.full(x.shape, 1))


def Asin(x: Tensor) -> Tensor:
    return c.elementwise("Atan2", x, c.sqrt((1 - x) * (1 + x)))


def Acos(x: Tensor) -> Tensor:
    return c.elementwise("Atan2", c.sqrt((1 - x) * (1 + x)), x)


def Log1p(x: Tensor) -> Tensor:
    # Near 0 the sum would round x away. There, log(1 + x) = 2 atanh(x / (2 + x)), whose series is short.
    ratio = x / (2 + x)
    square = ratio * ratio
    series = ratio * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9)))))
    return c.where(abs(x) < 0.4, series, c.log(c.where(x > _LARGE, x, 1 + x)))


def Expm1(x: Tensor) -> Tensor:
    power = c.exp(x)
    return _keeping_nan(x, c.where(x > 18, power, c.tanh(x * 0.5) * (power + 1)))


def Cosh(x: Tensor) -> Tensor:
    # exp(x) overflows a little before cosh(x) does.
    root = c.exp(abs(x) * 0.5)
    return _keeping_nan(x, root * 0.5 * root + 0.5 / root / root)


def Sinh(x: Tensor) -> Tensor:
    return c.tanh(x) * Cosh(x)


def Asinh(x: Tensor) -> Tensor:
    size = abs(x)
    square = size * size
    return _with_sign(x, _or_log_of_twice(size, Log1p(size + square / (1 + c.sqrt(1 + square)))))


def Acosh(x: Tensor) -> Tensor:
    excess = x - 1
    return _or_log_of_twice(x, Log1p(excess + c.sqrt(excess) * c.sqrt(x + 1)))


def Atanh(x: Tensor) -> Tensor:
    size = abs(x)
    return _with_sign(x, c.where(c.equal(size, 1), math.inf, 0.5 * Log1p(2 * size / (1 - size))))


def _or_log_of_twice(x: Tensor, moderate: Tensor) -> Tensor:
    return c.where(x > _LARGE, c.log(x) + math.log(2), moderate)


def _with_sign(x: Tensor, magnitude: Tensor) -> Tensor:
    return c.where(x < 0, -magnitude, magnitude)


def _keeping_nan(x: Tensor, result: Tensor) -> Tensor:
    """XNNPACK's exp gives 0 for NaN."""
    return c.where(c.equal(x, x), result, x)
