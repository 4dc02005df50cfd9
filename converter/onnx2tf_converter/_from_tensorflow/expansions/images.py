"""Colours, and windows that ONNX has no operator for."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow.expansions.common import Tensor, known, size, sizes, zero_unless
from onnx2tf_converter._tf import tf


def RGBToHSV(images: Tensor) -> Tensor:
    red, green, blue = tf.unstack(images, 3, -1)
    value = tf.reduce_max(images, -1)
    spread = value - tf.reduce_min(images, -1)
    sixths = tf.where(green == value, (blue - red) / spread + 2, (red - green) / spread + 4)
    hue = zero_unless(spread > 0, tf.where(red == value, (green - blue) / spread, sixths) / 6)
    return tf.stack([tf.where(hue < 0, hue + 1, hue), zero_unless(value > 0, spread / value), value], -1)


def HSVToRGB(images: Tensor) -> Tensor:
    hue, saturation, value = tf.split(images, 3, -1)
    return (1 - saturation + saturation * _pure_colour(hue)) * value


def _pure_colour(hue: Tensor) -> Tensor:
    distances = tf.abs(hue * 6 - [3, 2, 4])
    return tf.clip_by_value(distances * [1, -1, -1] + [-1, 2, 2], 0, 1)


def AdjustHue(images: Tensor, delta: Tensor) -> Tensor:
    hue = (RGBToHSV(images)[..., :1] + tf.cast(delta, images.dtype)) % 1
    low, high = tf.reduce_min(images, -1, keepdims=True), tf.reduce_max(images, -1, keepdims=True)
    return low + (high - low) * _pure_colour(hue)


def AdjustSaturation(images: Tensor, scale: Tensor) -> Tensor:
    hue, saturation, value = tf.split(RGBToHSV(images), 3, -1)
    return HSVToRGB(tf.concat([hue, tf.clip_by_value(saturation * tf.cast(scale, images.dtype), 0, 1), value], -1))


def AdjustContrastv2(images: Tensor, factor: Tensor) -> Tensor:
    mean = tf.reduce_mean(images, [-3, -2], keepdims=True)
    return (images - mean) * tf.cast(factor, images.dtype) + mean


def LRN(x: Tensor, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Tensor:
    # Not ONNX's LRN, whose runtimes refuse some of these parameters.
    squares = tf.pad(x * x, [[0, 0]] * 3 + [[depth_radius] * 2])
    total = tf.add_n([squares[..., start : start + size(x, 3)] for start in range(2 * depth_radius + 1)])
    return x * (bias + alpha * total) ** -beta


def BatchNormWithGlobalNormalization(
    x: Tensor, *statistics: Tensor, variance_epsilon: float, scale_after_normalization: bool
) -> Tensor:
    mean, variance, offset, scale = statistics
    scale = scale if scale_after_normalization else None
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, variance_epsilon)


def _window_entries(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str, fill: float
) -> list[Tensor]:
    """For each place in the window, in row-major order, what every window has there."""
    pads, counts = [], []
    for length, taps, stride, rate in zip(sizes(x)[1:3], kernel, strides, rates):
        extent = (taps - 1) * rate + 1
        count = (length + stride - 1) // stride if padding == "SAME" else (length - extent) // stride + 1
        total = tf.maximum((count - 1) * stride + extent - length, 0)
        pads.append([total // 2, total - total // 2])
        counts.append(count)
    padded = tf.pad(x, [[0, 0], *pads, [0, 0]], constant_values=fill)
    spans = [
        [slice(tap * rate, tap * rate + (count - 1) * stride + 1, stride) for tap in range(taps)]
        for taps, stride, rate, count in zip(kernel, strides, rates, counts)
    ]
    return [padded[:, rows, columns] for rows, columns in itertools.product(*spans)]


def Dilation2D(x: Tensor, weights: Tensor, *, strides: Sequence[int], rates: Sequence[int], padding: str) -> Tensor:
    entries = _window_entries(x, weights.shape[:2], strides[1:3], rates[1:3], padding, x.dtype.min)
    offsets = tf.unstack(tf.reshape(weights, [len(entries), -1]))
    return functools.reduce(tf.maximum, (entry + offset for entry, offset in zip(entries, offsets)))


def MaxPoolV2(x: Tensor, ksize: Tensor, strides: Tensor, *, padding: str, data_format: str) -> Tensor:
    window = {"ksize": known(ksize, "window"), "strides": known(strides, "strides")}
    return tf.raw_ops.MaxPool(input=x, padding=padding, data_format=data_format, **window)


def MaxPoolWithArgmax(
    x: Tensor, *, ksize: Sequence[int], strides: Sequence[int], padding: str, include_batch_in_index: bool
) -> list[Tensor]:
    if (ksize[0], ksize[3], strides[0], strides[3]) != (1, 1, 1, 1):
        raise ConversionError("its window moves over the batch or the channels")
    shape = [size(x, 0) if include_batch_in_index else 1, *sizes(x)[1:]]
    window = (ksize[1:3], strides[1:3], (1, 1), padding)
    values = _window_entries(x, *window, x.dtype.min)
    positions = _window_entries(tf.reshape(tf.range(math.prod(shape)), shape), *window, 0)
    best, where = values[0], positions[0]
    for value, position in zip(values[1:], positions[1:]):
        best, where = tf.maximum(best, value), tf.where(value > best, position, where)
    return [best, tf.broadcast_to(where, tf.shape(best))]


def SpaceToBatch(x: Tensor, paddings: Tensor, *, block_size: int) -> Tensor:
    return tf.space_to_batch_nd(x, [block_size] * 2, paddings)


def BatchToSpace(x: Tensor, crops: Tensor, *, block_size: int) -> Tensor:
    return tf.batch_to_space(x, [block_size] * 2, crops)
