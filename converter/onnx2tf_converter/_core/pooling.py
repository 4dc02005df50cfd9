"""The largest element and the mean of each window. Both are separable, which gives any rank and dilation."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core.spatial import Window, by_planes
from onnx2tf_converter._core.tensor import Tensor

LOWEST = float(np.finfo(np.float32).min)
_LARGE_WINDOW = 7


def taps(x: Tensor, window: Window, axis: int, fill: float) -> Iterator[Tensor]:
    """For each position of the window along one spatial axis, the elements that pass under it."""
    count, stride = window.output_sizes(x.shape[2:])[axis], window.strides[axis]
    x = c.pad(x, [window.pads[axis] if at == axis + 2 else (0, 0) for at in range(x.rank)], fill)
    shape = [*x.shape[: axis + 2], count, *x.shape[axis + 3 :]]
    extent = window.extents[axis]
    for start in range(0, extent, window.dilations[axis]):
        # Slices of constants are free, and the file sets how many there are.
        c.current().count_node()
        part = c.slice_axes(x, {axis + 2: slice(start, start + 1 - extent or None, stride)})
        # The slice has this shape, which is simpler than the one that clamping its bounds gives.
        yield part if part.value is None else Tensor(tuple(shape), part.dtype, part.data, part.value)


def along_axis(window: Window, axis: int) -> Window:
    return window.on_axes([axis if at == axis else None for at in range(len(window.kernel))])


def _by_slices(x: Tensor, window: Window, combine: Callable[[Tensor, Tensor], Tensor], fill: float) -> Tensor:
    for axis in range(x.rank - 2):
        x = functools.reduce(combine, taps(x, along_axis(window, axis), axis, fill))
    return x


def _has_kernel(x: Tensor, window: Window) -> bool:
    return x.rank <= 5 and window.extents == list(window.kernel)


def _pool_node(op_type: str, x: Tensor, window: Window, fill: float, **attributes: int) -> Tensor:
    """A 2-D node without dilations, in which padding counts as `fill`, or for a mean as the attributes say."""
    sizes = x.shape[2:]
    if window.kernel == (1, 1):
        return _by_slices(x, window, operator.add, fill)
    window, shape = window.trimmed(sizes), [*x.shape[:2], *window.output_sizes(sizes)]
    padding = window.padding(sizes)
    if attributes.get("count_include_pad"):
        padding = {"pads": window.flat_pads} if c.is_static(window.flat_pads) else None
    if padding is None:
        x, padding = c.pad(x, [(0, 0), (0, 0), *window.pads], fill), {"pads": [0] * 4}
    return c.emit(op_type, [x], shape, kernel_shape=window.kernel, strides=window.strides, **padding, **attributes)


def max_pool(x: Tensor, window: Window) -> Tensor:
    if not _has_kernel(x, window):
        return _by_slices(x, window, c.maximum, LOWEST)
    return by_planes(x, lambda image, axes: _pool_node("MaxPool", image, window.on_axes(axes), LOWEST))


def padded_mean(x: Tensor, window: Window) -> Tensor:
    """The mean of each window, in which padding counts as zeros."""
    if not _has_kernel(x, window):
        return _by_slices(x, window, operator.add, 0) * (1 / math.prod(window.kernel))
    return by_planes(
        x, lambda image, axes: _pool_node("AveragePool", image, window.on_axes(axes), 0, count_include_pad=1)
    )


def _may_overhang(window: Window, sizes: Sequence[c.Dim]) -> bool:
    """XNNPACK divides by wrong counts where a large window with a stride is taller than the image."""
    return any(
        kernel >= _LARGE_WINDOW and stride > 1 and not (isinstance(size, int) and size >= kernel)
        for size, kernel, stride in zip(sizes, window.kernel, window.strides)
    )


def average_pool(x: Tensor, window: Window, counted: Window) -> Tensor:
    """The mean of each window. Of its padding, only as much as `counted` has is in the divisor."""
    sizes = x.shape[2:]
    skips_padding = counted.pads == window.unpadded().pads != window.pads
    if skips_padding and _has_kernel(x, window) and window.is_same(sizes) and not _may_overhang(window, sizes):
        return by_planes(
            x, lambda image, axes: _pool_node("AveragePool", image, window.on_axes(axes), 0, count_include_pad=0)
        )
    mean = padded_mean(x, window)
    for axis, (size, pads, (before, after)) in enumerate(zip(sizes, window.pads, counted.pads)):
        if pads != (before, after):
            # The share of each window that lies in [-before, size + after).
            starts = c.arange(mean.shape[axis + 2]) * window.strides[axis] - pads[0]
            places = starts[:, None] + c.arange(window.kernel[axis]) * window.dilations[axis]
            inside = c.cast((places >= -before) & (places < size + after), c.F32)
            factors = window.kernel[axis] / c.maximum(c.reduce_sum(inside, [1], keepdims=False), 1)
            if not c.is_splat(factors, 1):
                mean = mean * c.unsqueeze(factors, range(1, x.rank - 2 - axis))
    return mean
