"""Fourier transforms and mel filters. The windows come from their function bodies.

TFLite's own transform takes only real signals whose length is a power of two. These are matrix products whose tables
have about as many entries as the signal; a large one is computed at run time, so it takes no room in the file.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.types import core_dtype

# Up to this length, a transform is one product.
_DIRECT = 64
# How much longer than the other one of a length's two factors may be.
_MAX_SKEW = 128


@dataclass(frozen=True)
class _Complex:
    real: Tensor
    imaginary: Tensor | None = None
    """None where it is zero."""

    def map(self, linear: Callable[[Tensor], Tensor]) -> _Complex:
        return _Complex(linear(self.real), None if self.imaginary is None else linear(self.imaginary))

    def conjugate(self) -> _Complex:
        return self if self.imaginary is None else _Complex(self.real, -self.imaginary)

    def times(self, other: _Complex, product: Callable[[Tensor, Tensor], Tensor] = Tensor.__mul__) -> _Complex:
        if self.imaginary is None:
            return other.map(lambda part: product(self.real, part))
        if other.imaginary is None:
            return self.map(lambda part: product(part, other.real))
        return _Complex(
            product(self.real, other.real) - product(self.imaginary, other.imaginary),
            product(self.real, other.imaginary) + product(self.imaginary, other.real),
        )

    def stacked(self) -> Tensor:
        assert self.imaginary is not None
        return c.stack([self.real, self.imaginary], -1)


def _parts(x: Tensor) -> _Complex:
    if x.rank < 2 or int(x.shape[-1]) not in (1, 2):
        raise InvalidModelError(f"the last axis of {x} must hold a real part, and may hold an imaginary one")
    return _Complex(x[..., 0], x[..., 1] if x.shape[-1] == 2 else None)


def _roots(exponents: Tensor, order: c.Dim) -> _Complex:
    """exp(-2 pi i exponents / order). Whole turns are removed while the exponents are still exact."""
    angles = c.cast(exponents % order, c.F32) / order * (-2 * math.pi)
    return _Complex(c.cos(angles), c.sin(angles))


def _table(rows: c.Dim, columns: c.Dim, order: c.Dim) -> _Complex:
    return _roots(c.arange(rows)[:, None] * c.arange(columns), order)


def _fitted(x: Tensor, length: c.Dim) -> Tensor:
    """The last axis cut, or padded with zeros, to `length`."""
    kept = c.min_dim(x.shape[-1], length)
    return c.pad(c.narrow(x, -1, 0, kept), [(0, 0)] * (x.rank - 1) + [(0, length - kept)])


def _transform(x: _Complex, length: c.Dim, bins: c.Dim) -> _Complex:
    """The first `bins` frequencies along the last axis, which is cut or padded to `length`."""
    if c.is_nonnegative(-length):
        raise InvalidModelError(f"a transform cannot have the length {length}")
    batch = x.real.shape[:-1]
    x = x.map(lambda part: c.reshape(_fitted(part, length), [c.product(batch), length]))
    if isinstance(length, c.Expr):
        spectrum = _by_convolution(x, length)
    elif length <= _DIRECT:
        spectrum = x.times(_table(length, bins, length), c.matmul)
    else:
        rows = next(rows for rows in range(math.isqrt(length), 0, -1) if length % rows == 0)
        balanced = length // rows <= _MAX_SKEW * rows
        spectrum = _by_factors(x, rows, length // rows) if balanced else _by_convolution(x, length)
    return spectrum.map(lambda part: c.reshape(c.narrow(part, 1, 0, bins), [*batch, bins]))


def _by_factors(x: _Complex, rows: c.Dim, columns: c.Dim) -> _Complex:
    """One step of Cooley and Tukey: fold each signal into a matrix, and transform its columns and then its rows."""
    count = x.real.shape[0]
    x = _table(rows, rows, rows).times(x.map(lambda part: c.reshape(part, [count, rows, columns])), c.matmul)
    x = x.times(_table(rows, columns, rows * columns)).map(lambda part: c.transpose(part, (0, 2, 1)))
    x = _table(columns, columns, columns).times(x, c.matmul)
    return x.map(lambda part: c.reshape(part, [count, rows * columns]))


def _by_convolution(x: _Complex, length: c.Dim) -> _Complex:
    """Bluestein's method, for a length without known factors: a convolution with a chirp, padded to a square."""
    (side,) = c.dims_of(c.cast(c.sqrt(c.as_tensor(2 * length, c.F32)), c.I32) + 1)
    side = c.as_size(side)
    size = side * side
    positions = c.arange(size, c.I64)
    distances = c.minimum(positions, c.as_tensor(size, c.I64) - positions)[None]
    chirp = _roots(distances * distances, 2 * length)
    signal = x.map(lambda part: c.pad(part, [(0, 0), (0, size - length)])).times(chirp)
    product = _by_factors(signal, side, side).times(_by_factors(chirp.conjugate(), side, side))
    return _by_factors(product.conjugate(), side, side).conjugate().times(chirp).map(lambda part: part / size)


