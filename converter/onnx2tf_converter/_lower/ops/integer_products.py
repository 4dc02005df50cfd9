"""Matrix products and convolutions of 8-bit integers.

TFLite's own integer kernels requantize with other roundings than ONNX, and do not give the int32 sums. So the float
kernels do the work, on whole numbers, which is exact as long as no partial sum passes 2**24.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._core.quantized import cast_exact, dequantize, dequantize_activation
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._lower.ops import convolution, quantization

_EXACT = 2**24
# The width of the range of an 8-bit integer. With its zero point taken off, that range includes 0.
_SPAN = 255
_BAND = _EXACT // _SPAN**2


def _centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    if x.dtype not in (c.I8, c.U8):
        raise ConversionError(f"its operands must be int8 or uint8, not {x.dtype}", hint="Quantize to one of those.")
    if zero_point is not None and zero_point.dtype != x.dtype:
        raise InvalidModelError(f"an operand is {x.dtype} and its zero point {zero_point.dtype}")
    if zero_point is not None and zero_point.size != 1:
        for own, size in zip(c.broadcast(x.shape, zero_point.shape), x.shape, strict=True):
            c.same_size(own, size)
    return dequantize(x, c.constant(1.0), c.constant(0, x.dtype) if zero_point is None else zero_point)


def _gain(weights: Tensor, zero_point: Tensor | None, axes: Iterable[int]) -> int | None:
    """A bound on every partial sum over `axes`, in any order, for inputs in a range of width 1 that includes 0.

    It is the sum of the positive weights or that of the negative ones, whichever is larger.
    """
    axes = tuple(axes)
    zeros = np.zeros((), np.int16) if zero_point is None else zero_point.const
    if weights.const is None or zeros is None:
        depth = c.product(weights.shape[axis] for axis in axes)
        return None if isinstance(depth, c.Expr) else depth * _SPAN
    centred = weights.const.astype(np.int16) - zeros
    total, magnitude = centred.sum(axes, np.int64), np.abs(centred).sum(axes, np.int64)
    return int((magnitude + np.abs(total)).max(initial=0)) // 2


def _exactly(product: Callable[[Tensor], Tensor], x: Tensor, gain: int) -> Tensor:
    """A linear function of centred 8-bit values, as int32. Where its sums could round, it takes a digit at a time."""
    if gain * _SPAN <= _EXACT:
        return cast_exact(product(x), c.I32)
    bits = (_EXACT // gain).bit_length() - 1
    if bits < 1:
        raise ConversionError("its sums are too long to be exact in float32", hint="Split the layer's input channels.")
    digits = []
    for _ in range(math.ceil(8 / bits) - 1):
        higher = c.floor(x * 2.0**-bits)
        digits.append(x - higher * 2**bits)
        x = higher
    parts = [c.cast(product(digit), c.I32) * 2 ** (bits * place) for place, digit in enumerate([*digits, x])]
    return functools.reduce(operator.add, parts)


def _in_bands(a: Tensor, b: Tensor) -> Tensor:
    """The product over a depth of any size, a safe number of terms at a time."""
    depth = c.same_size(a.shape[-1], b.shape[-2])

    def step(index: Tensor, total: list[Tensor]) -> c.Iteration:
        start = c.as_size(c.dims_of(index)[0]) * _BAND
        size = c.min_dim(depth - start, _BAND)
        return c.Iteration([total[0] + c.cast(c.narrow(a, -1, start, size) @ c.narrow(b, -2, start, size), c.I32)])

    shape = [*c.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]]
    return c.repeat(step, [c.full(shape, 0, c.I32)], c.ceil_div(depth, _BAND))[0][0]


def _by_row(parameter: Tensor) -> Tensor:
    """A vector that goes with the left operand has an entry for each row."""
    return c.reshape(parameter, []) if parameter.size == 1 else parameter[:, None] if parameter.rank == 1 else parameter


def _by_column(parameter: Tensor) -> Tensor:
    return c.reshape(parameter, []) if parameter.size == 1 else parameter


def MatMulInteger(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    if a.rank == 1:
        return c.squeeze(MatMulInteger(a[None], b, a_zero, b_zero), [-1 if b.rank == 1 else -2])
    if b.rank == 1:
        return c.squeeze(MatMulInteger(a, b[:, None], a_zero, b_zero), [-1])
    b_zero = None if b_zero is None else _by_column(b_zero)
    left, right = _centred(a, None if a_zero is None else _by_row(a_zero)), _centred(b, b_zero)
    gain = _gain(b, b_zero, [b.rank - 2])
    sums = _in_bands(left, right) if gain is None or 2 * gain > _EXACT else _exactly(lambda x: x @ right, left, gain)
    if right.const is not None:
        _offer_hybrid(sums, lambda x: x @ right, a, a_zero)
    return sums


def _offer_hybrid(sums: Tensor, product: Callable[[Tensor], Tensor], levels: Tensor, zero_point: Tensor | None) -> None:
    """Whoever casts the sums to float gets a hybrid kernel's result. As integers they must stay exact."""
    if (source := quantization.dynamic_source(levels, zero_point)) is not None:
        reals, scale = source
        c.current().computed["cast", sums.value, c.F32] = product(reals) / scale


