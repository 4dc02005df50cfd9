"""Round weights to the nearest of a few levels. None is clipped, so each stays within half a step of the model's."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from onnx2tf_converter._graph import Array

BLOCK_SIZE = 32

_T = TypeVar("_T")
# The kernels may overflow on -128.
_MAX_LEVEL = 127
_MAX_4_BIT_LEVEL = 7
_MIN_SCALE = 1e-20
# How far from a whole number of steps a quantized model's weight may be, after float32 arithmetic on it.
_SLACK = 1e-3
# The error of larger weights is measured on an even selection of rows.
_MAX_MEASURED = 2**16


class Rounded(NamedTuple):
    levels: Array
    scales: Array
    """Of the rank of `levels`, to which they broadcast."""


def memory_key(array: Array) -> Hashable:
    """Equal for the arrays of tied weights, and valid while they live."""
    return array.ctypes.data, array.shape, array.strides


class Rounding:
    """Remembers its results: a search writes the same weights many times, and tied weights are written once."""

    def __init__(self, per_channel: bool, has_own_scales: bool) -> None:
        self.per_channel, self._has_own_scales = per_channel, has_own_scales
        self._results: dict[Hashable, Any] = {}
        self._latest: dict[Hashable, Rounded] = {}

    def remembered(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]

    def to_int8(self, weights: Array, axis: int | None) -> Rounded:
        """With a scale for each entry of `axis`, or one for all."""
        axis = axis if self.per_channel else None
        key = memory_key(weights)
        self._latest[key] = self.remembered((key, axis), lambda: self._to_int8(weights, axis))
        return self._latest[key]

    def _to_int8(self, weights: Array, axis: int | None) -> Rounded:
        if self._has_own_scales and (own := _own_steps(weights.reshape(1, -1))).all():
            # The model has one scale for the tensor.
            return rounded(weights, own.reshape((1,) * weights.ndim))
        others = tuple(other for other in range(weights.ndim) if other != axis)
        largest = np.maximum(weights.max(others, keepdims=True), -weights.min(others, keepdims=True))
        scales = largest / _MAX_LEVEL
        if self._has_own_scales and axis is not None:
            own = _own_steps(np.moveaxis(weights, axis, 0).reshape(scales.size, -1)).reshape(scales.shape)
            scales = np.where(own > 0, own, scales)
        # Any scale holds a channel of zeros, and a usual one keeps its bias in range.
        return rounded(weights, np.where(scales > _MIN_SCALE, scales, max(scales.max(), _MIN_SCALE)))

    def to_int4(self, matrix: Array) -> Rounded:
        """With a float16 scale for each block of each row. The scales have a column for each block."""
        key = memory_key(matrix)
        self._latest[key] = self.remembered((key, "int4"), lambda: _to_int4(matrix))
        return self._latest[key]

    def relative_noise(self, weights: Array) -> float:
        """Of the integers that were last made of these weights, as a share of their energy."""
        if (found := self._latest.get(memory_key(weights))) is None:
            return 0.0
        rows = slice(None, None, max(weights.size // _MAX_MEASURED, 1))
        scales = found.scales[rows].astype(np.float64)
        if found.scales.dtype == np.float16:
            scales = scales.repeat(BLOCK_SIZE, 1)
        signal = np.square(weights[rows], dtype=np.float64).sum()
        return float(np.square(found.levels[rows] * scales - weights[rows]).sum() / signal) if signal else 0.0

    def to_float16(self, weights: Array) -> Array:
        return self.remembered((memory_key(weights), "float16"), lambda: weights.astype(np.float16))


def rounded(weights: Array, scales: Array) -> Rounded:
    scales = scales.astype(np.float32)
    levels = weights / scales
    np.rint(levels, out=levels)
    return Rounded(np.clip(levels, -_MAX_LEVEL, _MAX_LEVEL, out=levels).astype(np.int8), scales)


def exactly_rounded(weights: Array) -> Rounded:
    """With a scale for each weight."""
    return rounded(weights, np.maximum(np.abs(weights) / _MAX_LEVEL, _MIN_SCALE))


def _own_steps(rows: Array) -> Array:
    """For each row, the step of which all its entries are multiples within int8, or 0 if there is none.

    That is the scale that a quantized model gave it, times whatever the optimizer has folded in since.
    """
    largest, steps = np.abs(rows).max(1), np.zeros(len(rows), np.float32)
    few = rows[:, :: max(rows.shape[1] // 61, 1)]
    for level in (_MAX_LEVEL, _MAX_LEVEL + 1, *range(_MAX_LEVEL - 1, _MAX_LEVEL // 2, -1)):
        (open_rows,) = np.nonzero((steps == 0) & (largest > 0))
        for entries in (few, rows):
            multiples = entries[open_rows] * (level / largest[open_rows, None])
            fits = (np.abs(multiples - np.rint(multiples)) < _SLACK) & (multiples < _MAX_LEVEL + 0.5)
            open_rows = open_rows[fits.all(1)]
        steps[open_rows] = largest[open_rows] / level
    return steps


def _to_int4(matrix: Array) -> Rounded:
    blocks = matrix.reshape(len(matrix), -1, BLOCK_SIZE)
    # The levels run from -8 to 7, and whatever is within half a step of them needs no clipping.
    reach = np.maximum(blocks.max(2) / (_MAX_4_BIT_LEVEL + 0.5), blocks.min(2) / -(_MAX_4_BIT_LEVEL + 1.5))
    best_scales, least = np.ones(reach.shape, np.float32), np.full(reach.shape, np.inf, np.float32)
    for factor in (1, 8.5 / 8, 7.5 / 7, 8.5 / 7.5):
        scales = _as_block_scales(reach * factor)
        error = np.square(_4_bit_levels(blocks, scales) * scales[..., None] - blocks).sum(2)
        best_scales, least = np.where(error < least, scales, best_scales), np.minimum(error, least)
    return Rounded(_4_bit_levels(blocks, best_scales).astype(np.int8).reshape(matrix.shape), best_scales.astype("f2"))


def _as_block_scales(scales: Array) -> Array:
    """The file holds float16 and XNNPACK computes with bfloat16, so they are rounded up to what both hold."""
    bits = np.maximum(scales, np.finfo(np.float16).tiny).astype(np.float32).view(np.uint32)
    return ((bits + 0xFFFF) & 0xFFFF0000).view(np.float32)


def _4_bit_levels(blocks: Array, scales: Array) -> Array:
    return np.clip(np.rint(blocks / scales[..., None]), -_MAX_4_BIT_LEVEL - 1, _MAX_4_BIT_LEVEL)
