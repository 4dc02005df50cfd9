"""A graph under construction, and the vocabulary in which the operators' generators are written."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from pytest_onnx2tf.strategies._choices import Choices
from pytest_onnx2tf.strategies._schema import signature
from pytest_onnx2tf.strategies._space import Space
from pytest_onnx2tf.strategies._tensor import (
    FLOAT,
    FULL_LIMITS,
    LIMITS,
    REAL,
    Bounds,
    DrawnTensor,
    Unfit,
    is_static,
    require,
    usual_bounds,
)
from pytest_onnx2tf.strategies._values import Fill, HardValues

T = TypeVar("T")

_EXPOSED_ONE_IN = 10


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


def _filled(shape: Iterable[int], values: HardValues) -> DrawnTensor:
    spread = values.fill not in (Fill.GRID, Fill.PRUNED, Fill.REPEATED)
    return DrawnTensor(tuple(shape), values.dtype, values.bounds, spread=spread, fill=values.fill)


class Sketch(Choices):
    """Generators add what they like. Whatever breaks the schema or the user's restrictions raises `Unfit`."""

    def __init__(self, space: Space, opset: int, dtype: str, max_side: int, symbolic: bool) -> None:
        super().__init__(space, opset, max_side, symbolic)
        self.dtype = dtype
        self.limits = LIMITS
        self.sizes = range(1, space.usual_elements + 1)
        """How many elements a tensor may have."""
        self.hard: HardValues | None = None
        """What operands are often filled with, where a generator asks for nothing in particular."""
        self.nodes: list[Node] = []
        self.pool: list[DrawnTensor] = []
        """The inputs and results that later nodes may read, oldest first."""
        self.constants: list[DrawnTensor] = []
        self.depth = 0
        self._folding = False
        self._names = 0

    # Operands.

    def input(self, shape: Iterable[int], dtype: str, bounds: Bounds | None = None) -> DrawnTensor:
        tensor = self._admit(self._seeded(shape, dtype, bounds, Fill.ORDINARY), "x")
        self.pool.append(tensor)
        return tensor

    def hard_input(self, shape: Iterable[int], values: HardValues) -> DrawnTensor:
        return self._admit(_filled(shape, values), "x")

    def _seeded(self, shape: Iterable[int], dtype: str, bounds: Bounds | None, fill: Fill) -> DrawnTensor:
        if bounds is None and self.hard and self.hard.dtype == dtype and self.chance(0.7):
            return _filled(shape, self.hard)
        return DrawnTensor(tuple(shape), dtype, bounds or usual_bounds(dtype), fill=fill)

    def constant(self, shape: Iterable[int], dtype: str, bounds: Bounds | None = None) -> DrawnTensor:
        """Seeded values. Often an earlier constant of the same kind is shared instead."""
        tensor = self._seeded(shape, dtype, bounds, Fill.EVEN)
        tensor.constant = True
        require(is_static(*tensor.shape) and tensor.size in self.sizes)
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
        at_run_time = self.chance(run_time) and not self._folding
        make = self.input if at_run_time or not is_static(*sizes) else self.constant
        return make(sizes, dtype, bounds)

    def weights(self, shape: Iterable[int], dtype: str, fan_in: int, run_time: float = 0.05) -> DrawnTensor:
        """Scaled so that a sum of `fan_in` products is about as large as its inputs, unless values are hard."""
        if self.hard and self.hard.dtype == dtype:
            return self.operand(shape, dtype, None, run_time)
        limit = math.sqrt(3 / max(fan_in, 1))
        return self.operand(shape, dtype, (-limit, limit), run_time)

    def literal(self, values: Any, dtype: str = "int64", run_time: float = 0.0) -> DrawnTensor:
        """Exactly these values. Equal literals are shared, so that editing one in place shows."""
        array = np.asarray(values, dtype)
        require(array.size < self.sizes.stop or array.ndim < 2)
        flat = array.ravel().tolist() or [0]
        tensor = DrawnTensor(array.shape, dtype, (min(flat), max(flat)), spread=False, value=array)
        if run_time and self.chance(run_time) and not self._folding:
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
        found = [tensor for tensor in self.pool if not self._folding and fits(tensor)][-4:]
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
        if x.fill is Fill.MAGNITUDES:
            return self.hard_input(x.shape, HardValues(x.dtype, (low, high), x.fill))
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
            out.exposed = out.seed % _EXPOSED_ONE_IN == 0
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
            if key in schema.attributes or schema.domain:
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
        low, high = self.limits[tensor.dtype]
        require(tensor.rank in self.space.ranks and tensor.dtype in self.space.dtypes)
        require(tensor.size in self.sizes and low <= tensor.bounds[0] <= tensor.bounds[1] <= high)
        return self.named(tensor, prefix)

    def named(self, tensor: DrawnTensor, prefix: str) -> DrawnTensor:
        tensor.name, tensor.seed = f"{prefix}{self._names}", self.rng.getrandbits(32)
        self._names += 1
        return tensor

    def attempt(self, build: Callable[[], T]) -> T | None:
        """Run `build`. If it proves unfit, undo what it added and return None."""
        undo = self.checkpoint()
        try:
            return build()
        except Unfit:
            undo()
            return None

    def checkpoint(self) -> Callable[[], None]:
        """A function that removes whatever is added from now on."""
        nodes, pool, constants, names = len(self.nodes), self.pool.copy(), len(self.constants), self._names

        def undo() -> None:
            del self.nodes[nodes:], self.constants[constants:]
            self.pool[:], self._names = pool, names

        return undo

    @contextlib.contextmanager
    def apart(self, hard: HardValues | None = None, *, empty: bool = False) -> Iterator[None]:
        """Add nodes that share no tensor with the rest, so that their sizes and values may be extreme.

        Further on in a graph, such values would magnify rounding, and such sizes would cost time.
        """
        before = self.pool, self.limits, self.sizes, self.hard
        self.pool, self.limits, self.hard = [], FULL_LIMITS, hard
        self.sizes = range(0 if empty else 1, self.space.most_elements + 1)
        try:
            yield
        finally:
            self.pool, self.limits, self.sizes, self.hard = before

    @contextlib.contextmanager
    def only_constants(self) -> Iterator[None]:
        """Make operands constants wherever they can be."""
        self._folding = True
        try:
            yield
        finally:
            self._folding = False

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
