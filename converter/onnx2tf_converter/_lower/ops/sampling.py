"""Operators that read images at positions which are known only at run time."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor, spatial
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.ops.interpolation import lies_within, neighbours, unrounded
from onnx2tf_converter._lower.ops.windows import kernel_of, resolve_window

# Along one axis, the elements that a sample blends: an index within the axis and a weight for each.
Taps: TypeAlias = Sequence[tuple[Tensor, Tensor | None]]


def pixel_rows(x: Tensor) -> Tensor:
    """A row of channels for each pixel of the batch."""
    return c.reshape(c.move_axis(x, 1, -1), [c.product([x.shape[0], *x.shape[2:]]), x.shape[1]])


def weighted_pixels(rows: Tensor, sizes: Sequence[c.Dim], images: Tensor, axes: Sequence[Taps]) -> Iterator[Tensor]:
    """Each term of the samples, as [*points, C]. `images` is each point's place in the batch; all of them broadcast."""
    for corner in itertools.product(*axes):
        # On constants the corners fold away, and their number grows exponentially with the rank.
        c.current().count_node()
        row = images
        for size, (index, _) in zip(sizes, corner):
            row = row * size + index
        pixels = c.gather(rows, row, 0)
        weights = [weight for _, weight in corner if weight is not None]
        yield pixels * c.cast(functools.reduce(operator.mul, weights), rows.dtype)[..., None] if weights else pixels


def _sample(x: Tensor, positions: Sequence[Tensor], mode: str, padding: str, align_corners: int = 0) -> Tensor:
    """[N, C, *points], from positions in pixels of the shape [N, *points] for each spatial axis."""
    axes = []
    for size, position in zip(x.shape[2:], positions):
        taps: Taps = (
            [(c.cast(c.round_even(position), c.I32), None)] if mode == "nearest" else neighbours(position, mode)
        )
        axes.append([_bring_inside(index, weight, size, padding, align_corners) for index, weight in taps])
    images = c.unsqueeze(c.arange(x.shape[0]), range(1, positions[0].rank))
    terms = weighted_pixels(pixel_rows(x), x.shape[2:], images, axes)
    return c.move_axis(functools.reduce(operator.add, terms), -1, 1)


def _bring_inside(
    index: Tensor, weight: Tensor | None, size: c.Dim, padding: str, align_corners: int
) -> tuple[Tensor, Tensor | None]:
    if padding == "reflection":
        # The mirror stands on the centre of the last pixel if the corners are aligned, and otherwise on its edge.
        period = c.max_dim(2 * size - 2, 1) if align_corners else 2 * size
        phase = index % period
        return c.minimum(phase, c.as_tensor(period if align_corners else period - 1, c.I32) - phase), weight
    if padding == "zeros":
        weight = lies_within(index, size) if weight is None else weight * lies_within(index, size)
    return c.clip(index, 0, size - 1), weight


def GridSample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    mode = {"bilinear": "linear", "bicubic": "cubic"}.get(mode, mode)
    if mode not in ("nearest", "linear", "cubic") or padding_mode not in ("zeros", "border", "reflection"):
        raise InvalidModelError(f"it has no mode {mode!r} with the padding_mode {padding_mode!r}")
    if x.rank < 3 or grid.rank != x.rank:
        raise InvalidModelError(f"a grid of shape {list(grid.shape)} does not fit an input of shape {list(x.shape)}")
    if not x.is_float and mode != "nearest":
        raise unrounded(x)
    points = [c.same_size(x.shape[0], grid.shape[0]), *grid.shape[1:-1]]
    grid = c.reshape(grid, [*points, c.same_size(grid.shape[-1], x.rank - 2)])
    positions = []
    # The grid lists the last axis first.
    for axis, size in enumerate(x.shape[2:], 1):
        share = grid[..., x.rank - 2 - axis] + 1
        position = share * 0.5 * (size - 1) if align_corners else (share * size - 1) * 0.5
        # Further out nothing changes, and this keeps the position within int32.
        positions.append(position if padding_mode == "reflection" else c.clip(position, -3, size + 2))
    return _sample(x, positions, mode, padding_mode, align_corners)


def AffineGrid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    """Shorter than the function body, whose result loses its sizes."""
    sizes = [c.as_size(dim) for dim in c.dims_of(size)[2:]]
    rank = len(sizes)
    theta = c.unsqueeze(c.with_shape(theta, [None, rank, rank + 1], "theta"), range(1, 1 + rank))
    grid = theta[..., rank]
    for axis, count in enumerate(sizes):
        index = c.arange(count, c.F32)
        line = index * 2 / c.max_dim(count - 1, 1) - 1 if align_corners else (index * 2 + 1) / count - 1
        grid = grid + theta[..., rank - 1 - axis] * c.unsqueeze(line, range(1, 1 + rank - axis))
    return grid


def DeformConv(
    x: Tensor,
    weights: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """Sample what each element of the filter meets, then convolve across those samples."""
    window = resolve_window(x, kernel_of(weights, kernel_shape), strides, dilations, pads, "NOTSET")
    batch, channels, sizes = x.shape[0], weights.shape[1] * group, window.output_sizes(x.shape[2:])
    images, elements, points = batch * offset_group, math.prod(window.kernel), c.product(sizes)
    offset = c.reshape(offset, [images, elements, len(sizes), points])
    positions = []
    for axis, (stride, dilation, (before, _)) in enumerate(zip(window.strides, window.dilations, window.pads)):
        regular = _coordinates(window.kernel, axis)[:, None] * dilation + (_coordinates(sizes, axis) * stride - before)
        positions.append(c.clip(offset[:, :, axis] + regular, -2, x.shape[axis + 2] + 1))
    samples = _sample(c.reshape(x, [images, channels // offset_group, *x.shape[2:]]), positions, "linear", "zeros")
    if mask is not None:
        samples = samples * c.reshape(mask, [images, 1, elements, points])
    filters = c.reshape(weights, [*weights.shape[:2], elements, 1])
    across = spatial.Window((elements, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))
    result = spatial.conv(c.reshape(samples, [batch, channels, elements, points]), filters, bias, across, group)
    return c.reshape(result, [*result.shape[:2], *sizes])


def _coordinates(sizes: Sequence[c.Dim], axis: int) -> Tensor:
    """One coordinate of each point of a grid, in row-major order."""
    line = c.unsqueeze(c.arange(sizes[axis], c.F32), range(1, len(sizes) - axis))
    return c.flatten(c.expand(line, sizes))
