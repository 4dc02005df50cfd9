"""Pools, batch normalization, and the resizes and rearrangements that ONNX has for images."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx2tf_converter._from_tensorflow import shapes
from onnx2tf_converter._from_tensorflow.builder import F32, I64, OnnxBuilder, Value
from onnx2tf_converter._from_tensorflow.windows import (
    in_onnx_layout,
    spatial_entries,
    window_of,
)


def _pool(op_type: str) -> Callable[..., Value]:
    def translate(
        g: OnnxBuilder,
        x: Value,
        *,
        data_format: str,
        ksize: Sequence[int],
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
    ) -> Value:
        window = window_of(spatial_entries(ksize, data_format), data_format, strides, padding, explicit_paddings)
        return in_onnx_layout(g, x, data_format, lambda x: window.slide(g, op_type, x))

    return translate


def FusedBatchNormV3(
    g: OnnxBuilder, x: Value, *statistics: Value, data_format: str, epsilon: float, is_training: bool
) -> list[Value | None]:
    channels = data_format.index("C")
    shape = [-1, *[1] * (len(data_format) - 1 - channels)]
    scale, offset = (g.reshape(vector, shape) for vector in statistics[:2])
    wide = g.cast(x, scale.dtype)
    if is_training:
        # By the batch's own statistics, which is also how Keras 2 wrote LayerNormalization.
        others = [axis for axis in range(len(data_format)) if axis != channels]
        centred = wide - g.ReduceMean(wide, others)
        result = centred / g.Sqrt(g.ReduceMean(centred * centred, others) + epsilon) * scale + offset
        return [g.cast(result, x.dtype), *[None] * 5]
    mean, variance = (g.reshape(vector, shape) for vector in statistics[2:])
    factor = scale / g.Sqrt(variance + epsilon)
    # The last three results are workspace for the gradient.
    return [g.cast(wide * factor + (offset - mean * factor), x.dtype), *statistics[2:], None, None, None]


def ResizeBilinear(g: OnnxBuilder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    mode = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"

    def compute(x: Value) -> Value:
        sizes = [*g.sizes(x)[:2], *g.entries(size)]
        return g.Resize(x, None, None, sizes, mode="linear", coordinate_transformation_mode=mode)

    return in_onnx_layout(g, g.cast(x, F32), "NHWC", compute)


def ResizeNearestNeighbor(
    g: OnnxBuilder, x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    """By TensorFlow's own float32 formula: with any other, a position on a tie may fall to the wrong side."""
    for axis, old, new in zip((1, 2), g.sizes(x)[1:3], g.entries(size)):
        spans = [g.cast(g.vector([g.at_least(n - 1, 1) if align_corners else n]), F32) for n in (old, new)]
        positions = (g.cast(g.arange(new), F32) + 0.5 * half_pixel_centers) * (spans[0] / spans[1])
        nearest = g.cast(g.Floor(positions + 0.5 if align_corners else positions), I64)
        x = g.Gather(x, g.Min(nearest, [old - 1]), axis=axis)
    return x


def _blocks(op_type: str) -> Callable[..., Value]:
    def translate(g: OnnxBuilder, x: Value, *, block_size: int, data_format: str) -> Value:
        return in_onnx_layout(g, x, data_format, lambda x: getattr(g, op_type)(x, blocksize=block_size))

    return translate


def ExtractImagePatches(
    g: OnnxBuilder, x: Value, *, ksizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str
) -> Value:
    window = window_of(spatial_entries(ksizes, "NHWC"), "NHWC", strides, padding, dilations=rates)
    batch, *sizes, channels = g.sizes(x)
    pads = window.pads(g, sizes)
    x = shapes.pad(g, x, [0, 0, *pads[0], *pads[1], 0, 0])
    counts = [
        (size + sum(pair) - extent) // stride + 1
        for size, pair, extent, stride in zip(sizes, pads, window.extents, window.strides)
    ]
    for axis in (1, 0):
        offsets = np.arange(window.kernel[axis]) * window.dilations[axis]
        x = g.Gather(x, g.Unsqueeze(g.arange(counts[axis]) * window.strides[axis], [1]) + offsets, axis=axis + 1)  # type: ignore[operator]
    return g.reshape(g.transpose(x, [0, 1, 3, 2, 4, 5]), [batch, *counts, channels * math.prod(window.kernel)])


OTHERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("AvgPool", "AvgPool3D"), _pool("AveragePool")),
    **dict.fromkeys(("MaxPool", "MaxPool3D"), _pool("MaxPool")),
    **{name: _blocks(name) for name in ("DepthToSpace", "SpaceToDepth")},
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2"), FusedBatchNormV3),
}
