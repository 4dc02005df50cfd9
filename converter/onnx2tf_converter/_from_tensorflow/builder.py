"""The ONNX graph under construction, and what is known of its values."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._graph import Array

OPSET = 18
BOOL, F32, I32, I64 = map(np.dtype, ("bool", "float32", "int32", "int64"))
# Stands for a run-time entry in a vector of sizes.
UNKNOWN = -(2**31)

PartialShape: TypeAlias = tuple[int | None, ...]
# A number, or an int64 vector of one element.
PartialSize: TypeAlias = "int | Value"
# Traces a function of TensorFlow tensors on these values, and translates it.
Expand: TypeAlias = "Callable[..., list[Value]]"

_RESULT_DTYPES = {
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"), BOOL),
    **dict.fromkeys(("ArgMax", "ArgMin", "NonZero", "Shape", "Size"), I64),
}


@dataclass(frozen=True)
class Spec:
    """What TensorFlow inferred about a tensor."""

    dtype: np.dtype[Any]
    shape: PartialShape | None


@dataclass(frozen=True)
class TensorFlowNode:
    """The TensorFlow operator behind a value, for the translations that span several."""

    op_type: str
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Value:
    builder: OnnxBuilder
    value: ir.Value
    dtype: np.dtype[Any]
    shape: PartialShape | None = None
    const: Array | None = None
    partial: Array | None = None
    """For sizes of which only some are constant, with UNKNOWN for the others."""
    source: TensorFlowNode | None = None

    @property
    def dims(self) -> PartialShape:
        if self.shape is None:
            raise ConversionError("the rank of an operand is unknown", hint="Set it with tf.ensure_shape.")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def known(self, role: str) -> Any:
        """The value of an operand that must be constant, as Python numbers."""
        if self.const is None:
            raise ConversionError(f"its {role} must be constant", hint="Compute it outside the traced function.")
        return self.const.tolist()

    def with_shape(self, shape: PartialShape | None) -> Value:
        """The same value, with what `shape` adds to its own."""
        if shape is not None and self.shape is not None:
            shape = tuple(own if own is not None else size for own, size in zip(self.shape, shape))
        return self if shape is None else dataclasses.replace(self, shape=shape)

    def __add__(self, other: Value | float) -> Value:
        return self.builder.Add(self, other)

    def __sub__(self, other: Value | float) -> Value:
        return self.builder.Sub(self, other)

    def __rsub__(self, other: float) -> Value:
        return self.builder.Sub(other, self)

    def __mul__(self, other: Value | float) -> Value:
        return self.builder.Mul(self, other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.builder.Div(self, other)

    def __mod__(self, other: Value | int) -> Value:
        return self.builder.Mod(self, other)

    # Only for sizes, which are not negative: ONNX's Div truncates.
    __floordiv__ = __truediv__
    __radd__, __rmul__ = __add__, __mul__


class OnnxBuilder:
    """`g.Relu(x)` adds an ONNX node. Among its operands a number takes the others' dtype, and a list is int64."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.root = self.graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="main")
        self.scope = ""
        """The name of the TensorFlow operator that is being translated."""
        self._names = set(reserved)
        self._serial = itertools.count(1)

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self._single, op_type)

    def _single(self, op_type: str, *operands: Any, **attributes: Any) -> Value:
        return self.node(op_type, operands, [_RESULT_DTYPES.get(op_type)], **attributes)[0]

    def node(
        self, op_type: str, operands: Sequence[Any], dtypes: Sequence[np.dtype[Any] | None], **attributes: Any
    ) -> list[Value]:
        """A node with a result for each of `dtypes`, where None is the operands' own."""
        data = operands[op_type == "Where" :]
        dtype = next((operand.dtype for operand in data if isinstance(operand, Value | np.ndarray)), I64)
        inputs = [None if operand is None else self._operand(operand, dtype) for operand in operands]
        results = [self.placeholder(Spec(own or dtype, None)) for own in dtypes]
        attrs = [_graph.make_attr(name, value) for name, value in attributes.items()]
        outputs = [result.value for result in results]
        self.graph.append(ir.Node("", op_type, inputs, attrs, outputs=outputs, name=outputs[0].name))
        return results

    def _operand(self, operand: Any, dtype: np.dtype[Any]) -> ir.Value:
        if isinstance(operand, list | tuple):
            operand = self.vector(operand)
        elif not isinstance(operand, Value):
            operand = self.constant(operand if isinstance(operand, np.ndarray) else np.array(operand, dtype))
        value: ir.Value = operand.value
        if operand.const is not None and not value.is_initializer():
            value.const_value = ir.Tensor(operand.const, _graph.ir_dtype(operand.dtype), name=value.name)
            self.root.register_initializer(value)
        return value

    def placeholder(self, spec: Spec, name: str | None = None) -> Value:
        """A value that awaits its producer, or its place among a graph's inputs."""
        if spec.dtype.kind not in "biuf":
            raise ConversionError("only booleans, integers, float16, float32 and float64 can be converted")
        if name is None:
            name = self.scope
            while name in self._names or not name:
                name = f"{self.scope}:{next(self._serial)}"
            self._names.add(name)
        return Value(self, _graph.new_value(spec.shape, _graph.ir_dtype(spec.dtype), name), spec.dtype, spec.shape)

    def constant(self, array: Array) -> Value:
        """It becomes an initializer when a node first reads it."""
        return dataclasses.replace(self.placeholder(Spec(array.dtype, array.shape)), const=array)

    @contextlib.contextmanager
    def subgraph(self, inputs: Sequence[Value] = ()) -> Iterator[ir.Graph]:
        outer, scope = self.graph, self.scope
        self.graph = ir.Graph([x.value for x in inputs], [], nodes=[], name=f"{scope}:{next(self._serial)}")
        try:
            yield self.graph
        finally:
            self.graph, self.scope = outer, scope

    def output(self, x: Value) -> ir.Value:
        """Make `x` the next output of the current graph."""
        producer = x.value.producer()
        is_free = producer is not None and producer.graph is self.graph and not x.value.is_graph_output()
        result = x.value if is_free else self.Identity(x).value
        result.shape = None if x.shape is None else ir.Shape(x.shape)
        self.graph.outputs.append(result)
        return result

    def cast(self, x: Value, dtype: np.dtype[Any]) -> Value:
        if x.dtype == dtype:
            return x
        if x.const is not None:
            return self.constant(x.const.astype(dtype))
        return self.node("Cast", [x], [dtype], to=_graph.ir_dtype(dtype))[0].with_shape(x.shape)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        if list(perm) == sorted(perm):
            return x
        if x.const is not None:
            return self.constant(x.const.transpose(perm))
        return self.Transpose(x, perm=perm).with_shape(x.shape and _graph.permuted(x.shape, perm))

    def reshape(self, x: Value, shape: Sequence[PartialSize]) -> Value:
        fixed = [size for size in shape if isinstance(size, int)]
        if x.const is not None and len(fixed) == len(shape):
            return self.constant(x.const.reshape(fixed))
        if len(fixed) == len(shape) - 1 and min(fixed, default=1) > 0:
            shape = [size if isinstance(size, int) else -1 for size in shape]
        known = tuple(size if isinstance(size, int) and size >= 0 else None for size in shape)
        may_be_empty = any(not isinstance(size, int) or size == 0 for size in shape)
        return self.Reshape(x, list(shape), **({"allowzero": 1} if may_be_empty else {})).with_shape(known)

    def full(self, shape: Sequence[PartialSize] | Value, fill: float, dtype: np.dtype[Any]) -> Value:
        return self.Expand(np.array(fill, dtype), shape)

    def size(self, x: Value, axis: int) -> PartialSize:
        axis %= x.rank
        known = x.dims[axis]
        return self.Shape(x, start=axis, end=axis + 1) if known is None else known

    def sizes(self, x: Value) -> list[PartialSize]:
        return [self.size(x, axis) for axis in range(x.rank)]

    def entries(self, x: Value) -> list[PartialSize]:
        """The elements of an integer tensor of fixed shape, in row-major order."""
        known = x.partial if x.const is None else x.const
        if known is None:
            if None in x.dims:
                raise ConversionError("the length of a parameter is unknown", hint="Set it with tf.ensure_shape.")
            known = np.full(x.dims, UNKNOWN)  # type: ignore[type-var]
        flat = x if x.const is not None else self.cast(x if x.rank == 1 else self.Reshape(x, [-1]), I64)
        return [
            self.Gather(flat, [index]) if x.const is None and entry == UNKNOWN else entry
            for index, entry in enumerate(known.reshape(-1).tolist())
        ]

    def vector(self, entries: Sequence[PartialSize]) -> Value:
        if not any(isinstance(entry, Value) for entry in entries):
            return self.constant(np.array(entries, I64))
        parts = [entry if isinstance(entry, Value) else self.vector([entry]) for entry in entries]
        return (parts[0] if len(parts) == 1 else self.Concat(*parts, axis=0)).with_shape((len(parts),))

    def scalar(self, size: PartialSize) -> Value:
        return self.reshape(self.vector([size]), [])

    def arange(self, size: PartialSize) -> Value:
        return self.Range(0, self.scalar(size), 1)

    def at_least(self, size: PartialSize, low: int) -> PartialSize:
        return max(size, low) if isinstance(size, int) else self.Max(size, low)
