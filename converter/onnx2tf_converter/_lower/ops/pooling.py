"""Pools, and the normalization that is one across channels."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor, indexing, pooling
from onnx2tf_converter._core.spatial import Window
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._lower.ops.windows import resolve_window


def pool_window(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str,
) -> Window:
    window = resolve_window(x, kernel, strides, dilations, pads, auto_pad)
    for size, extent, stride in zip(x.shape[2:], window.extents, window.strides):
        unread = (stride if isinstance(size, c.Expr) else (size - 1) % stride + 1) - extent
        if auto_pad.startswith("SAME") and unread > 1:
            raise ConversionError(
                f"{auto_pad} may need negative pads for its strides, and ONNX's runtimes disagree on those",
                hint="Give explicit pads, or use VALID.",
            )
    return window


def rounded_up(window: Window, ceil_mode: int, auto_pad: str) -> Window:
    """ceil_mode as more padding: enough for a last partial window, but not for one that starts past the input."""
    if not ceil_mode or auto_pad.startswith("SAME"):
        return window
    pads = tuple(
        (before, min(after + stride - 1, extent - 1))
        for (before, after), stride, extent in zip(window.pads, window.strides, window.extents)
    )
    return dataclasses.replace(window, pads=pads)


def MaxPool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
    outputs: Sequence[bool],
) -> list[Tensor]:
    window = rounded_up(pool_window(x, kernel_shape, strides, dilations, pads, auto_pad), ceil_mode, auto_pad)
    if not x.is_float and x.dtype not in (c.I8, c.U8):
        raise InvalidModelError(f"it is not defined for {x.dtype}")
    values = c.cast(x, c.F32)
    largest = c.cast(pooling.max_pool(values, window), x.dtype)
    return [largest, _places_of_largest(values, window, storage_order)] if any(outputs[1:]) else [largest]


def _places_of_largest(x: Tensor, window: Window, storage_order: int) -> Tensor:
    spatial = range(2, x.rank)
    places, step = c.constant(0, c.I32), c.product([])
    for axis in (*(spatial if storage_order else spatial[::-1]), 1, 0):
        places = places + c.unsqueeze(c.arange(x.shape[axis]) * step, range(1, x.rank - axis))
        step *= x.shape[axis]
    # The last axis goes first, so that of equal elements the first in row-major order wins.
    for axis in reversed(range(x.rank - 2)):
        part = pooling.along_axis(window, axis)
        candidates = zip(pooling.taps(x, part, axis, -math.inf), pooling.taps(places, part, axis, -1))
        x, places = next(candidates)
        for value, place in candidates:
            # A window of nothing but -Inf must still point into the input.
            x, places = c.maximum(x, value), c.where((value > x) | (places < 0), place, places)
    return c.cast(places, c.I64)


def MaxUnpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    window = resolve_window(x, kernel_shape, strides, None, pads, "NOTSET")
    shape = [*x.shape[:2], *window.input_sizes(x.shape[2:])]
    if output_shape is not None and c.dims_of(output_shape) != shape:
        raise ConversionError(
            f"its output_shape may differ from {shape}, and then ONNX's runtimes disagree on what the indices mean",
            hint="Leave out output_shape, or write the node as ScatterElements on a flattened tensor.",
        )
    places = c.reshape(c.cast(indices, c.I32), [x.size])
    return c.reshape(indexing.put(c.full([c.product(shape), 1], 0), places, c.reshape(x, [x.size, 1])), shape)


def AveragePool(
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
    window = pool_window(x, kernel_shape, strides, dilations, pads, auto_pad)
    counted = window if count_include_pad else window.unpadded()
    return pooling.average_pool(x, rounded_up(window, ceil_mode, auto_pad), counted)


def _power(x: Tensor, exponent: float) -> Tensor:
    if exponent in (1, 2):
        return x if exponent == 1 else x * x
    return c.sqrt(x) if exponent == 0.5 else c.elementwise("Pow", x, exponent)


def _root(x: Tensor, p: float) -> Tensor:
    if p == 0:
        raise InvalidModelError("its p is 0")
    return _power(x, 1 / p)


def LpPool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    p: float = 2,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    window = rounded_up(pool_window(x, kernel_shape, strides, dilations, pads, auto_pad), ceil_mode, auto_pad)
    return _root(pooling.padded_mean(_power(abs(x), p), window) * math.prod(kernel_shape), p)


def GlobalLpPool(x: Tensor, *, p: float = 2) -> Tensor:
    return _root(c.reduce_sum(_power(abs(x), p), range(2, x.rank)), p)


def LRN(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    if size < 1 or x.rank < 2:
        raise InvalidModelError(f"a size of {size} does not fit an input of shape {list(x.shape)}")
    # A wider window covers no more channels.
    reach = x.shape[1] if isinstance(x.shape[1], int) else size
    before, after = min((size - 1) // 2, reach), min(size // 2, reach)
    squares = c.pad(x * x, [(before, after) if axis == 1 else (0, 0) for axis in range(x.rank)])
    total = functools.reduce(
        operator.add, (c.narrow(squares, 1, start, x.shape[1]) for start in range(before + after + 1))
    )
    return x * _power(total * (alpha / size) + bias, -beta)
