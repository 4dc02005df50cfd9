"""Write a strided transposed convolution as a plain one, which computes each block of pixels as channels.

XNNPACK runs a transposed convolution as one matrix product for each pixel of a block. One wider product is faster,
above all where the output has few channels.

ConvTranspose(x, w, strides=[s, s])    ->    Slice(DepthToSpace(Conv(x, w regrouped by pixel), blocksize=s))
ConvTranspose(x, w, strides=[1, s])    ->    Slice(Reshape(Conv(x, w regrouped by pixel)))

The second form is the 1-D one, which vocoders and audio codecs are built of.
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
    if len(kernel) != 2 or strides[1] == 1 or strides[0] not in (1, strides[1]) or inputs < _MIN_INPUTS:
        return False
    if any(size < stride for size, stride in zip(kernel, strides)):
        return False
    return outputs <= _MAX_FILLED_OUTPUTS or all(size % stride == 0 for size, stride in zip(kernel, strides))


def _regrouped(weights: Array, strides: Sequence[int]) -> Array:
    """From [inputs, outputs, *kernel] to [pixels of a block * outputs, inputs, *taps], with the taps reversed."""
    inputs, outputs, *kernel = weights.shape
    rows, columns = (math.ceil(size / stride) for size, stride in zip(kernel, strides))
    filled = np.pad(weights, [(0, 0), (0, 0), *((0, -size % stride) for size, stride in zip(kernel, strides))])
    blocks = filled.reshape(inputs, outputs, rows, strides[0], columns, strides[1])[:, :, ::-1, :, ::-1]
    return blocks.transpose(3, 5, 1, 0, 2, 4).reshape(-1, inputs, rows, columns)


def _as_pixels(blocks: Tensor, strides: Sequence[int]) -> Tensor:
    batch, channels, height, width = blocks.shape
    shape = [batch, channels // math.prod(strides), height * strides[0], width * strides[1]]
    if strides[0] > 1:
        return c.emit("DepthToSpace", [blocks], shape, blocksize=strides[0])
    # Channels-last, a row's pixels are in order already, so the layout stage removes both transposes.
    return c.move_axis(c.reshape(c.move_axis(blocks, 1, -1), [batch, *shape[2:], shape[1]]), -1, 1)


def _by_blocks(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[int],
    output_padding: Sequence[int],
) -> Tensor:
    filters = _regrouped(weights.require_const("weights"), strides)
    taps = filters.shape[2:]
    padding, crops = [], {}
    for axis, stride in enumerate(strides):
        # By how much the result, before its first pixels are cropped, is longer than the input times the stride.
        surplus = int(weights.shape[2 + axis]) - stride - pads[2 + axis] + output_padding[axis]
        end = max(math.ceil(surplus / stride), 0)
        padding.append((taps[axis] - 1, end))
        crops[2 + axis] = slice(pads[axis], surplus - end * stride or None)
    biases = None if bias is None else c.tile(bias, [math.prod(strides)])
    blocks = conv(x, c.constant(filters), biases, Window(taps, (1, 1), (1, 1), tuple(padding)))
    return c.slice_axes(_as_pixels(blocks, strides), crops)
