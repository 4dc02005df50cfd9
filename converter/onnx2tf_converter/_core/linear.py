"""The matrix product."""

from __future__ import annotations

import numpy as np

from onnx2tf_converter._core.builder import emit, fold, guards_empty_sizes, rank_limit
from onnx2tf_converter._core.dims import Expr, Shape, broadcast, may_be_empty, product, same_size
from onnx2tf_converter._core.reductions import reduce_sum
from onnx2tf_converter._core.selection import narrow, pad
from onnx2tf_converter._core.shaping import expand, full, reshape, squeeze, transpose
from onnx2tf_converter._core.tensor import Tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._graph import required


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`np.matmul`."""
    if 0 in (a.rank, b.rank) or a.dtype != b.dtype:
        raise InvalidModelError(f"{a} and {b} have no matrix product")
    if a.rank == 1:
        return squeeze(matmul(a[None], b), [-1 if b.rank == 1 else -2])
    if b.rank == 1:
        return squeeze(matmul(a, b[:, None]), [-1])
    depth = same_size(a.shape[-1], b.shape[-2])
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if depth == 0 or 0 in shape:
        return full(shape, 0, a.dtype)
    if (folded := fold(np.matmul, [a, b], shape, a.dtype)) is not None:
        return folded
    if not a.is_float:
        return reduce_sum(a[..., None] * b[..., None, :, :], [-2], keepdims=False)
    if _is_stored(b) and product(b.shape[:-2]) == 1:
        return reshape(dense(a, transpose(reshape(b, b.shape[-2:]), (1, 0))), shape)
    if len(shape) > rank_limit("BatchMatMul"):
        a, b = (
            reshape(x, x.shape[-2:])
            if product(x.shape[:-2]) == 1
            else reshape(expand(x, (*batch, 1, 1)), (product(batch), *x.shape[-2:]))
            for x in (a, b)
        )
        return reshape(matmul(a, b), shape)
    sizes = (a.shape[-2], depth, b.shape[-1])
    if sum(isinstance(size, Expr) for size in sizes) == 1 and any(map(may_be_empty, sizes)) and guards_empty_sizes():
        return _padded_product(a, b, sizes)
    return emit("BatchMatMul", [a, b], shape, data=(0, 1), transA=0, transB=0)


def _padded_product(a: Tensor, b: Tensor, sizes: Shape) -> Tensor:
    """XNNPACK fails on an empty matrix, so the one size that may be 0 gets an entry of zeros more.

    Products with several dynamic sizes go without: those are attention, where the copies would cost too much.
    """
    rows, depth, columns = ((0, 1) if may_be_empty(size) else (0, 0) for size in sizes)
    a = pad(a, [(0, 0)] * (a.rank - 2) + [rows, depth])
    b = pad(b, [(0, 0)] * (b.rank - 2) + [depth, columns])
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    padded = emit("BatchMatMul", [a, b], shape, data=(0, 1), transA=0, transB=0)
    return narrow(narrow(padded, -2, 0, sizes[0]), -1, 0, sizes[2])


def _is_stored(weights: Tensor) -> bool:
    """Whether the file holds them, as they are or quantized."""
    node = None if weights.value is None else weights.value.producer()
    while node is not None and node.op_type in ("Reshape", "Transpose"):
        node = required(node).producer()
    return weights.const is not None or (node is not None and node.op_type == "DequantizeLinear")


def dense(x: Tensor, weights: Tensor) -> Tensor:
    """`x @ weights.T` for stored weights of shape [outputs, inputs]: a fully connected layer."""
    same_size(x.shape[-1], weights.shape[1])
    shape = (*x.shape[:-1], weights.shape[0])
    if x.rank > rank_limit("Dense"):
        return reshape(dense(reshape(x, (product(x.shape[:-1]), x.shape[-1])), weights), shape)
    return emit("Dense", [x, weights], shape, data=(0, 1))
