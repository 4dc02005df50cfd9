"""Elementwise primitives, with broadcasting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _core, _graph
from onnx2tf_converter._core import integers
from onnx2tf_converter._core.builder import carrier, current, emit, fold, rank_limit
from onnx2tf_converter._core.dims import Dim, Expr, Shape, broadcast, is_nonnegative, max_dim, min_dim, product
from onnx2tf_converter._core.tensor import BOOL, F32, I32, I64, DType, Operand, Tensor, as_tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._graph import Array
from onnx2tf_converter._limits import MAX_LAYOUT_RANK

_COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise InvalidModelError("an integer constant is divided by zero")
    return (a - np.fmod(a, b)) // b


def _erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


_NUMPY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Atan2": np.arctan2,
    "BitwiseXor": np.bitwise_xor,
    "Ceil": np.ceil,
    "Clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "Cos": np.cos,
    "Div": _divide,
    "Equal": np.equal,
    "Erf": _erf,
    "Exp": np.exp,
    "Floor": np.floor,
    "FloorDiv": lambda a, b: np.floor(a / b),
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": lambda a, b: a**b if a.dtype.kind == "f" or b.min() >= 0 else None,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.round,
    "RoundToBfloat": lambda x: x.astype(ml_dtypes.bfloat16).astype(F32),
    "RoundToHalf": lambda x: x.astype(np.float16).astype(F32),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Where": np.where,
}


def _less(a: Dim, b: Dim) -> bool | None:
    if is_nonnegative(b - a - 1) or (isinstance(a, int) and a < 0 and is_nonnegative(b)):
        return True
    return False if is_nonnegative(a - b) or (isinstance(b, int) and b <= 0 and is_nonnegative(a)) else None


def _at_least(a: Dim, b: Dim) -> bool | None:
    less = _less(a, b)
    return None if less is None else not less


def _quotient(a: Dim, b: Dim) -> Dim | None:
    """Rounded toward zero. Exporters write the size after a stride as (n - 1) / 2 + 1."""
    if b == 0 or not is_nonnegative(b):
        return None
    if is_nonnegative(a):
        return a // b
    return max_dim(a, 0) // b if is_nonnegative(a + b - 1) else None


# On symbolic sizes, an element at a time. None where the answer depends on the sizes.
_SYMBOLIC: dict[str, Callable[..., Any]] = {
    "Abs": lambda a: a if is_nonnegative(a) else None,
    "Add": lambda a, b: a + b,
    "Div": _quotient,
    "Equal": lambda a, b: True if a == b else False if _less(a, b) or _less(b, a) else None,
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": _at_least,
    "Less": _less,
    "LessOrEqual": lambda a, b: _at_least(b, a),
    "Max": max_dim,
    "Min": min_dim,
    "Mod": lambda a, b: a % b if b != 0 else None,
    "Mul": lambda a, b: a * b,
    "Neg": lambda a: -a,
    "Sub": lambda a, b: a - b,
    "Where": lambda condition, a, b: a if condition else b,
}


def _evaluate(op_type: str, *arrays: Array) -> Any:
    if all(array.dtype != object for array in arrays):
        return _NUMPY[op_type](*arrays) if op_type in _NUMPY else None
    if op_type not in _SYMBOLIC:
        return None
    result = np.asarray(np.frompyfunc(_SYMBOLIC[op_type], len(arrays), 1)(*arrays), object)
    return None if any(entry is None for entry in result.flat) else result


def elementwise(op_type: str, *operands: Operand, **attributes: Any) -> Tensor:
    """A core elementwise operator. Plain numbers take the dtype of the tensors beside them."""
    data = range(op_type == "Where", len(operands))
    dtypes = {tensor.dtype for tensor in operands[data.start :] if isinstance(tensor, Tensor)} or {F32}
    if len(dtypes) > 1:
        raise InvalidModelError(f"its operands mix {' and '.join(sorted(map(str, dtypes)))}")
    (dtype,) = dtypes
    inputs = [as_tensor(operand, dtype) for operand in operands]
    shape = broadcast(*(tensor.shape for tensor in inputs))
    result = BOOL if op_type in _COMPARISONS else None
    folded = fold(functools.partial(_evaluate, op_type), inputs, shape, result or dtype, symbolic=True)
    if folded is not None:
        return folded
    if carrier(op_type, dtype) is None and dtype.kind in "iu" and op_type in integers.FORMULAS:
        return integers.FORMULAS[op_type](*inputs)
    if shape and product(shape) == 1:
        # Older XNNPACK turns an operation with a constant of one element into a clamp, which keeps a scalar's rank.
        inputs = [_core.reshape(x, shape) if x.rank == 0 and x.data is None else x for x in inputs]
    if len(shape) > MAX_LAYOUT_RANK:
        return _at_lower_rank(op_type, *inputs, **attributes)
    return emit(op_type, inputs, shape, result, data=data, **attributes)


def _rank_limit(op_type: str, shapes: Iterable[object]) -> int:
    """A kernel's own limit holds only where its operands broadcast."""
    return rank_limit(op_type if len(set(shapes)) > 1 else "Identity")


