"""Read the likely cause of a fault from the pattern of its errors. No pattern, no claim."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from pytest_onnx2tf._compare.measures import scale_of
from pytest_onnx2tf._source.model import Array
from pytest_onnx2tf._text import shape_text

_NOISE = 1e-4
_HIGHEST_RANK = 5
_BROADCASTING: Mapping[str, Callable[[Array, Array], Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
}


def _noise(expected: Array) -> float:
    return _NOISE * scale_of(np.abs(expected))


def alike(expected: Array, actual: Array) -> bool:
    """Equal but for rounding."""
    return expected.shape == actual.shape and bool(np.allclose(actual, expected, rtol=_NOISE, atol=_noise(expected)))


def _constant_axes(expected: Array, actual: Array) -> set[int]:
    """The axes along which the error does not change."""
    error = actual - expected
    limit = min(_noise(expected), 0.1 * np.abs(error).max())
    return {axis for axis in range(error.ndim) if (np.ptp(error, axis) <= limit).all()}


def likely_cause(expected: Array, actual: Array, op_type: str = "", operands: Sequence[Array | None] = ()) -> str:
    """A phrase, or nothing. ``operands`` are the inputs of the node that computes the value."""
    if {expected.dtype.kind, actual.dtype.kind} & set("OSUc") or not expected.size or not actual.size:
        return ""
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    with np.errstate(all="ignore"):
        patterns = _of_values(expected, actual) if expected.shape == actual.shape else _of_shapes(expected, actual)
        return next(
            itertools.chain(_wrong_broadcast(actual, op_type, operands), _moved(expected, actual), patterns), ""
        )


def _permutations(rank: int) -> Iterator[tuple[int, ...]]:
    """All but the identity."""
    return itertools.islice(itertools.permutations(range(rank if rank <= _HIGHEST_RANK else 0)), 1, None)


def _wrong_broadcast(actual: Array, op_type: str, operands: Sequence[Array | None]) -> Iterator[str]:
    arrays = [array for array in operands if array is not None]
    if op_type not in _BROADCASTING or len(arrays) != 2 or len(operands) != 2:
        return
    small = int(arrays[1].size <= arrays[0].size)
    rank = max(array.ndim for array in arrays)
    padded = arrays[small].reshape((1,) * (rank - arrays[small].ndim) + arrays[small].shape)
    for perm in _permutations(rank) if padded.size > 1 else ():
        arrays[small] = padded.transpose(perm)
        try:
            result = _BROADCASTING[op_type](*arrays)
        except ValueError:  # These shapes do not broadcast.
            continue
        if alike(result, actual):
            yield (
                f"a wrong broadcast: the {shape_text(padded.shape)} operand is applied with its axes in the order "
                f"{shape_text(perm)}, as {shape_text(arrays[small].shape)}"
            )


def _moved(expected: Array, actual: Array) -> Iterator[str]:
    if expected.size != actual.size or expected.min() == expected.max() or alike(expected, actual):
        return
    if not alike(np.sort(expected, None), np.sort(actual, None)):
        return
    for perm in _permutations(expected.ndim):
        if alike(expected.transpose(perm), actual):
            yield f"a permuted copy: the values are right, with the axes in the order {shape_text(perm)}"
    if alike(expected.ravel(), actual.ravel()):
        yield "the values are right and in order, under another shape"
    yield "a permuted copy: the values are right, but in other places"


def _of_shapes(expected: Array, actual: Array) -> Iterator[str]:
    if expected.ndim == actual.ndim and actual.size > expected.size:
        grown = [axis for axis, (e, a) in enumerate(zip(expected.shape, actual.shape)) if e == 1 < a]
        if grown:
            yield f"a wrong broadcast: axis {grown[0]} has grown from 1 to {actual.shape[grown[0]]}"


def _of_values(expected: Array, actual: Array) -> Iterator[str]:
    if (np.isnan(actual) & ~np.isnan(expected)).any():
        yield "NaN first appears here"
    if (np.isinf(actual) & np.isfinite(expected)).any():
        yield "an overflow: infinity first appears here"
    wrong = np.abs(actual - expected) > _noise(expected)
    if not wrong.any() or expected.size < 4:
        return
    if not actual[wrong].any() and np.count_nonzero(wrong) > 2:
        yield f"{np.mean(wrong):.0%} of the values are zero where they should not be"
    yield from _located(wrong)
    if actual.min() < actual.max() and alike(np.clip(expected, actual.min(), actual.max()), actual):
        yield f"the values are clamped to [{actual.min():.4g}, {actual.max():.4g}]"
    factor = float(np.vdot(expected, actual) / np.vdot(expected, expected))
    if np.isfinite(factor) and alike(expected * factor, actual):
        yield f"every value is {factor:.5g} times what it should be"
    long_axes = {axis for axis, size in enumerate(expected.shape) if size > 1}
    varying = long_axes - _constant_axes(expected, actual)
    if not varying:
        yield f"every value is off by {np.mean(actual - expected):.5g}"
    if len(varying) == 1 < len(long_axes):
        yield f"the error depends only on the position along axis {min(varying)}, as with a wrong bias"
    yield from _shifted(expected, actual)


def _located(wrong: Array) -> Iterator[str]:
    spatial = [axis for axis in range(2, wrong.ndim) if wrong.shape[axis] > 2]
    for width in (1, 2, 3):
        axes = [axis for axis in spatial if wrong.shape[axis] > 2 * width]
        inner = wrong[tuple(slice(width, -width) if axis in axes else slice(None) for axis in range(wrong.ndim))]
        # Enough errors that they would have reached the inside, were they scattered.
        if axes and not inner.any() and np.count_nonzero(wrong) * inner.size > 3 * wrong.size:
            yield f"an error on the border only, {width} deep, as with wrong padding"
    for axis, size in enumerate(wrong.shape):
        hit = np.flatnonzero(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis)))
        if len(hit) == 1 < size and np.count_nonzero(wrong) > 2:
            yield f"only index {hit[0]} along axis {axis} is wrong"


def _shifted(expected: Array, actual: Array) -> Iterator[str]:
    for axis, size in enumerate(expected.shape):
        ahead, behind = np.arange(2, size - 1), np.arange(1, size - 2)
        for ours, theirs in ((ahead, behind), (behind, ahead)) if size > 5 else ():
            part = expected.take(ours, axis)
            if part.min() < part.max() and alike(part, actual.take(theirs, axis)):
                yield f"the values are shifted by one along axis {axis}, as with padding on the wrong side"
