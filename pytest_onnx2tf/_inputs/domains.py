"""Which values an input may take, judged by the operators that read it."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import onnx
from onnx import NodeProto

from pytest_onnx2tf._inputs.parameters import parameter
from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.graph import RESHAPING, SELECTING, Graph, attribute
from pytest_onnx2tf._source.model import Declaration, is_float

_SMALL = 8
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_FLOAT_RANGES = {
    **dict.fromkeys(("Log", "Sqrt"), (0.05, 4.0)),
    **dict.fromkeys(("Asin", "Acos", "Atanh"), (-0.95, 0.95)),
    "Acosh": (1.05, 5.0),
}
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_UNSIGNED = (onnx.TensorProto.UINT8, onnx.TensorProto.UINT16, onnx.TensorProto.UINT32, onnx.TensorProto.UINT64)
# Past this many operators, what a value must be says little about the input.
_MOST_STEPS = 64


@dataclass(frozen=True)
class Domain:
    """The values that an input may take.

    ``range`` is every value from ``low`` to ``high``, and ``required`` a range outside which the model is undefined.
    A ``mask`` is ones, then zeros, along the last axis. ``whole`` is a range without its fractions, and
    ``factors`` are numbers whose product stays small.
    """

    kind: Literal["signed", "range", "required", "whole", "mask", "length", "factors"]
    low: float = 0
    high: float = 0
    examples: tuple[tuple[float, ...], ...] = ()
    """Whole vectors to take in turn, if they have the input's size."""


