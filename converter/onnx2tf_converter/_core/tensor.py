"""The tensor that lowerings compute with: a shape and a dtype, and either known data or a run-time value."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _core
from onnx2tf_converter._core.dims import CONSTANT_HINT, STATIC_HINT, Dim, Expr, Shape, is_static, product
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._graph import Array

DType: TypeAlias = np.dtype[Any]
Operand: TypeAlias = "Tensor | Dim | float | Array"
_Index: TypeAlias = "int | slice | EllipsisType | None"

BOOL, I8, U8, I16, U16, I32, U32, I64, F32 = map(np.dtype, ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "f4"))


class Tensor:
    """Every float tensor is float32 here, though a constant's `data` stays float64 until it meets run-time data.

    `data` is set where the elements are known. Its dtype is `object` where some of them are symbolic sizes.
    `declared` is the ONNX element type of a stored constant or a 16-bit float, for the operators that read it.
    `reshaped_from` is the run-time tensor that this one is a reshape of.
    """

    __slots__ = ("data", "declared", "dtype", "reshaped_from", "shape", "value")
    # Makes `array * tensor` call __rmul__ once, not once for each element.
    __array_ufunc__ = None

    def __init__(self, shape: Shape, dtype: DType, data: Array | None = None, value: ir.Value | None = None) -> None:
        self.shape, self.dtype, self.data, self.value = shape, dtype, data, value
        self.declared: int | None = None
        self.reshaped_from: Tensor | None = None

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype == F32

    @property
    def const(self) -> Array | None:
        """The elements, if they are all numbers."""
        return None if self.data is None or self.data.dtype == object else self.data

    def require_const(self, what: str) -> Array:
        if self.const is None:
            by_data = self.value is not None and self.data is None and _depends_on_data(self.value)
            raise ConversionError(f"its {what} must be constant", hint=CONSTANT_HINT if by_data else STATIC_HINT)
        return self.const

    def axis(self, axis: int) -> int:
        return normal_axis(axis, self.rank)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value; compare it with None")

    def __add__(self, other: Operand) -> Tensor:
        return _core.elementwise("Add", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return _core.elementwise("Add", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return _core.elementwise("Sub", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return _core.elementwise("Sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return _core.elementwise("Mul", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return _core.elementwise("Mul", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        """ONNX's Div: integers are truncated toward zero."""
        return _core.elementwise("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return _core.elementwise("Div", other, self)

    def __mod__(self, other: Operand) -> Tensor:
        """The remainder with the divisor's sign."""
        return _core.elementwise("Mod", self, other)

    def __neg__(self) -> Tensor:
        return _core.elementwise("Neg", self)

    def __abs__(self) -> Tensor:
        return _core.elementwise("Abs", self)

    def __lt__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return _core.elementwise("Less", self, other)

    def __le__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return _core.elementwise("LessOrEqual", self, other)

    def __gt__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return _core.elementwise("Greater", self, other)

    def __ge__(self, other: Operand) -> Tensor:  # type: ignore[misc]
        return _core.elementwise("GreaterOrEqual", self, other)

    def __and__(self, other: Operand) -> Tensor:
        return _core.elementwise("And", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return _core.elementwise("Or", self, other)

    def __invert__(self) -> Tensor:
        return _core.elementwise("Not", self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return _core.matmul(self, other)

    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> Tensor:
        """NumPy's basic indexing. Slice bounds may be symbolic."""
        keys = list(key) if isinstance(key, tuple) else [key]
        at = keys.index(...) if ... in keys else len(keys)
        keys[at : at + 1] = [slice(None)] * (self.rank - sum(k is not None and k is not ... for k in keys))
        given = [k for k in keys if k is not None]
        if len(given) != self.rank:
            raise InvalidModelError(f"a tensor of shape {list(self.shape)} has too few axes")
        spans = {axis: slice(k, k + 1 or None) if isinstance(k, int) else k for axis, k in enumerate(given)}
        part = _core.slice_axes(self, spans)  # type: ignore[arg-type]
        part = _core.squeeze(part, [axis for axis, k in enumerate(given) if isinstance(k, int)])
        kept = [k for k in keys if not isinstance(k, int)]
        return _core.unsqueeze(part, [axis for axis, k in enumerate(kept) if k is None])


def _depends_on_data(value: ir.Value) -> bool:
    """Whether the elements of an input decide it, and not only the input's sizes."""
    pending, seen = [value], {value}
    while pending:
        node = (current := pending.pop()).producer()
        if node is None and current.const_value is None:
            return True
        if node is not None and node.op_type != "Dim":
            operands = {operand for operand in node.inputs if operand is not None} - seen
            seen |= operands
            pending += operands
    return False


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidModelError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def normal_axes(axes: Sequence[int], rank: int) -> list[int]:
    result = [normal_axis(axis, rank) for axis in axes]
    if len(set(result)) < len(result):
        raise InvalidModelError(f"the axes {list(axes)} repeat")
    return result


def constant(data: Any, dtype: DType | None = None) -> Tensor:
    """A tensor of known numbers or symbolic sizes. Without a dtype, floats are float32."""
    array = np.asarray(data)
    if array.dtype == object:
        if not is_static(array.flat):
            return Tensor(array.shape, dtype or I64, array)
        dtype = dtype or I64
    elif dtype is None:
        dtype = F32 if array.dtype.kind == "f" else array.dtype
    return Tensor(array.shape, dtype, array.astype(dtype, copy=False))


def as_tensor(operand: Operand, dtype: DType) -> Tensor:
    """A number, an array or a symbolic size as a tensor of `dtype`. A tensor stays as it is."""
    if isinstance(operand, Tensor):
        return operand
    if isinstance(operand, Expr):
        return _core.cast(constant(operand, I32), dtype)
    return constant(operand, dtype)
