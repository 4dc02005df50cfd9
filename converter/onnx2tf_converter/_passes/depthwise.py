"""Split the depthwise convolutions that XNNPACK has no fast kernel for into ones that it has.

Its depthwise kernels take up to 25 taps and one filter for each channel. Anything else runs as one tiny matrix product
for each channel, several times slower than the parts and their sum.

Conv(x, w[7x7])                  ->    Conv(x, w[rows 0-2]) + Conv(x, w[rows 3-5]) + Conv(x, w[row 6])
Conv(x, w[2 for each channel])   ->    Gather(Concat(Conv(x, w[0::2]), Conv(x, w[1::2])), interleaved, axis=1)
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._core.spatial import Window, conv
from onnx2tf_converter._graph import Dialect, attr, const_of

_MAX_TAPS = 25
# With fewer channels, the vector registers of the fast kernel are mostly empty and the split does not pay.
_MIN_CHANNELS = 8
# Past these, the matrix products are efficient enough, or the parts too many.
_MAX_MULTIPLIER = 4
_MAX_BANDS = 64


def split_depthwise(graph: ir.Graph, dialect: Dialect) -> None:
    for node in graph:
        weights = const_of(node.inputs[1]) if dialect.core and node.op_type == "Conv" else None
        if weights is not None and (pads := attr(node, "pads")) and _pays(weights.shape, attr(node, "group")):
            pairs = tuple(zip(pads[:2], pads[2:]))
            window = Window(weights.shape[2:], attr(node, "strides"), attr(node, "dilations"), pairs)
            c.current().rewrite(node, functools.partial(_by_multiplier, window, attr(node, "group")))


def _pays(shape: tuple[int, ...], channels: int) -> bool:
    if len(shape) != 4 or shape[1] != 1 or channels < _MIN_CHANNELS:
        return False
    multiplier, bands = shape[0] // channels, math.prod(map(len, _bands(*shape[2:])))
    return multiplier <= _MAX_MULTIPLIER and bands <= _MAX_BANDS and multiplier * bands > 1


def _bands(height: int, width: int) -> tuple[list[slice], list[slice]]:
    """The runs of a kernel's rows and of its columns that together have few enough taps."""
    columns = min(width, _MAX_TAPS)

    def runs(size: int, step: int) -> list[slice]:
        return [slice(start, min(start + step, size)) for start in range(0, size, step)]

    return runs(height, _MAX_TAPS // columns), runs(width, columns)


def _by_multiplier(window: Window, channels: int, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    multiplier = int(weights.shape[0]) // channels
    parts = [
        _by_bands(window, x, weights[first::multiplier], None if bias is None else bias[first::multiplier])
        for first in range(multiplier)
    ]
    # `reorder_channels` folds this order into the next layer's weights where it can.
    order = np.arange(multiplier * channels).reshape(multiplier, channels).T.reshape(-1)
    return c.gather(c.concat(parts, 1), c.constant(order, c.I32), 1)


def _by_bands(window: Window, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    bands = list(itertools.product(*_bands(*window.kernel)))
    biases = [bias, *[None] * (len(bands) - 1)]
    return functools.reduce(operator.add, (_band(window, x, weights, *pair) for pair in zip(bands, biases)))


def _band(window: Window, x: Tensor, weights: Tensor, band: tuple[slice, ...], bias: Tensor | None) -> Tensor:
    """What some rows and columns of the kernel add to the result. They need less padding, or less of the input."""
    pads = [
        (int(before) - run.start * dilation, int(after) - (size - run.stop) * dilation)
        for run, size, dilation, (before, after) in zip(band, window.kernel, window.dilations, window.pads)
    ]
    padding = tuple((max(before, 0), max(after, 0)) for before, after in pads)
    crops = {axis: slice(max(-before, 0), min(after, 0) or None) for axis, (before, after) in enumerate(pads, 2)}
    if all(c.is_nonnegative(size - 1 + min(a, 0) + min(b, 0)) for size, (a, b) in zip(x.shape[2:], pads)):
        # XNNPACK merges padding into the convolution right after it.
        x = c.slice_axes(x, crops)
    elif min(map(min, pads)) < 0:
        # On a small image, the crop at one end reaches into the padding at the other.
        x, padding = c.slice_axes(c.pad(x, [(0, 0), (0, 0), *padding]), crops), ((0, 0), (0, 0))
    own = dataclasses.replace(window, kernel=tuple(run.stop - run.start for run in band), pads=padding)
    return conv(x, weights[:, :, band[0], band[1]], bias, own, int(weights.shape[0]))
