"""Pools over regions of interest.

Each region is cut into bins, and each bin is read at a grid of samples. Where the number of samples depends on the
region, all get as many as the largest needs, and the spare ones repeat the last.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.interpolation import neighbours
from onnx2tf_converter._lower.resize_axes import whole
from onnx2tf_converter._lower.sampling import Taps, weighted_pixels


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
    return _pool(x, c.reshape(batch_indices, [regions]), axes, "ReduceSum" if mode == "avg" else "ReduceMax")


def _aligned_taps(starts: Tensor, step: Tensor, samples: Tensor, size: c.Dim, mode: str) -> Taps:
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
    return _pool(x, rois[:, 0], axes, "ReduceMax")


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


def _pool(x: Tensor, images: Tensor, axes: Sequence[Taps], reduction: str) -> Tensor:
    """[regions, C, *bins], from the taps of the rows and of the columns, each as [regions, bins, samples]."""
    (regions, height, rows), (_, width, columns) = (taps[0][0].shape for taps in axes)
    channels = x.shape[1]
    crossed = [
        [(c.reshape(index, shape), None if weight is None else c.reshape(weight, shape)) for index, weight in taps]
        for taps, shape in zip(axes, ([regions, height * rows, 1], [regions, 1, width * columns]))
    ]
    terms = weighted_pixels(x, c.cast(images, c.I32)[:, None, None], crossed)
    samples = functools.reduce(operator.add if reduction == "ReduceSum" else c.maximum, terms)
    samples = c.reduce(reduction, c.reshape(samples, [regions * height, rows, width * columns * channels]), [1])
    samples = c.reduce(reduction, c.reshape(samples, [regions * height * width, columns, channels]), [1])
    return c.move_axis(c.reshape(samples, [regions, height, width, channels]), -1, 1)
