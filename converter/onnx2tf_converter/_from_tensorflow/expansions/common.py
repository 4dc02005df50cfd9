"""Helpers for writing expansions."""

from __future__ import annotations

from typing import Any, TypeAlias

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._tf import tf

Tensor: TypeAlias = Any


def known(x: Tensor, role: str) -> Any:
    """The value of an operand that must be constant, as Python numbers."""
    value = tf.get_static_value(x)
    if value is None:
        raise ConversionError(f"its {role} must be constant", hint="Compute it outside the traced function.")
    return value.tolist()


def size(x: Tensor, axis: int) -> Any:
    """A number where the size is fixed, and else a scalar."""
    return tf.shape(x)[axis] if x.shape[axis] is None else x.shape[axis]


def sizes(x: Tensor) -> list[Any]:
    return [size(x, axis) for axis in range(x.shape.rank)]


def floats(x: Any) -> Tensor:
    return tf.cast(x, tf.float32)


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    return tf.reshape(vector, [-1, *[1] * (rank - 1 - axis % rank)])


def zero_unless(condition: Tensor, x: Tensor) -> Tensor:
    return tf.where(condition, x, tf.zeros([], x.dtype))
