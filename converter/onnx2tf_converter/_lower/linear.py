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
) -> Tensor:
    if (a.rank, b.rank) != (2, 2) or (addend is not None and addend.rank > 2):
        raise InvalidModelError("its inputs must be matrices")
    result = _scaled(c.move_axis(a, 0, int(bool(transA))) @ c.move_axis(b, 0, int(bool(transB))), alpha)
    return result if addend is None or beta == 0 else result + _scaled(addend, beta)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * factor if x.is_float or factor.is_integer() else c.cast(c.cast(x, c.F32) * factor, x.dtype)