class Domains:
    """The domains of a model's inputs at one set of shapes."""

    def __init__(self, graph: Graph, shapes: Mapping[str, Shape]) -> None:
        self._graph, self._shapes = graph, shapes

    def of(self, spec: Declaration) -> Domain:
        assert spec.dtype is not None
        named_mask = "mask" in spec.name.lower() and 1 <= len(self._shapes[spec.name]) <= 2
        if spec.dtype.kind == "b":
            return Domain("mask") if named_mask else Domain("range", 0, 1)
        found = list(self._constraints(spec.name, is_float(spec.dtype), set(), 0))
        # Names only choose among values that the operators allow: a mask is often just cast and multiplied.
        if named_mask and all(domain.low <= 0 and domain.high >= 1 for domain in found if domain.kind != "mask"):
            return Domain("mask")
        if is_float(spec.dtype):
            return _narrowest(found) if found else Domain("signed")
        limits = np.iinfo(spec.dtype) if spec.dtype.kind in "iu" else np.iinfo(np.int8)
        if found:
            domain = _narrowest(found)
        elif re.search(r"len(gth)?s?($|_)", spec.name.lower()) and len(self._shapes[spec.name]) <= 1:
            domain = self._length()
        else:
            domain = Domain("range", *((-128, 255) if limits.bits == 8 else (-_SMALL, _SMALL)))
        return replace(domain, low=max(domain.low, limits.min), high=min(domain.high, limits.max))

    def _constraints(self, value: str, real: bool, seen: set[str], steps: int) -> Iterator[Domain]:
        """What the readers of ``value`` ask of it, and the readers of what is made of it."""
        if value in seen or steps > _MOST_STEPS:
            return
        seen.add(value)
        for node, position in self._graph.consumers.get(value, ()):
            if found := parameter(self._graph, node, position, self._shape):
                yield Domain("required", found.low, found.high, found.examples)
                continue
            if domain := (self._real_constraint if real else self._integer_constraint)(node, position):
                yield domain
            elif carry := self._carrier(node, position, real):
                for output in node.output:
                    yield from filter(None, map(carry, self._constraints(output, real, seen, steps + 1)))

    def _carrier(self, node: NodeProto, position: int, real: bool) -> Callable[[Domain], Domain | None] | None:
        """What makes the domain of the node's input from that of its result, if one follows from the other."""
        op = node.op_type
        if op == "Cast" or (op in RESHAPING and position == 0):
            return lambda domain: domain
        if op == "Concat":
            return functools.partial(self._part_of, node, position)
        if (op in SELECTING and position == 0) or (op == "Where" and position > 0):
            return lambda domain: replace(domain, examples=())
        if op in ("Floor", "Ceil", "Round"):
            return lambda domain: domain if domain.kind == "required" else None
        if op in _ARITHMETIC:
            return functools.partial(self._before_arithmetic, node, position, real)
        return None

    def _part_of(self, concat: NodeProto, position: int, domain: Domain) -> Domain:
        shapes = [self._shape(name) for name in concat.input[: position + 1]] if domain.examples else [None]
        lengths = [shape[0] for shape in shapes if shape is not None and len(shape) == 1]
        if len(lengths) < len(shapes):
            return replace(domain, examples=())
        part = slice(sum(lengths[:-1]), sum(lengths))
        return replace(domain, examples=tuple(example[part] for example in domain.examples))

    def _before_arithmetic(self, node: NodeProto, position: int, real: bool, domain: Domain) -> Domain | None:
        op, other = node.op_type, self._scalar(node.input[1 - position])
        shifts_index = domain.kind == "range" and not real and op in ("Add", "Sub")
        if domain.kind != "required" and not shifts_index:
            return None
        if other is None or (op, position) == ("Div", 1) or (op, other) == ("Mul", 0):
            # Such as a ratio that multiplies a size. All that is known is that it should be positive.
            return Domain("required", 1, 2) if domain.kind == "required" and op != "Sub" else None
        ends = np.array([domain.low, domain.high], float)
        if op == "Add":
            ends -= other
        elif op == "Sub":
            ends = other - ends if position else ends + other
        else:
            ends = ends / other if op == "Mul" else ends * other
        return Domain(domain.kind, ends.min(), ends.max())

    def _scalar(self, value: str) -> float | None:
        constant = self._graph.small_constant(value)
        return float(constant.item()) if constant is not None and constant.size == 1 else None

    def _real_constraint(self, node: NodeProto, position: int) -> Domain | None:
        op = node.op_type
        if op == "Cast" and attribute(node, "to") in _UNSIGNED:
            return Domain("required", 0, 255)
        if op == "Pow" and position == 1 and self._is_integer(node.input[0]):
            return Domain("whole", 0, 3)  # Other powers of integers are fractions, or overflow.
        if op == "Pow" and position == 0:
            exponent = self._graph.small_constant(node.input[1])
            op = "Sqrt" if exponent is None or (exponent % 1).any() else op
        elif (op, position) == ("BatchNormalization", 4):
            op = "Sqrt"
        return Domain("range", *_FLOAT_RANGES[op]) if op in _FLOAT_RANGES else None

    def _integer_constraint(self, node: NodeProto, position: int) -> Domain | None:
        op = node.op_type
        if op == "Cast" and attribute(node, "to") == onnx.TensorProto.BOOL:
            return Domain("mask")
        if (op, position) == ("Sub", 1) and self._scalar(node.input[0]) == 1:
            return Domain("mask")
        if (op, position) == ("ReduceProd", 0):
            return Domain("factors", -3, 3)
        if (op, position) == ("Pow", 0):
            return self._base(node)
        if op in ("Gather", "GatherElements", "ScatterElements", "Scatter") and position == 1:
            return self._index(node.input[0], [attribute(node, "axis", 0)])
        if op in ("GatherND", "ScatterND") and position == 1:
            first, depth = attribute(node, "batch_dims", 0), self._size(node.input[1], -1) or 1
            return self._index(node.input[0], list(range(first, first + depth)))
        if op == "OneHot" and position == 0 and (classes := self._graph.small_constant(node.input[1])) is not None:
            return Domain("range", 0, int(classes.item()) - 1)
        if op in ("LSTM", "GRU", "RNN") and position == 4:
            return Domain("length", 1, self._size(node.input[0], attribute(node, "layout", 0)) or 1)
        if op == "ReverseSequence" and position == 1:
            return Domain("length", 1, self._size(node.input[0], attribute(node, "time_axis", 0)) or 1)
        if op == "Equal" and (constant := self._graph.small_constant(node.input[1 - position])) is not None:
            return self._compared_with(node, constant)
        if op in _COMPARISONS:
            other = self._graph.node_behind(node.input[1 - position], SELECTING | {"Cast"})
            return self._length() if other is not None and other.op_type == "Range" else None
        if op in ("Div", "Mod", "Pow", "BitShift") and position == 1:
            return Domain("range", 1, _SMALL - 1)
        return None

    def _base(self, power: NodeProto) -> Domain | None:
        """Integers whose power is a number that fits 32 bits."""
        exponents = self._graph.small_constant(power.input[1])
        if exponents is None or not exponents.size:
            return None
        high = min(_SMALL, int(2 ** (30 / max(1.0, float(exponents.max())))))
        has_no_root = (exponents < 0).any() or (exponents % 1).any()
        return Domain("range", 1 if has_no_root else -high, high)

    def _compared_with(self, node: NodeProto, constant: np.ndarray) -> Domain | None:
        if constant.size > 1:  # A one-hot encoding, written out.
            return Domain("range", int(constant.min()), int(constant.max()))
        # A scalar that selects a mode, such as a sample rate. A tensor is only being searched for padding.
        selects = any(reader.op_type == "If" for reader, _ in self._graph.consumers.get(node.output[0], ()))
        return Domain("range", int(constant.item()), int(constant.item())) if selects and constant.size else None

    def _index(self, data: str, axes: list[int]) -> Domain:
        """Negative indices are valid too, but no application feeds them to an embedding table."""
        return Domain("range", 0, min((self._size(data, axis) or 2) for axis in axes) - 1)

    def _length(self) -> Domain:
        """Up to the length of the sequences that come with it."""
        sequences = [shape for shape in self._shapes.values() if len(shape) >= 2]
        return Domain("length", 1, max(1, min((shape[1] for shape in sequences), default=_SMALL)))

    def _size(self, value: str, axis: int) -> int | None:
        if value in self._graph.initializers:
            dims = list(self._graph.initializers[value].dims)
        else:
            dims = [dim.dim_value for dim in self._types[value].shape.dim] if value in self._types else []
        return dims[axis] if -len(dims) <= axis < len(dims) and dims[axis] > 0 else None

    def _is_integer(self, value: str) -> bool:
        kind = self._types[value].elem_type if value in self._types else 0
        return kind in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)

    def _shape(self, value: str) -> Shape | None:
        """As inferred, or else as the model declares it."""
        graph = self._graph.proto.graph
        declared = (info.type.tensor_type for info in (*graph.output, *graph.value_info) if info.name == value)
        for found in itertools.chain([self._types[value]] if value in self._types else [], declared):
            if found.HasField("shape") and all(
                dim.HasField("dim_value") and dim.dim_value >= 0 for dim in found.shape.dim
            ):
                return tuple(dim.dim_value for dim in found.shape.dim)
        return None

    @functools.cached_property
    def _types(self) -> Mapping[str, onnx.TypeProto.Tensor]:
        return self._graph.inferred(self._shapes)


def _narrowest(domains: list[Domain]) -> Domain:
    """An index must be in range whatever else reads it, so bounds outrank the signs of a mask."""
    bounded = [domain for domain in domains if domain.kind != "mask"]
    if not bounded:
        return domains[0]
    low, high = max(d.low for d in bounded), min(d.high for d in bounded)
    # The most particular one says how to draw.
    chosen = max(bounded, key=lambda domain: (bool(domain.examples), domain.kind not in ("range", "required")))
    return replace(chosen, low=low, high=high) if low <= high else chosen
