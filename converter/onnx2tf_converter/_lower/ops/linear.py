"""Matrix products."""

from __future__ import annotations

import functools
import operator

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor, integers
from onnx2tf_converter._errors import InvalidModelError


def MatMul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def Gemm(
    a: Tensor,
    b: Tensor,
    addend: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
    opset: int,
) -> Tensor:
    if b.rank != 2 or (a.rank != 2 and opset < 29) or (addend is not None and addend.rank > a.rank):
        raise InvalidModelError("its inputs must be matrices")
    a = c.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    terms = [(a @ (c.move_axis(b, 0, 1) if transB else b), alpha)]
    if addend is not None and beta != 0:
        terms.append((addend, beta))
    if not a.is_float and not all(float(factor).is_integer() for _, factor in terms):
        return integers.weighted_sum(terms)
    return functools.reduce(operator.add, (x if factor == 1 else x * factor for x, factor in terms))
