"""How far the two sides of a piece may differ.

Arrays here have the draws along their first axis. Each slice along each axis is held to its own scale, so that a small
channel cannot hide beside a large one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._check.nodes.grids import Grid
from pytest_onnx2tf._check.nodes.operators import REQUANTIZING, TRANSCENDENTAL
from pytest_onnx2tf._check.nodes.traits import Traits
from pytest_onnx2tf._source.model import Array

# The same figures as for a whole output: a share of the largest value, and a share of each value itself.
_SHARE, _SHARE_IN_HALF = 1e-4, 4e-3
_RELATIVE = 1e-3
_RESOLUTION = 1e-7
"""Of float32. A slice that is all zeros may hold this share of the largest value in the others."""
_ABSOLUTE, _ABSOLUTE_IN_HALF, _SMALLEST = 1e-6, 1e-6, 1e-30
_LARGEST, _FILL_IN_HALF = 1e30, 3e4
_SMALLEST_SLICE = 8
# Dither moves each weight by a whole step, which is 3.5 standard deviations of what rounding does to it.
_OF_DITHER, _OF_DITHER_IN_SLICE = 0.8, 1.6
_TIES_IN_REQUANTIZING = 0.01


@dataclass(frozen=True)
class Errors:
    """The absolute errors of a piece, with zero where nothing can be said."""

    error: Array
    magnitude: Array
    """Of the expected values."""
    whole_numbers: bool


def stacked(arrays: Sequence[Array]) -> Array:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)


def errors(expected: Array, actual: Array, traits: Traits, grid: Grid | None) -> Errors:
    """Infinities, NaN and integers too wide for the file are left out: the docs list them as limits."""
    if expected.dtype.kind != "f":
        return _integer_errors(expected, actual, traits)
    expected, actual = expected.astype(np.float32, copy=False), actual.astype(np.float32, copy=False)
    if grid is not None:  # The end of a range may stand in for a clamp.
        expected, actual = np.clip(expected, grid.low, grid.high), np.clip(actual, grid.low, grid.high)
    error, magnitude = actual - expected, np.abs(expected)
    np.abs(error, out=error)
    if not magnitude.max() < (_FILL_IN_HALF if traits.narrow else _LARGEST):
        ignored = ~(magnitude < _LARGEST)
        if traits.narrow:  # A mask's fill may be any large negative number.
            ignored |= (expected < -_FILL_IN_HALF) & (actual < -_FILL_IN_HALF)
        error[ignored] = magnitude[ignored] = 0
    if np.isnan(error.max()):
        error[np.isnan(error)] = np.inf
    if grid is not None:
        steps = 1.0 if traits.op_types & REQUANTIZING else 0.5
        error = np.maximum(error - np.float32(steps * grid.step), 0)
    return Errors(error, magnitude, whole_numbers=False)


def _integer_errors(expected: Array, actual: Array, traits: Traits) -> Errors:
    differs = expected != actual
    if actual.dtype.kind in "iu" and expected.itemsize > actual.itemsize >= 4:
        differs &= expected == expected.astype(actual.dtype)
    if traits.op_types & REQUANTIZING and 0 < np.count_nonzero(differs) <= _TIES_IN_REQUANTIZING * differs.size:
        differs &= np.abs(expected.astype(np.float32) - actual) > 1
    return Errors(differs.astype(np.float32), np.zeros((1,) * differs.ndim, np.float32), whole_numbers=True)


def _floor(traits: Traits) -> float:
    if traits.half:
        return _ABSOLUTE_IN_HALF
    return _ABSOLUTE if traits.op_types & TRANSCENDENTAL else _SMALLEST


def _by_slice(array: Array, combine: np.ufunc) -> Iterator[tuple[int, Array]]:
    """For each axis with large enough slices, one figure for each slice. The array is read twice in all."""
    rest = array
    for axis, size in enumerate(array.shape):
        if size > 1 and array.size >= _SMALLEST_SLICE * size:
            yield axis, combine.reduce(rest, tuple(range(1, rest.ndim)))
        rest = combine.reduce(rest, 0) if size > 1 else rest[0]


def beyond_rounding(found: Errors, traits: Traits) -> Array | None:
    """Where a float32 piece is off by more than a small share of the largest value of any slice, if anywhere."""
    largest = found.error.max()
    if largest <= _floor(traits):
        return None
    if found.whole_numbers:
        return found.error > 0
    share = _SHARE_IN_HALF if traits.half else _SHARE
    scales = dict(_by_slice(found.magnitude, np.maximum)) or {0: found.magnitude.max(keepdims=True)}
    floor = max(_floor(traits), _RESOLUTION * float(next(iter(scales.values())).max()))
    bounds = {axis: np.maximum(share * scale, floor) for axis, scale in scales.items()}
    if largest <= min(bound.min() for bound in bounds.values()):
        return None
    worst = dict(_by_slice(found.error, np.maximum))
    if worst and all((worst[axis] <= bound).all() for axis, bound in bounds.items()):
        return None
    excess = found.error - _RELATIVE * found.magnitude
    wrong = np.zeros(excess.shape, bool)
    for axis, bound in bounds.items():
        wrong |= excess > bound.reshape(-1, *(1,) * (wrong.ndim - axis - 1))
    return wrong if wrong.any() else None


def beyond_dither(found: Errors, dither: Array, traits: Traits) -> bool:
    """Whether a narrow piece is off by more than rounding its weights explains. ``dither`` is a squared movement."""
    if found.whole_numbers:
        return bool(found.error.sum() > 2 * np.count_nonzero(dither) + 3 * dither.any())
    share = _SHARE_IN_HALF if traits.half else _SHARE
    energy = np.square(found.error)
    arithmetic = np.square(max(share, _RELATIVE / 2) * found.magnitude) + np.float32(_floor(traits)) ** 2
    # Behind a saturated activation, one value may be all that moves, and then nothing averages out.
    factor = _OF_DITHER_IN_SLICE if dither.max() > dither.sum() / 2 else _OF_DITHER
    if energy.sum() > factor**2 * dither.sum() + arithmetic.sum():
        return True
    # Where a clamp shuts nearly all of a slice, the dither may move none of it by chance.
    allowed = _OF_DITHER_IN_SLICE**2 * dither + arithmetic
    # And rounding may throw over a saturated gate that no dither does, as it does those of other slices.
    slack = np.float32(arithmetic.mean() / 100 + (_OF_DITHER_IN_SLICE**2 * dither.mean() if traits.amplifies else 0))
    pairs = zip(_by_slice(energy, np.add), _by_slice(allowed + slack, np.add))
    return any((total > limit).any() for (_, total), (_, limit) in pairs)


def drowned(found: Errors, dither: Array) -> bool:
    """Whether rounding moves the result by as much as its own size, so that the bound would let anything pass."""
    return not found.whole_numbers and math.sqrt(dither.sum()) > 2 * np.linalg.norm(found.magnitude.ravel()) > 0
