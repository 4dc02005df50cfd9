"""Convolutions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor, spatial
from onnx2tf_converter._core.transposed import conv_transpose
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.ops.windows import kernel_of, resolve_window


def Conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    window = resolve_window(x, kernel_of(weights, kernel_shape), strides, dilations, pads, auto_pad)
    return spatial.conv(x, weights, bias, window, group)


def ConvTranspose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    window = resolve_window(x, kernel_of(weights, kernel_shape), strides, dilations, pads, auto_pad)
    rank = x.rank - 2
    extra = output_padding or [0] * rank
    if len(extra) != rank or min(extra) < 0 or (output_shape and len(output_shape) not in (rank, x.rank)):
        raise InvalidModelError(f"its output_padding or output_shape does not fit an input of shape {list(x.shape)}")
    crops = []
    for axis, (size, extent, stride) in enumerate(zip(x.shape[2:], window.extents, window.strides)):
        before, after = window.pads[axis]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - rank] if output_shape else size * stride
            total = (size - 1) * stride + extent + extra[axis] - wanted
            before = c.max_dim(total if auto_pad == "SAME_UPPER" else total + 1, 0) // 2
            # Only output_shape lengthens the result, in ONNX Runtime and in ONNX's shape inference.
            after = (total if output_shape else c.max_dim(total, 0)) - before
        crops.append((before, after - extra[axis]))
    return conv_transpose(x, weights, bias, dataclasses.replace(window, pads=tuple(crops)), group)


def Col2Im(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """A transposed convolution whose filters each put one element of a block in its place."""
    sizes, block = [c.as_size(size) for size in c.dims_of(image_shape)], c.ints_of(block_shape, "block_shape")
    batch, columns, _ = x.shape
    window = resolve_window(Tensor((1, 1, *sizes), x.dtype), block, strides, dilations, pads, "NOTSET")
    counts, elements = window.output_sizes(sizes), math.prod(block)
    crops = tuple(
        (before, (count - 1) * stride + extent - before - size)
        for size, count, extent, stride, (before, _) in zip(sizes, counts, window.extents, window.strides, window.pads)
    )
    c.reserve([elements, elements], 4)
    weights = c.constant(np.eye(elements, dtype=x.dtype).reshape(elements, 1, *block))
    blocks = c.reshape(x, [batch * (columns // elements), elements, *counts])
    images = conv_transpose(blocks, weights, None, dataclasses.replace(window, pads=crops))
    return c.reshape(images, [batch, columns // elements, *sizes])
