"""Running products and determinants."""

from __future__ import annotations

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError


def CumProd(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = x.axis(c.int_of(axis, "axis"))
    factors = c.flip(x, along) if reverse else x
    if exclusive:
        ones = c.full([*x.shape[:along], 1, *x.shape[along + 1 :]], 1, x.dtype)
        factors = c.narrow(c.concat([ones, factors], along), along, 0, x.shape[along])
    products = c.scan(factors, along, Tensor.__mul__)
    return c.flip(products, along) if reverse else products


def Det(x: Tensor) -> Tensor:
    """Gaussian elimination with partial pivoting, on all the matrices at once."""
    if x.rank < 2:
        raise InvalidModelError(f"{x} is not a matrix")
    count, size = c.product(x.shape[:-2]), int(c.same_size(*x.shape[-2:]))
    matrices, result = c.reshape(x, [count, size, size]), c.full([count], 1)
    for rows in range(size, 1, -1):
        c.current().count_node()
        best = c.arg_extreme("ArgMax", abs(matrices[..., 0]), 1)
        pivot_row = c.gather(c.reshape(matrices, [count * rows, rows]), c.arange(count) * rows + best, 0)[:, None]
        # The first row takes the place of the pivot's, which changes the sign.
        others = c.where(
            c.equal(c.arange(rows - 1)[:, None] + 1, best[:, None, None]), matrices[:, :1], matrices[:, 1:]
        )
        pivot = pivot_row[..., :1]
        result = c.where(best > 0, -result, result) * c.flatten(pivot)
        matrices = others[..., 1:] - others[..., :1] / c.where(c.equal(pivot, 0), 1, pivot) * pivot_row[..., 1:]
    return c.reshape(result * c.flatten(matrices) if size else result, x.shape[:-2])
