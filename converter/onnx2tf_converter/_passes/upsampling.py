"""Write a strided transposed convolution as a plain one, which computes each block of pixels as channels.

XNNPACK runs a transposed convolution as one matrix product for each pixel of a block. One wider product is faster,
above all where the output has few channels.

ConvTranspose(x, w, strides=[s, s])    ->    Slice(DepthToSpace(Conv(x, w regrouped by pixel), blocksize=s))
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._core.spatial import Window, conv
from onnx2tf_converter._graph import Array, Dialect, attr, attribute_values, const_of

# With fewer input channels, moving the pixels costs as much as the wider product saves.
_MIN_INPUTS = 8
# A kernel that is no multiple of the stride is filled up with zeros, which pays only up to this many output channels.
_MAX_FILLED_OUTPUTS = 8


def widen_transposed(graph: ir.Graph, dialect: Dialect) -> None:
    for node in graph:
        weights = const_of(node.inputs[1]) if dialect.core and node.op_type == "ConvTranspose" else None
        if weights is not None and _pays(weights.shape, attr(node, "strides")):
            c.current().rewrite(node, functools.partial(_by_blocks, **attribute_values(node)))


def _pays(shape: tuple[int, ...], strides: Sequence[int]) -> bool:
    inputs, outputs, *kernel = shape
    if len(kernel) != 2 or not 1 < strides[0] == strides[1] <= min(kernel) or inputs < _MIN_INPUTS:
        return False
    return outputs <= _MAX_FILLED_OUTPUTS or all(size % strides[0] == 0 for size in kernel)


def _regrouped(weights: Array, stride: int) -> Array:
    """From [inputs, outputs, *kernel] to [stride * stride * outputs, inputs, *taps], with the taps reversed."""
    inputs, outputs, *kernel = weights.shape
    rows, columns = (math.ceil(size / stride) for size in kernel)
    filled = np.pad(weights, [(0, 0), (0, 0), *((0, -size % stride) for size in kernel)])
    blocks = filled.reshape(inputs, outputs, rows, stride, columns, stride)[:, :, ::-1, :, ::-1]
    return blocks.transpose(3, 5, 1, 0, 2, 4).reshape(-1, inputs, rows, columns)


def _by_blocks(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[int],
    output_padding: Sequence[int],
) -> Tensor:
    stride, kernel = strides[0], weights.shape[2:]
    filters = _regrouped(weights.require_const("weights"), stride)
    taps = filters.shape[2:]
    # By how much the result, before its first pixels are cropped, is longer than the input times the stride.
    surplus = [int(size) - stride - after + extra for size, after, extra in zip(kernel, pads[2:], output_padding)]
    ends = [max(math.ceil(more / stride), 0) for more in surplus]
    window = Window(taps, (1, 1), (1, 1), tuple((count - 1, end) for count, end in zip(taps, ends)))
    blocks = conv(x, c.constant(filters), None if bias is None else c.tile(bias, [stride**2]), window)
    shape = [blocks.shape[0], weights.shape[1], *(size * stride for size in blocks.shape[2:])]
    pixels = c.emit("DepthToSpace", [blocks], shape, blocksize=stride)
    crops = [slice(before, more - end * stride or None) for before, more, end in zip(pads[:2], surplus, ends)]
    return c.slice_axes(pixels, dict(enumerate(crops, 2)))