def _at_lower_rank(op_type: str, *inputs: Tensor, **attributes: Any) -> Tensor:
    shape = broadcast(*(tensor.shape for tensor in inputs))
    limit = min(_rank_limit(op_type, [tensor.shape for tensor in inputs]), MAX_LAYOUT_RANK)
    return _core.reshape(elementwise(op_type, *_merge_axes(inputs, shape, limit), **attributes), shape)


def fit_elementwise_rank(node: ir.Node) -> None:
    """Bring an elementwise node within its kernel's rank. Merged axes pin a layout, so this comes after layout."""
    if len(_graph.shape_of(node.outputs[0])) > _rank_limit(node.op_type, map(_graph.shape_of, node.inputs)):
        attributes = _graph.attribute_values(node)
        current().rewrite(node, functools.partial(_at_lower_rank, node.op_type, **attributes))


def _merge_axes(inputs: Sequence[Tensor], shape: Shape, limit: int) -> list[Tensor]:
    """The operands at rank `limit` or less: neighbouring axes that broadcast alike become one."""
    aligned = [(1,) * (len(shape) - tensor.rank) + tensor.shape for tensor in inputs]
    groups: list[list[int]] = []
    previous = None
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        # None: a symbolic size that may or may not be 1.
        pattern = [True if own[axis] == size else False if own[axis] == 1 else None for own in aligned]
        if pattern != previous or None in pattern:
            groups.append([])
        groups[-1].append(axis)
        previous = pattern
    if len(groups) > limit:
        return [
            _core.reshape(tensor, []) if tensor.size == 1 else _core.flatten(_core.expand(tensor, shape))
            for tensor in inputs
        ]
    return [
        _core.reshape(tensor, [product(own[axis] for axis in group) for group in groups] if tensor.size != 1 else [])
        for tensor, own in zip(inputs, aligned)
    ]


def cast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype:
        return x
    if x.data is not None and x.const is None and dtype in (I32, I64):
        return Tensor(x.shape, dtype, x.data)
    if (source := current().computed.get(("cast", x.value, dtype))) is not None:
        return source
    if (folded := fold(lambda array: array.astype(dtype), [x], x.shape, dtype)) is not None:
        return folded
    if x.rank > rank_limit("Cast"):
        return _core.reshape(cast(_core.flatten(x), dtype), x.shape)
    if x.is_float and dtype.kind in "iu" and dtype.itemsize < 4:
        # The kernel saturates, where ONNX Runtime and NumPy wrap.
        x = cast(x, I32)
    return emit("Cast", [x], x.shape, dtype, data=(), to=_graph.ir_dtype(dtype))


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    if condition.dtype != BOOL:
        raise InvalidModelError(f"its condition is {condition.dtype}, not bool")
    return elementwise("Where", condition, a, b)


def equal(a: Operand, b: Operand) -> Tensor:
    return elementwise("Equal", a, b)


def maximum(a: Operand, b: Operand) -> Tensor:
    return _extreme("Max", a, b, -np.inf)


def minimum(a: Operand, b: Operand) -> Tensor:
    return _extreme("Min", a, b, np.inf)


def _extreme(op_type: str, a: Operand, b: Operand, neutral: float) -> Tensor:
    """XNNPACK gives zeros for a chain of clamps in which one has no finite bound."""
    for x, other in ((a, b), (b, a)):
        if isinstance(x, Tensor) and x.is_float and x.const is None:
            bound = as_tensor(other, x.dtype)
            if bound.size == 1 and bound.rank <= x.rank and is_splat(bound, neutral):
                return x
    return elementwise(op_type, a, b)


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    """Where `low` is above `high` the result is `high`, as in ONNX."""
    bounds = [as_tensor(bound, x.dtype) for bound in (low, high)]
    is_open = is_splat(bounds[0], -np.inf) and is_splat(bounds[1], np.inf)
    if x.is_float and not is_open and all(bound.const is not None and bound.rank == 0 for bound in bounds):
        return elementwise("Clip", x, minimum(*bounds), bounds[1])
    return minimum(maximum(x, bounds[0]), bounds[1])


def is_nan(x: Tensor) -> Tensor:
    return ~equal(x, x)


def is_splat(operand: Tensor | Dim, number: float) -> bool:
    """Whether every element is known to be exactly `number`."""
    if isinstance(operand, Tensor):
        return operand.const is not None and bool((operand.const == number).all())
    return not isinstance(operand, Expr) and operand == number


def avoids(name: str) -> bool:
    """Whether the user asked for a file without this operator of the target."""
    return name in current().target.avoid


def _unary(op_type: str) -> Callable[[Tensor], Tensor]:
    return lambda x: elementwise(op_type, x)


ceil, cos, exp, floor, log, relu = map(_unary, ("Ceil", "Cos", "Exp", "Floor", "Log", "Relu"))
round_even, sigmoid, sign, sin, sqrt, tanh = map(_unary, ("Round", "Sigmoid", "Sign", "Sin", "Sqrt", "Tanh"))