def _length(given: Tensor | None, default: c.Dim) -> c.Dim:
    return c.as_size(default if given is None else c.dim_of(given, "length"))


def _spectrum(signal: _Complex, length: c.Dim, onesided: int) -> _Complex:
    if onesided and signal.imaginary is not None:
        raise InvalidModelError("a complex signal has no one-sided transform")
    return _transform(signal, length, length // 2 + 1 if onesided else length)


def DFT(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    if axis is None:
        axis = 1 if opset < 20 else -2
    if (along := x.axis(c.int_of(axis, "axis"))) == x.rank - 1:
        raise InvalidModelError("it cannot transform the axis of real and imaginary parts")
    signal = _parts(x).map(lambda part: c.move_axis(part, along, -1))
    length = _length(dft_length, 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along])
    if not inverse:
        return _spectrum(signal, length, onesided).map(lambda part: c.move_axis(part, -1, along)).stacked()
    if onesided:
        # Each bin stands for its mirror image too, unless it is its own.
        bins = c.arange(length // 2 + 1)
        copies = 1 + c.cast(bins * 2 % length > 0, c.F32)
        signal = signal.map(lambda part: _fitted(part, bins.size) * copies)
    result = _transform(signal.conjugate(), length, length).conjugate()
    result = result.map(lambda part: c.move_axis(part / length, -1, along))
    return result.real[..., None] if onesided else result.stacked()


def STFT(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    # PyTorch exports real signals without the last axis.
    samples = _Complex(signal) if signal.rank == 2 else _parts(signal)
    _, size = samples.real.shape
    step, length = _length(frame_step, 1), _length(frame_length, size if window is None else window.size)
    length = length if window is None else c.same_size(length, window.size)
    if c.is_nonnegative(-step) or c.is_nonnegative(length - size - 1):
        raise InvalidModelError(f"a signal of length {size} has no frames of length {length} at steps of {step}")
    positions = (c.arange((size - length) // step + 1) * step)[:, None] + c.arange(length)
    frames = samples.map(lambda part: c.gather(part, positions, 1))
    return _spectrum(frames if window is None else frames.times(_Complex(window)), length, onesided).stacked()


def MelWeightMatrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int = TensorProto.FLOAT,
) -> Tensor:
    count, length = _length(num_mel_bins, 0), _length(dft_length, 0)
    edges = _mel_edges(count + 2, dft_length + 1, sample_rate, lower_edge_hertz, upper_edge_hertz)
    left, center, right = (c.narrow(edges, 0, start, count) for start in range(3))
    bins = c.arange(length // 2 + 1, c.F32)[:, None]
    rising, falling = (bins - left) / c.maximum(center - left, 1), (right - bins) / c.maximum(right - center, 1)
    weights = c.where(c.equal(bins, center), 1, c.relu(c.where(bins < center, rising, falling)))
    return c.cast(weights, core_dtype(output_datatype))


def _mel_edges(count: c.Dim, *parameters: Tensor) -> Tensor:
    """The frequency bins of `count` points that are evenly spaced in mels, and so in log(700 + hertz)."""
    operands = [c.arange(count), c.as_tensor(count, c.I32), *(c.reshape(part, []) for part in parameters)]
    if all(part.const is not None for part in operands):
        operands = [Tensor(part.shape, c.F32, np.asarray(part.const, np.float64)) for part in operands]
    else:
        c.note("MelWeightMatrix places its filters in float32 at run time, which can move an edge by one bin.")
    steps, total, bins, rate, low, high = (c.cast(part, c.F32) for part in operands)
    hertz = (low + 700) * c.exp(c.log((high + 700) / (low + 700)) * steps / total) - 700
    return c.cast(c.cast(c.floor(bins * hertz / rate), c.I32), c.F32)
