"""Pools over regions of interest.

Each region is cut into bins, and each bin is read at a grid of samples. Where the number of samples depends on the
region, all get as many as the largest needs, and the spare ones repeat the last.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TypeAlias

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._core.loops import Iteration, repeat
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.ops.interpolation import neighbours
from onnx2tf_converter._lower.ops.resize_axes import whole
from onnx2tf_converter._lower.ops.sampling import pixel_rows, weighted_pixels

# Along one axis, the indices and weights of the elements that the samples blend, as [regions, bins, samples].
_Taps: TypeAlias = Sequence[tuple[Tensor, Tensor]]
# The usual sampling_ratio of 2 needs no loop.
_UNROLLED_SAMPLES = 4


def RoiAlign(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    if mode not in ("avg", "max") or coordinate_transformation_mode not in ("half_pixel", "output_half_pixel"):
        raise InvalidModelError(f"it has no mode {mode!r} with the transformation {coordinate_transformation_mode!r}")
    bins = _checked_bins(x, [output_height, output_width])
    aligned = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    regions = c.same_size(rois.shape[0], batch_indices.size)
    boxes = c.reshape(rois, [regions, 4, 1, 1]) * spatial_scale
    boxes = boxes - 0.5 if aligned else boxes
    axes = []
    for size, count, column in zip(x.shape[2:], bins, (1, 0)):
        start = boxes[:, column]
        length = boxes[:, column + 2] - start
        step = (length if aligned else c.maximum(length, 1)) / count
        samples = c.constant(sampling_ratio, c.F32) if sampling_ratio > 0 else c.ceil(step)
        axes.append(_aligned_taps(start + _bin_numbers(count) * step, step, samples, size, mode))
    # ONNX's "max" is over the four weighted corners of each sample, not over their sum.
    return _pool(x, c.reshape(batch_indices, [regions]), axes, largest=mode == "max")


def _aligned_taps(starts: Tensor, step: Tensor, samples: Tensor, size: c.Dim, mode: str) -> _Taps:
    sample, divisor = _sample_numbers(samples), c.maximum(samples, 1)
    positions = starts + (c.minimum(sample, divisor - 1) + 0.5) * step / divisor
    counts = (sample < samples) if mode == "avg" else (samples > 0)
    share = c.cast((positions >= -1) & (positions <= size) & counts, c.F32)
    share = share / divisor if mode == "avg" else share
    taps = neighbours(c.clip(positions, 0, size - 1), "linear")
    return [(c.clip(index, 0, size - 1), weight * share) for index, weight in taps]


def MaxRoiPool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    bins = _checked_bins(x, pooled_shape)
    scaled = c.reshape(rois, [rois.shape[0], 5, 1, 1])[:, 1:] * spatial_scale
    boxes = c.sign(scaled) * c.floor(abs(scaled) + 0.5)
    axes = []
    for size, count, column in zip(x.shape[2:], bins, (1, 0)):
        start = boxes[:, column]
        step = c.maximum(boxes[:, column + 2] - start + 1, 1) / count
        first = c.clip(start + c.floor(_bin_numbers(count) * step), 0, size)
        end = c.clip(start + c.ceil((_bin_numbers(count) + 1) * step), 0, size)
        index = c.clip(c.cast(c.minimum(first + _sample_numbers(end - first), end - 1), c.I32), 0, size - 1)
        axes.append([(index, c.expand(c.cast(end > first, c.F32), index.shape))])
    return _pool(x, rois[:, 0], axes, largest=True)


def _checked_bins(x: Tensor, bins: Sequence[int]) -> Sequence[int]:
    if x.rank != 4 or len(bins) != 2 or min(bins) < 1:
        raise InvalidModelError(f"an input of shape {list(x.shape)} cannot be pooled to {list(bins)}")
    return bins


def _bin_numbers(count: int) -> Tensor:
    return c.arange(count, c.F32)[:, None]


def _sample_numbers(needed: Tensor) -> Tensor:
    """0, 1, ... for as many samples as any bin needs. There is at least one, even with no regions."""
    most = c.reduce_max(c.concat([c.flatten(needed), c.constant([1.0])], 0), [0], keepdims=False)
    return c.arange(whole(most), c.F32)


def _pool(x: Tensor, images: Tensor, axes: Sequence[_Taps], *, largest: bool) -> Tensor:
    """The sum or the largest of each bin's terms. One sample is read at a time, as all at once can take gigabytes."""
    (regions, height, down), (_, width, across) = (taps[0][0].shape for taps in axes)
    rows, images = pixel_rows(x), c.cast(images, c.I32)[:, None, None]

    def add_sample(number: Tensor, state: list[Tensor]) -> Iteration:
        crossed = [_one_sample(axes[0], number / across, 2), _one_sample(axes[1], number % across, 1)]
        terms = weighted_pixels(rows, x.shape[2:], images, crossed)
        return Iteration([functools.reduce(c.maximum if largest else operator.add, terms, state[0])])

    start = c.full([regions, height, width, x.shape[1]], c.lowest(c.F32) if largest else 0)
    (pooled,), _ = repeat(add_sample, [start], down * across, _UNROLLED_SAMPLES)
    return c.move_axis(pooled, -1, 1)


def _one_sample(taps: _Taps, number: Tensor, other_axis: int) -> _Taps:
    def pick(table: Tensor) -> Tensor:
        return c.unsqueeze(c.gather(table, number, 2), [other_axis])

    return [(pick(index), pick(weight)) for index, weight in taps]
