"""What calibration remembers of a tensor, in memory that does not grow with the samples."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from onnx2tf_converter._graph import Array
from onnx2tf_converter._quantize.nodes import Range
from onnx2tf_converter._tflite.quantization import Quantization

# The bins are the leading bits of a float32. They are 3% wide at any magnitude, so they need no range beforehand.
_DROPPED_BITS = 18
_BINS = 2 ** (32 - _DROPPED_BITS)
_CENTRES = ((np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).view(np.float32)
# Of a larger tensor the histogram takes an even selection.
_MAX_COUNTED = 2**16


class Statistics:
    def __init__(self, by_channel: bool = False) -> None:
        self.low, self.high = math.inf, -math.inf
        self.samples = 0
        self._counts = np.zeros(_BINS, np.float32)
        self._by_channel = by_channel
        self._channel_sums: Array | None = None

    def add(self, array: Array) -> None:
        if not array.size:
            return
        low, high = float(array.min()), float(array.max())
        if math.isnan(low):
            low, high = -math.inf, math.inf
        self.low, self.high = min(self.low, low), max(self.high, high)
        stride = -(-array.size // _MAX_COUNTED)
        while math.gcd(stride, array.size) > 1:  # Such a stride would miss whole channels.
            stride += 1
        chosen = array.reshape(-1)[self.samples % stride :: stride]
        self._counts += np.bincount(chosen.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS) * stride
        if self._by_channel:
            rows = array.reshape(-1, array.shape[-1])
            means = np.full(len(rows), 1 / len(rows), np.float32) @ rows
            self._channel_sums = means if self._channel_sums is None else self._channel_sums + means
        self.samples += 1

    @property
    def range(self) -> Range:
        return (self.low, self.high) if self.samples else (0.0, 0.0)

    @property
    def channel_means(self) -> Array | None:
        """Along the last axis."""
        return None if self._channel_sums is None else self._channel_sums / self.samples

    def histogram(self) -> tuple[Array, Array]:
        """The values seen, in rising order, and how often each was."""
        (used,) = np.nonzero(self._counts)
        used = used[np.argsort(_CENTRES[used])]
        return np.clip(_CENTRES[used].astype(np.float64), self.low, self.high), self._counts[used].astype(np.float64)

    def rounding_noise(self, quantization: Quantization) -> float:
        """As a share of the signal. What a range cuts off on purpose is not counted."""
        values, counts = self.histogram()
        values = np.clip(values, *quantization.range)
        signal = np.square(values) @ counts
        return float(np.minimum(np.square(values), quantization.scale**2 / 12) @ counts / signal) if signal else 0.0


@dataclass
class ChannelStatistics:
    """Along the last axis."""

    low: Array
    high: Array
    mean_square: Array
    count: int
    """How many values each channel has had."""

    @classmethod
    def of(cls, array: Array) -> ChannelStatistics:
        rows = array.reshape(-1, array.shape[-1])
        energy = np.einsum("rc,rc->c", rows, rows) / max(len(rows), 1)
        return cls(rows.min(0, initial=0), rows.max(0, initial=0), energy.astype(np.float64), len(rows))

    def merged(self, other: ChannelStatistics) -> ChannelStatistics:
        count = self.count + other.count
        energy = (self.mean_square * self.count + other.mean_square * other.count) / max(count, 1)
        return ChannelStatistics(np.minimum(self.low, other.low), np.maximum(self.high, other.high), energy, count)

    def within(self, bounds: Range) -> ChannelStatistics:
        return replace(self, low=np.clip(self.low, *bounds), high=np.clip(self.high, *bounds))