def _requantized(sums: Tensor, factor: Tensor, zero_point: Tensor) -> Tensor:
    if zero_point.is_float:
        raise ConversionError("TFLite has no kernels for float8", hint="Quantize to int8 or uint8.")
    return quantization.saturate_to(c.cast(sums, c.F32) * factor, zero_point, str(zero_point.dtype))


def QLinearMatMul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    if c.current().target.requantizes and y_scale.size == 1 and min(a.rank, b.rank) > 1:
        left = dequantize_activation(a, _by_row(a_scale), _by_row(a_zero))
        right = dequantize_activation(b, _by_column(b_scale), _by_column(b_zero))
        return quantization.QuantizeLinear(left @ right, y_scale, y_zero)
    c.current().model_quantizes.add("static")
    factor = _by_row(a_scale) * _by_column(b_scale) / _by_row(y_scale)
    sums = MatMulInteger(a, b, a_zero, b_zero)
    # A vector on the left takes the axis of the rows away.
    factor = c.squeeze(factor, [-2]) if a.rank == 1 and factor.rank > 1 else factor
    return _requantized(sums, factor, _by_row(y_zero))


def ConvInteger(
    x: Tensor, weights: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, **window: Any
) -> Tensor:
    w_zero = None if w_zero is None else quantization.on_axis(w_zero, weights, 0)
    filters = _centred(weights, w_zero)
    gain = _gain(weights, w_zero, range(1, weights.rank))
    if gain is None:
        raise ConversionError("the sizes of its weights are known only at run time", hint=c.STATIC_HINT)
    centred = _centred(x, None if x_zero is None else c.reshape(x_zero, []))

    def product(operand: Tensor) -> Tensor:
        return convolution.Conv(operand, filters, **window)

    sums = _exactly(product, centred, gain)
    if filters.const is not None:
        _offer_hybrid(sums, product, x, x_zero)
    return sums


def QLinearConv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    if c.current().target.requantizes:
        filters = quantization.DequantizeLinear(weights, w_scale, w_zero, axis=0)
        shifts = None if bias is None else c.cast(bias, c.F32) * c.reshape(x_scale, []) * c.flatten(w_scale)
        reals = convolution.Conv(quantization.DequantizeLinear(x, x_scale, x_zero), filters, shifts, **window)
        return quantization.QuantizeLinear(reals, y_scale, y_zero)
    c.current().model_quantizes.add("static")
    sums = ConvInteger(x, weights, x_zero, w_zero, **window)
    if bias is not None:
        sums += quantization.on_axis(bias, sums, 1)
    factor = c.reshape(x_scale, []) * quantization.on_axis(w_scale, sums, 1) / c.reshape(y_scale, [])
    return _requantized(sums, factor, c.reshape(y_zero, []))
