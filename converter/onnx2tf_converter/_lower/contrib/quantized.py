"""What ONNX Runtime's 8-bit quantizers write.

Most are a float operator between DequantizeLinear and QuantizeLinear. For a quantized file they are lowered as just
that, so they become integer kernels as any such pair does. A float32 file follows the order of ONNX Runtime's own
arithmetic, which decides ties.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._core.pooling import average_pool
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.contrib.common import on_channels, plus_bias
from onnx2tf_converter._lower.ops import activations, integer_products, pooling, quantization, recurrent, reductions


def QuantizeLinear(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return quantization.QuantizeLinear(x, scale, zero_point, axis=axis)


def DequantizeLinear(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return quantization.DequantizeLinear(x, scale, zero_point, axis=axis)


def _quantized_like(like: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return QuantizeLinear(x, scale, c.constant(0, like.dtype) if zero_point is None else zero_point)


def _rounded_last(like: Tensor, steps: Tensor, zero_point: Tensor | None) -> Tensor:
    """Quantize a number of steps with the zero point added before the rounding, as several of the kernels do.

    Scales in a simple ratio put many results halfway between two levels, and there the order decides.
    """
    shifted = steps if zero_point is None else steps + c.cast(c.reshape(zero_point, []), c.F32)
    return _quantized_like(like, shifted, c.constant(1.0), None)


def QLinearAdd(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    if c.current().target.requantizes:
        total = DequantizeLinear(a, a_scale, a_zero) + DequantizeLinear(b, b_scale, b_zero)
        return _quantized_like(a, total, y_scale, y_zero)
    total = DequantizeLinear(a, a_scale / y_scale, a_zero) + DequantizeLinear(b, b_scale / y_scale, b_zero)
    return _rounded_last(a, total, y_zero)


def QLinearMul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    if c.current().target.requantizes:
        product = DequantizeLinear(a, a_scale, a_zero) * DequantizeLinear(b, b_scale, b_zero)
        return _quantized_like(a, product, y_scale, y_zero)
    product = DequantizeLinear(a, c.constant(1.0), a_zero) * DequantizeLinear(b, c.constant(1.0), b_zero)
    return _rounded_last(a, product * c.reshape(a_scale * b_scale / y_scale, []), y_zero)


def QLinearSigmoid(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None
) -> Tensor:
    return _quantized_like(x, c.sigmoid(DequantizeLinear(x, x_scale, x_zero)), y_scale, y_zero)


def QLinearLeakyRelu(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _quantized_like(x, activations.LeakyRelu(DequantizeLinear(x, x_scale, x_zero), alpha=alpha), y_scale, y_zero)


def QLinearSoftmax(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, y_scale: Tensor, y_zero: Tensor, *, opset: int, axis: int = -1
) -> Tensor:
    """`opset` is an attribute here: that of the Softmax which the node replaced."""
    weights = activations.Softmax(DequantizeLinear(x, x_scale, x_zero), axis=axis, opset=opset)
    if c.current().target.requantizes:
        return QuantizeLinear(weights, y_scale, y_zero)
    # The kernel takes a whole number of steps to stand for 1.
    return QuantizeLinear(weights * c.floor(1 / c.reshape(y_scale, [])), c.constant(1.0), y_zero)


def QLinearGlobalAveragePool(
    x: Tensor, x_scale: Tensor, x_zero: Tensor, y_scale: Tensor, y_zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    if c.current().target.requantizes:
        mean = on_channels(DequantizeLinear(x, x_scale, x_zero), channels_last, reductions.GlobalAveragePool)
        return QuantizeLinear(mean, y_scale, y_zero)
    # A mean of few levels often lies halfway between two. An exact sum rounds there as in ONNX Runtime.
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    total = c.reduce_sum(DequantizeLinear(x, c.constant(1.0), x_zero), axes)
    factor = x_scale / (y_scale * c.product(x.shape[axis] for axis in axes))
    return QuantizeLinear(total * c.reshape(factor, []), c.constant(1.0), y_zero)


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """Unlike AveragePool, the quantized kernel also counts the padding that `ceil_mode` adds."""
    window = pooling.pool_window(x, kernel_shape, strides, dilations, pads, auto_pad)
    window = pooling.rounded_up(window, ceil_mode, auto_pad)
    return average_pool(x, window, window if count_include_pad else window.unpadded())


def QLinearAveragePool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Tensor:
    real = DequantizeLinear(x, x_scale, x_zero)
    pooled = on_channels(real, channels_last, lambda image: _average_pool(image, **window))
    if c.current().target.requantizes:
        return _quantized_like(x, pooled, y_scale, y_zero)
    return _rounded_last(x, pooled / c.reshape(y_scale, []), y_zero)


def NhwcMaxPool(x: Tensor, **window: Any) -> Tensor:
    return on_channels(x, True, lambda image: pooling.MaxPool(image, outputs=[True], **window)[0])


def QLinearConcat(y_scale: Tensor, y_zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    if not triples or len(triples) % 3 or any(x is None for x in triples):
        raise InvalidModelError("it needs a scale and a zero point after each tensor")
    parts = [DequantizeLinear(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return QuantizeLinear(c.concat(parts, axis), y_scale, y_zero)


def QLinearWhere(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    chosen = c.where(condition, DequantizeLinear(a, a_scale, a_zero), DequantizeLinear(b, b_scale, b_zero))
    return QuantizeLinear(chosen, y_scale, y_zero)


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
    *,
    channels_last: int = 0,
    **window: Any,
) -> Tensor:
    rest = x_scale, x_zero, weights, w_scale, w_zero, y_scale, y_zero, bias
    return on_channels(x, channels_last, lambda image: integer_products.QLinearConv(image, *rest, **window))


def QGemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    addend: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """`addend` is in the steps of the sums. Without `y_scale` the result is float."""
    if (y_scale is None) != (y_zero is None):
        raise InvalidModelError("it needs both of y_scale and y_zero_point, or neither")
    a, b = c.with_shape(a, [None, None], "A"), c.with_shape(b, [None, None], "B")
    left, right = (1, 0) if transA else (0, 1), (1, 0) if transB else (0, 1)
    step = alpha * c.reshape(a_scale, []) * c.flatten(b_scale)
    if c.current().target.requantizes:
        weights = DequantizeLinear(c.transpose(b, right), b_scale * alpha, b_zero)
        result = c.transpose(DequantizeLinear(a, a_scale, a_zero), left) @ weights
        result = result if addend is None else result + c.cast(addend, c.F32) * step
        return result if y_scale is None else _quantized_like(a, result, y_scale, y_zero)
    sums = integer_products.MatMulInteger(c.transpose(a, left), c.transpose(b, right), a_zero, b_zero)
    sums = c.cast(sums if addend is None else sums + addend, c.F32)
    if y_scale is None:
        return sums * step
    return _quantized_like(a, sums * (step / c.reshape(y_scale, [])), c.constant(1.0), y_zero)


def MatMulIntegerToFloat(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """The two scales broadcast to the result, as in the Mul that was fused."""
    sums = c.cast(integer_products.MatMulInteger(a, b, a_zero, b_zero), c.F32)
    step = a_scale * b_scale
    return plus_bias(sums * (c.reshape(step, []) if step.size == 1 else step), bias)


def DynamicQuantizeMatMul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, a_scale, a_zero = quantization.DynamicQuantizeLinear(a)
    return MatMulIntegerToFloat(levels, b, a_scale, b_scale, a_zero, b_zero, bias)


def DynamicQuantizeLSTM(
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    **attributes: Any,
) -> list[Tensor]:
    """The weights are transposed from LSTM's. The whole input is quantized once, and the state at each step."""
    real = _recurrent_weights(weights, w_scale, w_zero), _recurrent_weights(recurrence, r_scale, r_zero)
    return recurrent.LSTM(x, *real, bias, lengths, initial_h, initial_c, peepholes, times=_rounded_times, **attributes)


def _recurrent_weights(levels: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """From [directions, inputs, gates], with parameters for each direction or for each of its gates."""
    directions, inputs, gates = c.with_shape(levels, [None] * 3, "W or R").shape
    rows = c.reshape(c.move_axis(levels, 2, 1), [directions * gates, inputs])
    by_row = [c.flatten(c.expand(c.reshape(x, [directions, -1]), [directions, gates])) for x in (scale, zero_point)]
    return c.reshape(DequantizeLinear(rows, *by_row, axis=0), [directions, gates, inputs])


def _rounded_times(x: Tensor, weights: Tensor) -> Tensor:
    if not c.current().target.requantizes:
        x = DequantizeLinear(*quantization.DynamicQuantizeLinear(x))
    return x @ c.transpose(weights, (1, 0))
