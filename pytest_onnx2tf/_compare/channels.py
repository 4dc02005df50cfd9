"""Find a channel that is far smaller than its neighbours, and wrong on its own scale.

One output may hold a depth in millimetres beside an uncertainty below 1. Any error in the second looks small.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._source.model import Array

# More channels than this are features or classes, which share one unit.
_MOST_CHANNELS = 32
_LEAST_VALUES = 8
_DWARFED = 20
# A sum that cancels is left with about this share of its terms, in either implementation.
_CANCELLATION = 1e-5


@dataclass(frozen=True)
class Channel:
    """One position along an axis of an output."""

    axis: int
    index: int
    noise_floor: float
    """An error up to this may be the rounding of the larger values."""

    def mask(self, shape: tuple[int, ...]) -> Array:
        keep = np.zeros(shape, bool)
        np.moveaxis(keep, self.axis, 0)[self.index] = True
        return keep


def lost_channels(
    expected: Sequence[Array], actual: Sequence[Array], keep: Sequence[Array | None], min_snr: float
) -> Iterator[Channel]:
    """The small channels whose SNR over all the samples is below ``min_snr``."""
    rank = expected[0].ndim
    for axis in dict.fromkeys([1, rank - 1]) if rank > 1 else ():
        sizes = {array.shape[axis] if array.ndim == rank else 0 for array in expected}
        if len(sizes) > 1 or not 1 < min(sizes) <= _MOST_CHANNELS:
            continue
        masks = [np.isfinite(array) & (True if mask is None else mask) for array, mask in zip(expected, keep)]
        rows = zip(_by_channel(expected, axis), _by_channel(actual, axis), _by_channel(masks, axis))
        channels = [(right[counted].astype(float), got[counted].astype(float)) for right, got, counted in rows]
        # A large constant, such as a fill or an offset, does not make its neighbours small.
        spread = max((float(right.std()) for right, _ in channels if right.size), default=0)
        scale = max((float(np.abs(right).max()) for right, _ in channels if right.size and right.std()), default=0)
        for index, (right, got) in enumerate(channels):
            # Behind a ReLU, a channel that is mostly 0 is small because it has barely opened.
            awake = right.size >= _LEAST_VALUES and np.count_nonzero(right) > right.size / 2
            if awake and _DWARFED * _rms(right) <= spread and _rms(got - right) > _rms(right) * 10 ** (-min_snr / 20):
                yield Channel(axis, index, _CANCELLATION * scale)


def _by_channel(arrays: Sequence[Array], axis: int) -> Array:
    rows = [np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1) for array in arrays]
    return np.concatenate(rows, axis=1)


def _rms(values: Array) -> float:
    return float(np.linalg.norm(values) / np.sqrt(values.size))
