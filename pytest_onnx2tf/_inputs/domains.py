"""Which values an input may take, judged by the operators that read it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import onnx
from onnx import NodeProto

from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.graph import SELECTING, Graph, attribute
from pytest_onnx2tf._source.model import Declaration, is_float

_SMALL = 8
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_FLOAT_RANGES = {
    **dict.fromkeys(("Log", "Sqrt"), (0.05, 4.0)),
    **dict.fromkeys(("Asin", "Acos", "Atanh"), (-0.95, 0.95)),
    "Acosh": (1.05, 5.0),
}
# The inputs that hold a count or a size, by operator.
_COUNTS = {"TopK": 1, "Tile": 1, "Expand": 1, "Reshape": 1, "ConstantOfShape": 0, "Loop": 0, "Range": 1, "OneHot": 1}


@dataclass(frozen=True)
class Domain:
    """``range`` is every value from ``low`` to ``high``. A ``mask`` is ones, then zeros, along the last axis."""

    kind: Literal["signed", "range", "mask", "length"]
    low: float = 0
    high: float = 0


class Domains:
    """The domains of a model's inputs at one set of shapes."""

    def __init__(self, graph: Graph, shapes: Mapping[str, Shape]) -> None:
        self._graph, self._shapes = graph, shapes

    def of(self, spec: Declaration) -> Domain:
        assert spec.dtype is not None
        named_mask = "mask" in spec.name.lower() and 1 <= len(self._shapes[spec.name]) <= 2
        if spec.dtype.kind == "b":
            return Domain("mask") if named_mask else Domain("range", 0, 1)
        found = list(self._constraints(spec.name, is_float(spec.dtype), set()))
        # Names only choose among values that the operators allow: a mask is often just cast and multiplied.
        if named_mask and all(domain.low <= 0 and domain.high >= 1 for domain in found if domain.kind == "range"):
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

    def _constraints(self, value: str, real: bool, seen: set[str]) -> Iterator[Domain]:
        """What the readers of ``value`` ask of it, and the readers of its copies."""
        if value in seen:
            return
        seen.add(value)
        for node, position in self._graph.consumers.get(value, ()):
            op = node.op_type
            if (op in SELECTING and (position == 0 or op == "Concat")) or (op == "Where" and position > 0):
                for output in node.output:
                    yield from self._constraints(output, real, seen)
            elif op == "Cast":
                yield from self._through_cast(node, real, seen)
            elif op in ("Add", "Sub") and not real:
                yield from self._through_offset(node, position, seen)
            elif domain := (self._real_constraint if real else self._integer_constraint)(node, position):
                yield domain

    def _through_cast(self, node: NodeProto, real: bool, seen: set[str]) -> Iterator[Domain]:
        if not real and attribute(node, "to") == onnx.TensorProto.BOOL:
            yield Domain("mask")
        else:
            yield from self._constraints(node.output[0], real, seen)

    def _through_offset(self, node: NodeProto, position: int, seen: set[str]) -> Iterator[Domain]:
        constant = self._graph.small_constant(node.input[1 - position])
        if constant is None or constant.size != 1:
            return
        if node.op_type == "Sub" and position == 1:
            if constant.item() == 1:
                yield Domain("mask")
            return
        offset = constant.item() if node.op_type == "Add" else -constant.item()
        for domain in self._constraints(node.output[0], False, seen):
            if domain.kind == "range":
                yield Domain("range", domain.low - offset, domain.high - offset)

    def _real_constraint(self, node: NodeProto, position: int) -> Domain | None:
        op = node.op_type
        if op == "Pow" and position == 0:
            exponent = self._graph.small_constant(node.input[1])
            op = "Sqrt" if exponent is None or (exponent % 1).any() else op
        elif (op, position) == ("BatchNormalization", 4):
            op = "Sqrt"
        return Domain("range", *_FLOAT_RANGES[op]) if op in _FLOAT_RANGES else None

    def _integer_constraint(self, node: NodeProto, position: int) -> Domain | None:
        op = node.op_type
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
        if (op in ("Div", "Mod", "Pow", "BitShift") and position == 1) or _COUNTS.get(op) == position:
            return Domain("range", 1, 3 if op in _COUNTS else _SMALL - 1)
        return None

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

    @functools.cached_property
    def _types(self) -> Mapping[str, onnx.TypeProto.Tensor]:
        return self._graph.inferred(self._shapes)


def _narrowest(domains: list[Domain]) -> Domain:
    """An index must be in range whatever else reads it, so bounds outrank the signs of a mask."""
    bounded = [domain for domain in domains if domain.kind != "mask"]
    if not bounded:
        return domains[0]
    low, high = max(d.low for d in bounded), min(d.high for d in bounded)
    kind = next((d.kind for d in bounded if d.kind == "length"), bounded[0].kind)
    return Domain(kind, low, high) if low <= high else bounded[0]
