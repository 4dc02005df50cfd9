"""Operators that combine elements: reductions, orderings and products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx2tf_converter._from_tensorflow.builder import BOOL, I32, I64, OnnxBuilder, Spec, Value
from onnx2tf_converter._from_tensorflow.elementwise import widened


def _reduction(op_type: str) -> Callable[..., Value]:
    def translate(g: OnnxBuilder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
        listed = sorted({axis % x.rank for axis in np.ravel(axes.known("axes")).tolist()})
        if not listed:
            return x
        return widened(g, lambda wide: getattr(g, op_type)(wide, listed, keepdims=keep_dims), x)

    return translate


def _logical_reduction(any_true: bool) -> Callable[..., Value]:
    """By counting, which is right for an empty axis too."""

    def translate(g: OnnxBuilder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
        counted = g.cast(x if any_true else g.Not(x).with_shape(x.shape), I32)
        found = g.cast(_reduction("ReduceSum")(g, counted, axes, keep_dims=keep_dims), BOOL)
        return found if any_true else g.Not(found)

    return translate


def _arg_extreme(op_type: str) -> Callable[..., Value]:
    def translate(g: OnnxBuilder, x: Value, axis: Value, *, results: Sequence[Spec]) -> Value:
        wide = g.cast(x, I32) if x.dtype.kind != "f" and x.dtype.itemsize < 4 else x
        return g.cast(getattr(g, op_type)(wide, axis=axis.known("axis"), keepdims=0), results[0].dtype)

    return translate


def Cumsum(g: OnnxBuilder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    return widened(g, lambda wide: g.CumSum(wide, axis, exclusive=exclusive, reverse=reverse), x)


def TopKV2(g: OnnxBuilder, x: Value, k: Value, *, sorted: bool, results: Sequence[Spec]) -> list[Value]:
    # Sorted either way: TensorFlow promises no order otherwise.
    wide = g.cast(x, I32) if x.dtype.kind != "f" and x.dtype.itemsize < 4 else x
    found = g.node("TopK", [wide, g.entries(k)], [None, I64], axis=-1)
    return [g.cast(value, spec.dtype) for value, spec in zip(found, results)]


def _product(g: OnnxBuilder, a: Value, b: Value, flags: Sequence[bool], result: Spec) -> Value:
    a, b = (
        g.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if flag else x for x, flag in zip((a, b), flags)
    )
    return g.MatMul(g.cast(a, result.dtype), g.cast(b, result.dtype))


def MatMul(
    g: OnnxBuilder, a: Value, b: Value, *, transpose_a: bool, transpose_b: bool, results: Sequence[Spec]
) -> Value:
    return _product(g, a, b, (transpose_a, transpose_b), results[0])


def BatchMatMul(g: OnnxBuilder, a: Value, b: Value, *, adj_x: bool, adj_y: bool, results: Sequence[Spec]) -> Value:
    return _product(g, a, b, (adj_x, adj_y), results[0])


def Einsum(g: OnnxBuilder, operands: Sequence[Value], *, equation: str) -> Value:
    # Not every runtime tells upper case from lower.
    letters = dict.fromkeys(filter(str.isalpha, equation))
    if len(letters) <= 26:
        equation = equation.translate({ord(letter): ord("a") + index for index, letter in enumerate(letters)})
    return g.Einsum(*operands, equation=equation)


OTHERS: dict[str, Callable[..., Any]] = {
    **{name: _reduction(f"Reduce{name}") for name in ("Max", "Mean", "Min", "Prod", "Sum")},
    **{name: _arg_extreme(name) for name in ("ArgMax", "ArgMin")},
    "All": _logical_reduction(any_true=False),
    "Any": _logical_reduction(any_true=True),
    "BatchMatMulV2": BatchMatMul,
    "BatchMatMulV3": BatchMatMul,
    "MatrixDeterminant": lambda g, x: g.Det(x),
    "LogSoftmax": lambda g, x: g.LogSoftmax(x, axis=-1),
    "Softmax": lambda g, x: g.Softmax(x, axis=-1),
}
