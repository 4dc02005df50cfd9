"""A graph under construction, and the vocabulary in which the operators' generators are written."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from pytest_onnx2tf.strategies._schema import signature
from pytest_onnx2tf.strategies._space import Space
from pytest_onnx2tf.strategies._tensor import (
    FLOAT,
    LIMITS,
    REAL,
    Bounds,
    DrawnShape,
    DrawnTensor,
    Symbolic,
    Unfit,
    is_static,
    require,
    usual_bounds,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Node:
    name: str
    op_type: str
    inputs: tuple[DrawnTensor | None, ...]
    outputs: tuple[DrawnTensor, ...]
    attributes: Mapping[str, Any]

    def reads(self) -> Iterator[DrawnTensor]:
        """Its inputs, and the outer tensors that its subgraphs capture."""
        yield from (tensor for tensor in self.inputs if tensor is not None)
        for body in self.attributes.values():
            if isinstance(body, Body):
                local = {*body.inputs, *(output for node in body.nodes for output in node.outputs)}
                yield from (tensor for node in body.nodes for tensor in node.reads() if tensor not in local)


@dataclass
class Body:
    """The subgraph of an If, a Loop or a Scan."""

    inputs: list[DrawnTensor] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[DrawnTensor] = field(default_factory=list)


class Sketch:
    """Generators add what they like. Whatever breaks the schema or the user's restrictions raises `Unfit`."""

    def __init__(self, space: Space, opset: int, dtype: str, max_side: int, symbolic: bool) -> None:
        self.space, self.opset, self.dtype, self.max_side, self.symbolic = space, opset, dtype, max_side, symbolic
        self.rng = random.Random(0)
        self.nodes: list[Node] = []
        self.pool: list[DrawnTensor] = []
        """The inputs and results that later nodes may read, oldest first."""
        self.constants: list[DrawnTensor] = []
        self.depth = 0
        self._names = 0

    # Choices.

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def choose(self, *options: T) -> T:
        return self.one_of(options)

    def one_of(self, options: Sequence[T]) -> T:
        require(options)
        return options[int(self.rng.random() * len(options))]

    def between(self, low: int, high: int) -> int:
        return self.one_of(range(low, high + 1))

    def maybe(self, *options: T, since: int = 0) -> T | None:
        """One of `options` for an attribute that came with opset `since`, or None to leave it at its default."""
        return self.one_of(options) if self.opset >= since and self.chance(0.6) else None

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self.rng.random())

    def some(self, items: Iterable[T]) -> list[T]:
        """One or more of `items`, most often few, in any order."""
        mixed = self.shuffled(items)
        return mixed[: min(self.between(1, len(mixed)), self.between(1, len(mixed) + 1))]

    def side(self, least: int = 2) -> int:
        """A size. A smaller `max_side` shrinks it, and leaves the choices that follow as they are."""
        return min(self.between(least, max(least, 7, self.space.max_side - 1)), self.max_side)

    def axis(self, x: DrawnTensor) -> int:
        """An axis of `x`, most often the channels or the last, which trade places in a channels-last layout."""
        require(x.rank)
        return self.choose(min(1, x.rank - 1), x.rank - 1, *range(x.rank))

    def written(self, axis: int, rank: int) -> int:
        """`axis` as a model may write it: from opset 11, also counted from the end."""
        return axis - rank if self.chance(0.3) and self.opset >= 11 else axis

    def all_written(self, axes: Iterable[int], rank: int) -> list[int]:
        return [self.written(axis, rank) for axis in axes]

    def new_shape(self, rank: int) -> DrawnShape:
        """Sizes that are all equal, or all different, or that include ones, each on purpose."""
        kind, first = self.choose("equal", "equal", "unequal", "unequal", "ones", "free"), self.side()
        distinct = [min(size, self.max_side) for size in self.shuffled(range(2, max(8, self.space.max_side + 1)))]
        sizes = [first if kind == "equal" else distinct[n] if kind == "unequal" else self.side() for n in range(rank)]
        sizes = [1 if self.chance(0.4) and kind == "ones" else size for size in sizes]
        if rank >= 3 and self.chance(0.8):
            sizes[0] = min(self.choose(1, 1, 2), self.max_side)
        # Leave room for nodes that grow their input.
        while math.prod(sizes) > max(1, self.space.max_elements // 4):
            largest = max(sizes)
            sizes = [size - (size == largest) for size in sizes]
        open_axes = [self.chance(0.8 if axis == 0 else 0.1 if axis == 1 else 0.25) for axis in range(rank)]
        return tuple(Symbolic(size) if self.symbolic and is_open else size for size, is_open in zip(sizes, open_axes))

    # Operands.

    def input(self, shape: Iterable[int], dtype: str, bounds: Bounds | None = None) -> DrawnTensor:
        tensor = self._admit(DrawnTensor(tuple(shape), dtype, bounds or usual_bounds(dtype)), "x")
        self.pool.append(tensor)
        return tensor

    def constant(self, shape: Iterable[int], dtype: str, bounds: Bounds | None = None) -> DrawnTensor:
        """Seeded values. Often an earlier constant of the same kind is shared instead."""
        tensor = DrawnTensor(tuple(shape), dtype, bounds or usual_bounds(dtype), constant=True)
        require(is_static(*tensor.shape) and tensor.size <= self.space.max_elements)
        alike = [c for c in self.constants if (c.shape, c.dtype, c.bounds) == (tensor.shape, dtype, tensor.bounds)]
        if self.chance(0.4) and alike and alike[-1].value is None:
            return alike[-1]
        self.constants.append(self.named(tensor, "c"))
        return tensor

    def operand(
        self, shape: Iterable[int], dtype: str, bounds: Bounds | None = None, run_time: float = 0.15
    ) -> DrawnTensor:
        """A constant, or with probability `run_time` an input, as it must be if a size is symbolic."""
        sizes = tuple(shape)
        make = self.input if self.chance(run_time) or not is_static(*sizes) else self.constant
        return make(sizes, dtype, bounds)

    def weights(self, shape: Iterable[int], dtype: str, fan_in: int, run_time: float = 0.05) -> DrawnTensor:
        """Scaled so that a sum of `fan_in` products is about as large as its inputs."""
        limit = math.sqrt(3 / fan_in)
        return self.operand(shape, dtype, (-limit, limit), run_time)

    def literal(self, values: Any, dtype: str = "int64", run_time: float = 0.0) -> DrawnTensor:
        """Exactly these values. Equal literals are shared, so that editing one in place shows."""
        array = np.asarray(values, dtype)
        flat = array.ravel().tolist() or [0]
        tensor = DrawnTensor(array.shape, dtype, (min(flat), max(flat)), spread=False, value=array)
        if run_time and self.chance(run_time):
            return self._admit(tensor, "x")
        for other in self.constants:
            alike = (other.shape, other.dtype, other.bounds) == (tensor.shape, dtype, tensor.bounds)
            if alike and other.value is not None and np.array_equal(other.value, array):
                return other
        tensor.constant = True
        self.constants.append(self.named(tensor, "c"))
        return tensor

    def existing(self, fits: Callable[[DrawnTensor], object]) -> DrawnTensor | None:
        """One of the last few tensors of the graph that fit, if any does."""
        found = [tensor for tensor in self.pool if fits(tensor)][-4:]
        return self.one_of(found) if found else None

    def producer(self, x: DrawnTensor) -> str | None:
        """The operator that made `x` in the graph or body at hand, if one did."""
        return next((node.op_type for node in reversed(self.nodes) if x in node.outputs), None)

    def unrelated(self, x: DrawnTensor) -> DrawnTensor:
        """A tensor like `x` whose values are independent of one another: the graph's first input, or a new one."""
        return x if not self.nodes and not self.depth else self.input(x.shape, x.dtype)

    def within(self, x: DrawnTensor, low: float, high: float) -> DrawnTensor:
        """`x` if it is known to lie in this domain; else `x` clipped to it, or an input that lies in it."""
        if low <= x.bounds[0] and x.bounds[1] <= high:
            return x
        bounds = (max(low, x.bounds[0]), min(high, x.bounds[1]))
        if (
            self.allows("Clip")
            and x.dtype in (REAL if self.opset >= 12 else FLOAT)
            and bounds[0] < bounds[1]
            and self.nodes
        ):
            clipped = DrawnTensor(x.shape, x.dtype, bounds, x.exact, spread=False)
            return self.op("Clip", x, out=clipped, min=float(low), max=float(high))
        return self.input(x.shape, x.dtype, (low, high))

    # Nodes.

    def allows(self, op_type: str) -> bool:
        return op_type in self.space.operators and signature(op_type, self.opset) is not None

    def op(
        self, op_type: str, *inputs: DrawnTensor | None, out: DrawnTensor, final: bool = False, **settings: Any
    ) -> DrawnTensor:
        return self.ops(op_type, *inputs, outs=[out], final=final, **settings)[0]

    def ops(
        self,
        op_type: str,
        *inputs: DrawnTensor | None,
        outs: Sequence[DrawnTensor],
        final: bool = False,
        **settings: Any,
    ) -> Sequence[DrawnTensor]:
        """Add a node. A setting becomes an attribute or an input, whichever this opset makes of that name.

        Nothing reads the results of a `final` node, whose sizes depend on the data.
        """
        operands, attributes = self._bind(op_type, list(inputs), settings)
        name = f"{op_type}_{self._names}"
        for out in outs:
            self._admit(out, op_type.lower() + "_")
        self.nodes.append(Node(name, op_type, operands, tuple(outs), attributes))
        if not final:
            self.pool += outs
        return outs

    def _bind(
        self, op_type: str, operands: list[DrawnTensor | None], settings: Mapping[str, Any]
    ) -> tuple[tuple[DrawnTensor | None, ...], dict[str, Any]]:
        schema = signature(op_type, self.opset)
        if schema is None or op_type not in self.space.operators:
            raise Unfit
        attributes = {}
        for key, value in settings.items():
            if value is None:
                continue
            if key in schema.attributes:
                require(not isinstance(value, DrawnTensor) and not (isinstance(value, list) and not value))
                attributes[key] = value
                continue
            require(key in schema.inputs)
            position = schema.inputs.index(key)
            operands += [None] * (position + 1 - len(operands))
            if not isinstance(value, DrawnTensor):
                value = self.literal(value, operands[0].dtype if operands[0] and type(value) is float else "int64")
            operands[position] = value
        while operands and operands[-1] is None:
            operands.pop()
        require(all(tensor is None or schema.accepts(n, tensor.dtype) for n, tensor in enumerate(operands)))
        return tuple(operands), attributes

    def _admit(self, tensor: DrawnTensor, prefix: str) -> DrawnTensor:
        low, high = LIMITS[tensor.dtype]
        require(tensor.rank in self.space.ranks and tensor.dtype in self.space.dtypes)
        require(0 < tensor.size <= self.space.max_elements and low <= tensor.bounds[0] <= tensor.bounds[1] <= high)
        return self.named(tensor, prefix)

    def named(self, tensor: DrawnTensor, prefix: str) -> DrawnTensor:
        tensor.name, tensor.seed = f"{prefix}{self._names}", self.rng.getrandbits(32)
        self._names += 1
        return tensor

    def attempt(self, build: Callable[[], T]) -> T | None:
        """Run `build`. If it proves unfit, undo what it added and return None."""
        nodes, pool, constants, names = len(self.nodes), len(self.pool), len(self.constants), self._names
        try:
            return build()
        except Unfit:
            del self.nodes[nodes:], self.pool[pool:], self.constants[constants:]
            self._names = names
            return None

    @contextlib.contextmanager
    def body(self, *inputs: DrawnTensor) -> Iterator[Body]:
        """Collect the nodes of a subgraph. They may read the outer graph, which cannot read them."""
        body = Body([self.named(tensor, "arg") for tensor in inputs])
        outer, visible = self.nodes, len(self.pool)
        self.nodes, self.depth = body.nodes, self.depth + 1
        try:
            yield body
        finally:
            self.nodes, self.depth = outer, self.depth - 1
            del self.pool[visible:]
