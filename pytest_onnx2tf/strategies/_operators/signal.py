"""Fourier transforms."""

from __future__ import annotations

from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import DrawnTensor, around_zero, derived, is_static, require, resized


def _signal(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """A last axis of 1 holds real numbers, and one of 2 complex numbers."""
    if is_static(x.shape[-1]) and x.shape[-1] <= 2:
        return x
    return g.input([*x.shape[:-1], g.choose(1, 2)], x.dtype)


def dft(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    x = _signal(g, x)
    axis = g.between(1, x.rank - 2)
    require(is_static(x.shape[axis]))
    given = g.maybe(g.between(2, 8))
    length, inverse = given or x.shape[axis], g.maybe(0, 1)
    onesided = g.maybe(0, 1) if x.shape[-1] == 1 and not inverse else None
    shape = (*resized(x.shape, axis, length // 2 + 1 if onesided else length)[:-1], 2)
    out = x.computed(shape, around_zero(2 * length * x.magnitude))
    return g.op("DFT", x, out=out, dft_length=given, axis=axis, inverse=inverse, onesided=onesided)


def stft(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    x = _signal(g, x)
    batch, samples, parts = x.shape
    length, step = g.between(2, min(samples, 8)), g.between(1, 3)
    onesided = g.choose(0, 1) if parts == 1 else 0
    frames = derived((samples - length) // step + 1, samples)
    out = x.computed((batch, frames, length // 2 + 1 if onesided else length, 2), around_zero(2 * length * x.magnitude))
    window = g.constant([length], x.dtype, (0, 1)) if g.chance(0.6) else None
    return g.op("STFT", x, out=out, frame_step=step, window=window, frame_length=length, onesided=onesided)


OPERATORS = [
    OperatorGenerator("DFT", dft, ("float32",), (3, 4), 0.6),
    OperatorGenerator("STFT", stft, ("float32",), (3,), 1.5),
]
