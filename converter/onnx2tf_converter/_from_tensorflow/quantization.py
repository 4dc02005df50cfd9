"""The fake quantization that quantization-aware training leaves, as QuantizeLinear and DequantizeLinear.

Those take 8 bits and a fixed range. With more bits, or a range that is computed at run time, it stays arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2tf_converter._from_tensorflow.builder import F32, Expand, OnnxBuilder, Value
from onnx2tf_converter._from_tensorflow.expansions.common import Tensor, along, zero_unless
from onnx2tf_converter._tf import tf

_INT8 = np.iinfo(np.int8)


@dataclass(frozen=True)
class _Grid:
    """The values `step * n`, for each whole `n` from `first` to `last`. Each is a scalar, or a vector along `axis`."""

    step: Value
    first: Value
    last: Value
    axis: int
    rounding: Callable[[Tensor], Tensor]

    def levels(self, x: Tensor, *parameters: Tensor) -> Tensor:
        step, first, last = (self.broadcast(parameter, x) for parameter in parameters)
        return tf.maximum(tf.minimum(self.rounding(x / step), last), first)

    def broadcast(self, parameter: Tensor, x: Tensor) -> Tensor:
        return along(parameter, self.axis, x.shape.rank) if parameter.shape.rank else parameter


def _half_up(x: Tensor) -> Tensor:
    return tf.floor(x + 0.5)


def _snap(g: OnnxBuilder, x: Value, grid: _Grid, expand: Expand) -> Value:
    parameters = grid.step, grid.first, grid.last
    step, first, last = (parameter.const for parameter in parameters)
    if step is None or first is None or last is None or x.dtype != F32 or np.any(last - first > 255):
        return expand(lambda x, *own: grid.levels(x, *own) * grid.broadcast(own[0], x), x, *parameters)[0]
    # Weights are symmetric where they can be, as integer kernels want them. Otherwise the range starts at -128.
    is_centred = np.all((first >= _INT8.min) & (last <= _INT8.max) & (first + last <= 0) & (first + last >= -1))
    zero_point = np.zeros_like(first) if is_centred else _INT8.min - first
    scaling = grid.step, g.constant(np.asarray(zero_point, np.int8))
    axis = {"axis": grid.axis % x.rank} if step.ndim else {}
    shape = [-1, *[1] * (x.rank - 1 - axis["axis"])] if axis else []
    if x.const is not None:
        with tf.init_scope():
            levels = np.asarray(grid.levels(*map(tf.constant, (x.const, step, first, last))))
        stored = g.constant(np.asarray(levels + np.reshape(zero_point, shape), np.int8))
    else:
        if np.any(last - first < 255):
            low, high = (np.reshape(end * step, shape) for end in (first, last))
            x = g.Max(g.Min(x, high), low) if axis else g.Clip(x, low, high)
        (stored,) = g.node("QuantizeLinear", [x, *scaling], [np.dtype(np.int8)], **axis)
    return g.node("DequantizeLinear", [stored, *scaling], [F32], **axis)[0]


def FakeQuantWithMinMaxVars(
    g: OnnxBuilder, x: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool, expand: Expand
) -> Value:
    lowest, highest = 1 if narrow_range else 0, 2**num_bits - 1

    def nudged(low: Tensor, high: Tensor) -> list[Tensor]:
        """The range is moved so that 0 is on the grid. A range from 0 to 0 gives zeros."""
        is_set = (low != 0) | (high != 0)
        step = tf.where(is_set, (high - low) / (highest - lowest), 1.0)
        zero = _half_up(tf.clip_by_value(lowest - low / step, lowest, highest))
        return [step, zero_unless(is_set, lowest - zero), zero_unless(is_set, highest - zero)]

    step, first, last = expand(nudged, low, high)
    return _snap(g, x, _Grid(step, first, last, -1, _half_up), expand)


def FakeQuantWithMinMaxArgs(
    g: OnnxBuilder, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool, expand: Expand
) -> Value:
    low, high = (g.constant(np.array(end, F32)) for end in (min, max))
    return FakeQuantWithMinMaxVars(g, x, low, high, num_bits=num_bits, narrow_range=narrow_range, expand=expand)


def QuantizeAndDequantizeV2(
    g: OnnxBuilder,
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    narrow_range: bool,
    axis: int,
    expand: Expand,
    round_mode: str = "HALF_TO_EVEN",
) -> Value:
    highest = 2 ** (num_bits - 1) - 1 if signed_input else 2**num_bits - 1
    lowest = -highest - (0 if narrow_range else 1) if signed_input else 0

    def symmetric(x: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
        """The smallest step with which the grid covers the range. Here an axis of -1 means none."""
        if not range_given:
            others = [other for other in range(x.shape.rank) if other != axis]
            low, high = tf.reduce_min(x, others), tf.reduce_max(x, others)
        step = tf.maximum(high / highest, low / lowest if lowest else 0)
        ends = [zero_unless(step > 0, tf.cast(end, x.dtype)) for end in (lowest, highest)]
        if not range_given:  # TensorFlow does not clamp then, which shows on negative values of an unsigned grid.
            ends[0] = tf.minimum(ends[0], tf.floor(tf.math.divide_no_nan(low, step) + 0.5))
        return [tf.where(step > 0, step, 1), *ends]

    step, first, last = expand(symmetric, x, low, high)
    return _snap(g, x, _Grid(step, first, last, axis, _half_up if round_mode == "HALF_UP" else tf.round), expand)


def QuantizeAndDequantizeV3(
    g: OnnxBuilder,
    x: Value,
    low: Value,
    high: Value,
    bits: Value,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
    expand: Expand,
) -> Value:
    options: dict[str, Any] = {"signed_input": signed_input, "range_given": range_given, "narrow_range": narrow_range}
    return QuantizeAndDequantizeV2(g, x, low, high, num_bits=bits.known("bits"), axis=axis, expand=expand, **options)


OTHERS: dict[str, Callable[..., Any]] = {
    "FakeQuantWithMinMaxVarsPerChannel": FakeQuantWithMinMaxVars,
    "QuantizeAndDequantizeV4": QuantizeAndDequantizeV2,
}
