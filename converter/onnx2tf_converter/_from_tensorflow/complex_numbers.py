"""Complex tensors, which exist only inside a model, as a real and an imaginary part; and the Fourier transforms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow import elementwise, reductions, shapes
from onnx2tf_converter._from_tensorflow.builder import OnnxBuilder, PartialShape, PartialSize, Spec, Value
from onnx2tf_converter._from_tensorflow.indexing import take_spans

# Operators that treat the two parts alike and apart.
PART_BY_PART = frozenset(
    {"Add", "AddN", "AddV2", "Cumsum", "Mean", "Neg", "Sub", "Sum", "UnsortedSegmentSum", "ZerosLike"}
    | {"BroadcastTo", "ConcatV2", "EnsureShape", "ExpandDims", "Fill", "MirrorPad", "Pack", "Pad", "PadV2", "Reshape"}
    | {"GatherNd", "GatherV2", "ReverseV2", "Roll", "Select", "SelectV2", "Slice", "StridedSlice"}
    | {"Split", "SplitV", "Squeeze", "StopGradient", "Tile", "Transpose", "Unpack"}
)


@dataclass(frozen=True)
class ComplexValue:
    real: Value
    imag: Value

    def with_shape(self, shape: PartialShape | None) -> ComplexValue:
        return self.map(lambda part: part.with_shape(shape))

    def map(self, linear: Callable[[Value], Value]) -> ComplexValue:
        return ComplexValue(linear(self.real), linear(self.imag))


def _zeros_like(g: OnnxBuilder, x: Value) -> Value:
    return g.full(g.sizes(x), 0, x.dtype).with_shape(x.shape)


def _complex(g: OnnxBuilder, real: Value, imag: Value) -> ComplexValue:
    if real.shape == imag.shape and real.shape is not None and None not in real.shape:
        return ComplexValue(real, imag)
    return ComplexValue(g.Expand(real, g.Shape(imag)), g.Expand(imag, g.Shape(real)))


def _cast(g: OnnxBuilder, x: ComplexValue | Value, *, results: Sequence[Spec], DstT: Any) -> ComplexValue | Value:
    dtype = results[0].dtype
    if isinstance(x, Value):
        real = g.cast(x, dtype)
        return ComplexValue(real, _zeros_like(g, real))
    if DstT.kind == "b":
        return g.Or(g.cast(x.real, dtype), g.cast(x.imag, dtype))
    return x.map(lambda part: g.cast(part, dtype)) if DstT.kind == "O" else g.cast(x.real, dtype)


def _conjugate(g: OnnxBuilder, x: ComplexValue) -> ComplexValue:
    return ComplexValue(x.real, g.Neg(x.imag).with_shape(x.imag.shape))


def _power(x: ComplexValue) -> Value:
    return x.real * x.real + x.imag * x.imag


def _times(
    g: OnnxBuilder, a: ComplexValue, b: ComplexValue, product: Callable[..., Value] = Value.__mul__
) -> ComplexValue:
    return ComplexValue(
        product(a.real, b.real) - product(a.imag, b.imag), product(a.real, b.imag) + product(a.imag, b.real)
    )


def _divide(g: OnnxBuilder, a: ComplexValue, b: ComplexValue) -> ComplexValue:
    power = _power(b)
    return _times(g, a, _conjugate(g, b)).map(lambda part: part / power)


def _exp(g: OnnxBuilder, x: ComplexValue) -> ComplexValue:
    magnitude = g.Exp(x.real)
    return ComplexValue(magnitude * g.Cos(x.imag), magnitude * g.Sin(x.imag))


def _angle(g: OnnxBuilder, x: ComplexValue) -> Value:
    return elementwise.Atan2(g, x.imag, x.real)


def _sqrt(g: OnnxBuilder, x: ComplexValue) -> ComplexValue:
    magnitude, angle = g.Sqrt(g.Sqrt(_power(x))), _angle(g, x) * 0.5
    return ComplexValue(magnitude * g.Cos(angle), magnitude * g.Sin(angle))


def _log(g: OnnxBuilder, x: ComplexValue) -> ComplexValue:
    return ComplexValue(g.Log(_power(x)) * 0.5, _angle(g, x))


def _pow(g: OnnxBuilder, base: ComplexValue, exponent: ComplexValue) -> ComplexValue:
    is_zero = g.Equal(_power(base), 0)
    result = _exp(g, _times(g, _log(g, base), exponent))
    at_zero = g.cast(g.Equal(_power(exponent), 0), base.real.dtype)
    return ComplexValue(g.Where(is_zero, at_zero, result.real), g.Where(is_zero, 0, result.imag))


def _einsum(g: OnnxBuilder, operands: Sequence[ComplexValue], *, equation: str) -> ComplexValue:
    def product(*parts: Value) -> Value:
        return reductions.Einsum(g, parts, equation=equation)

    return operands[0].map(product) if len(operands) == 1 else _times(g, operands[0], operands[1], product)


def _matmul(
    g: OnnxBuilder,
    a: ComplexValue,
    b: ComplexValue,
    *,
    results: Sequence[Spec],
    transpose_a: bool = False,
    transpose_b: bool = False,
    adj_x: bool = False,
    adj_y: bool = False,
) -> ComplexValue:
    flip_a, flip_b = transpose_a or adj_x, transpose_b or adj_y
    product = functools.partial(reductions.BatchMatMul, g, adj_x=flip_a, adj_y=flip_b, results=results)
    return _times(g, _conjugate(g, a) if adj_x else a, _conjugate(g, b) if adj_y else b, product)


def _fitted(g: OnnxBuilder, x: Value, axis: int, length: PartialSize) -> Value:
    """Cut, or padded with zeros, to this length."""
    size, shape = g.size(x, axis), list(x.dims)
    if isinstance(size, int) and size == length:
        return x
    amounts: list[PartialSize] = [0, 0] * x.rank
    amounts[2 * axis + 1] = g.at_least(length - size, 0)
    shape[axis] = length if isinstance(length, int) else None
    return take_spans(g, shapes.pad(g, x, amounts), {axis: (0, length, 1)}).with_shape(tuple(shape))


def _transform(g: OnnxBuilder, x: ComplexValue | Value, axis: int, inverse: bool = False) -> ComplexValue:
    """Of a real signal, only the frequencies that are not negative."""
    parts = [x] if isinstance(x, Value) else [x.real, x.imag]
    shape, rank = list(parts[0].dims), parts[0].rank
    # ONNX wants a batch axis first, and the parts last.
    signal = g.Concat(*(g.Unsqueeze(part, [0, rank + 1]) for part in parts), axis=rank + 1)
    spectrum = g.Squeeze(g.DFT(signal, axis=axis + 1, inverse=inverse, onesided=isinstance(x, Value)), [0])
    if isinstance(x, Value) and (length := shape[axis]) is not None:
        shape[axis] = length // 2 + 1
    real, imag = (g.Gather(spectrum, g.scalar(index), axis=rank) for index in (0, 1))
    return ComplexValue(real, imag).with_shape(tuple(shape))


def _fft(count: int, inverse: bool, g: OnnxBuilder, x: ComplexValue) -> ComplexValue:
    for axis in range(x.real.rank - count, x.real.rank):
        x = _transform(g, x, axis, inverse)
    return x


def _rfft(g: OnnxBuilder, x: Value, lengths: Value) -> ComplexValue:
    sizes = g.entries(lengths)
    axes = range(x.rank - len(sizes), x.rank)
    for axis, length in zip(axes, sizes):
        x = _fitted(g, x, axis, length)
    spectrum = _transform(g, x, axes[-1])
    for axis in axes[:-1]:
        spectrum = _transform(g, spectrum, axis)
    return spectrum


def _irfft(g: OnnxBuilder, x: ComplexValue, lengths: Value) -> Value:
    *outer, length = g.entries(lengths)
    last = x.real.rank - 1
    for axis, size in enumerate(outer, last - len(outer)):
        x = _transform(g, x.map(functools.partial(_fitted, g, axis=axis, length=size)), axis, inverse=True)
    # A frequency stands for its negative twin too, unless it is its own twin. Those above half the length drop out.
    doubled = g.arange(length) * 2
    twins = g.cast(g.Greater(doubled, 0), x.real.dtype) * g.cast(g.Less(doubled, [length]), x.real.dtype)
    weights = twins + g.cast(g.LessOrEqual(doubled, [length]), x.real.dtype)
    whole = x.map(lambda part: _fitted(g, part, last, length))
    return _transform(g, whole.map(lambda part: (part * weights).with_shape(part.shape)), last, inverse=True).real


def _unsupported(g: OnnxBuilder, *operands: Any) -> Any:
    raise ConversionError("it cannot be converted on complex numbers", hint="Apply it to the two parts, or to tf.abs.")


def translation_on_complex(op_type: str) -> Callable[..., Any]:
    return _ON_COMPLEX.get(op_type) or OTHERS.get(op_type) or _unsupported


_AXES = {"": 1, "2D": 2, "3D": 3}

# These have a translation for real numbers too.
_ON_COMPLEX: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "MatMul"), _matmul),
    **dict.fromkeys(("Div", "RealDiv"), _divide),
    "Cast": _cast,
    "Einsum": _einsum,
    "Exp": _exp,
    "Log": _log,
    "Mul": _times,
    "Pow": _pow,
    "Rank": lambda g, x: shapes.Rank(g, x.real),
    "Shape": lambda g, x, *, results: shapes.Shape(g, x.real, results=results),
    "Size": lambda g, x, *, results: g.cast(g.Size(x.real), results[0].dtype),
    "Sqrt": _sqrt,
    "Square": lambda g, x: _times(g, x, x),
}

OTHERS: dict[str, Callable[..., Any]] = {
    **{f"FFT{suffix}": functools.partial(_fft, count, False) for suffix, count in _AXES.items()},
    **{f"IFFT{suffix}": functools.partial(_fft, count, True) for suffix, count in _AXES.items()},
    **{f"RFFT{suffix}": _rfft for suffix in _AXES},
    **{f"IRFFT{suffix}": _irfft for suffix in _AXES},
    "Angle": _angle,
    "Complex": _complex,
    "ComplexAbs": lambda g, x: g.Sqrt(_power(x)),
    "Conj": _conjugate,
    "ConjugateTranspose": lambda g, x, perm: _conjugate(g, x).map(lambda part: shapes.Transpose(g, part, perm)),
    "Imag": lambda g, x: x.imag,
    "Real": lambda g, x: x.real,
}
