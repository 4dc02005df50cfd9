"""Matrix products."""

from __future__ import annotations

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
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
    result = _scaled(a @ (c.move_axis(b, 0, 1) if transB else b), alpha)
    return result if addend is None or beta == 0 else result + _scaled(addend, beta)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * factor if x.is_float or factor.is_integer() else c.cast(c.cast(x, c.F32) * factor, x.dtype)
