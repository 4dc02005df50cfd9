"""Calls, branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow.builder import BOOL, I64, OnnxBuilder, PartialSize, Spec, Value
from onnx2tf_converter._from_tensorflow.functions import origin, position, spec_of
from onnx2tf_converter._from_tensorflow.lists import ItemLog, TensorList, list_from_writes, list_of
from onnx2tf_converter._tf import tf

Branch: TypeAlias = Callable[[], list[Any]]
Call: TypeAlias = Callable[[Any, Sequence[Any]], list[Any]]


def PartitionedCall(g: OnnxBuilder, arguments: Sequence[Any], *, f: Any, call: Call) -> list[Any]:
    return call(f, arguments)


def _dense(g: OnnxBuilder, x: Any) -> Value:
    if not isinstance(x, Value | TensorList):
        raise ConversionError("it passes on a string, a complex number or a resource that is no variable")
    return x.stacked(g) if isinstance(x, TensorList) else x


def If(
    g: OnnxBuilder, condition: Value, arguments: Sequence[Any], *, then_branch: Any, else_branch: Any, call: Call
) -> list[Any]:
    return _choose(g, _test(g, [condition]), lambda: call(then_branch, arguments), lambda: call(else_branch, arguments))


def Case(g: OnnxBuilder, index: Value, arguments: Sequence[Any], *, call: Call, branches: Sequence[Any]) -> list[Any]:
    """The last branch also takes every index that is out of range."""

    def from_branch(number: int) -> list[Any]:
        run = functools.partial(call, branches[number], arguments)
        if number == len(branches) - 1:
            return run()
        return _choose(g, g.Equal(index, number), run, functools.partial(from_branch, number + 1))

    return from_branch(0)


def _choose(g: OnnxBuilder, condition: Value, if_true: Branch, if_false: Branch) -> list[Any]:
    if condition.const is not None:
        return if_true() if condition.const else if_false()
    graphs, results = {}, []
    for name, branch in (("then_branch", if_true), ("else_branch", if_false)):
        with g.subgraph() as graphs[name]:
            made = branch()
            results.append([_dense(g, x) for x in made])
            for x in results[-1]:
                g.output(x)
    chosen = g.node("If", [condition], [x.dtype for x in results[0]], **graphs)
    for index, (a, b) in enumerate(zip(*results)):
        if a.shape is not None and b.shape is not None and a.rank == b.rank:
            chosen[index] = chosen[index].with_shape(tuple(m if m == n else None for m, n in zip(a.dims, b.dims)))
    return [list_of(g, x) if isinstance(like, TensorList) else x for x, like in zip(chosen, made)]


@dataclass(frozen=True)
class _Loop:
    """The roles that a loop's variables play, by position."""

    initial: Sequence[Any]
    cond: Any
    body: Any

    @functools.cached_property
    def fixed(self) -> set[int]:
        pairs = enumerate(zip(self.body.inputs, self.body.outputs))
        return {i for i, (before, after) in pairs if origin(after) is before or before.dtype == tf.resource}

    @functools.cached_property
    def counters(self) -> set[int]:
        """Those that are 0, 1, 2 and so on."""
        found = set()
        for index, (before, after) in enumerate(zip(self.body.inputs, self.body.outputs)):
            step = origin(after).op
            adds = step.type in ("Add", "AddV2") and origin(step.inputs[0]) is before and before.dtype.is_integer
            if adds and _is_number(self._constant(step.inputs[1]), 1) and _is_number(self.initial[index].const, 0):
                found.add(index)
        return found

    @functools.cached_property
    def logs(self) -> dict[int, Any]:
        """The blank lists that only get an item at a counter, each with its write. ONNX calls them scan outputs."""
        found = {}
        for index, (before, after) in enumerate(zip(self.body.inputs, self.body.outputs)):
            write = origin(after).op
            if write.type != "TensorListSetItem" or self.initial[index].items is not None:
                continue
            is_only_use = before.consumers() == [write] and all(
                reader.outputs[0] is after for reader in write.outputs[0].consumers() if reader.type != "_Retval"
            )
            is_read = not is_only_use or self.cond.inputs[index].consumers()
            if not is_read and position(self.body, write.inputs[1]) in self.counters:
                found[index] = write
        return found

    def _constant(self, tensor: Any) -> Any:
        index = position(self.body, tensor)
        return self.initial[index].const if index in self.fixed else tf.get_static_value(tensor)

    def limits(self, g: OnnxBuilder, test: Any) -> list[PartialSize] | None:
        """The bounds, if the condition says only that counters are below fixed bounds."""
        graph, op = test.graph, origin(test).op
        if op.type == "LogicalAnd":
            left, right = (self.limits(g, tensor) for tensor in op.inputs)
            return None if left is None or right is None else left + right
        if op.type != "Less" or position(graph, op.inputs[0]) not in self.counters or op.inputs[1].shape != ():
            return None
        if (index := position(graph, op.inputs[1])) in self.fixed:
            return g.entries(self.initial[index])
        bound = tf.get_static_value(op.inputs[1])
        return None if bound is None else [int(bound)]


def _is_number(array: Any, number: int) -> bool:
    return array is not None and np.ndim(array) == 0 and array == number


def _trip_count(g: OnnxBuilder, limits: Sequence[PartialSize]) -> PartialSize:
    numbers = [limit for limit in limits if isinstance(limit, int)]
    values = [limit for limit in limits if isinstance(limit, Value)]
    if not values:
        return max(min(numbers), 0)
    return g.at_least(g.Min(*values, *([[min(numbers)]] if numbers else [])), 0)


def _start(loop: _Loop, index: int) -> Any:
    """A list that is carried needs the rank of its items, which may be known only from a write in the body."""
    x = loop.initial[index]
    if isinstance(x, TensorList) and x.items is None:
        for reader in loop.body.inputs[index].consumers():
            if reader.type == "TensorListSetItem":
                return x.with_rank_of(spec_of(reader.inputs[2]).shape)
    return x


def While(g: OnnxBuilder, initial: Sequence[Any], *, cond: Any, body: Any, call: Call) -> list[Any]:
    loop = _Loop(initial, cond, body)
    limits = loop.limits(g, cond.outputs[0])
    count = None if limits is None else _trip_count(g, limits)
    # With a trip count, ONNX's own iteration number serves for the counters.
    counted = set() if count is None else loop.counters
    carried = {i: _start(loop, i) for i in range(len(initial)) if i not in {*loop.fixed, *loop.logs, *counted}}
    proceed = g.constant(np.array(True)) if count is not None else _test(g, call(cond, initial))
    starts = [_dense(g, x) for x in carried.values()]
    specs = [
        Spec(start.dtype, x.shape if isinstance(x, TensorList) else spec_of(body.inputs[index]).shape)
        for (index, x), start in zip(carried.items(), starts)
    ]
    iteration, running, *inner = map(g.placeholder, (Spec(I64, ()), Spec(BOOL, ()), *specs))
    with g.subgraph([iteration, running, *inner]) as graph:
        numbers = {index: g.cast(iteration, initial[index].dtype) for index in counted}
        arguments = _updated(initial, carried, inner, numbers | dict.fromkeys(loop.logs, ItemLog()))
        results = call(body, arguments)
        state = [before if i in loop.fixed else after for i, (before, after) in enumerate(zip(initial, results))]
        g.output(running if count is not None else _test(g, call(cond, state)))
        items = [results[index].item for index in loop.logs]
        for x in (*(_dense(g, results[index]) for index in carried), *items):
            g.output(x)
    if not starts and not items:
        return _updated(initial, {}, [], {i: g.cast(g.scalar(count or 0), initial[i].dtype) for i in counted})
    trips = None if count is None else g.scalar(count)
    outputs = g.node("Loop", [trips, proceed, *starts], [x.dtype for x in (*starts, *items)], body=graph)
    others: dict[int, Any] = {index: g.cast(trips, initial[index].dtype) for index in counted if trips}
    for (index, write), item, written in zip(loop.logs.items(), items, outputs[len(starts) :]):
        grows = write.get_attr("resize_if_index_out_of_bounds")
        others[index] = list_from_writes(g, initial[index], written.with_shape((None, *item.dims)), count, grows)
    return _updated(initial, carried, [x.with_shape(spec.shape) for x, spec in zip(outputs, specs)], others)


def _test(g: OnnxBuilder, results: Sequence[Value]) -> Value:
    (condition,) = results
    if condition.rank:
        raise ConversionError("its condition is not a scalar")
    return g.cast(condition, BOOL)


def _updated(
    initial: Sequence[Any], carried: Mapping[int, Any], tensors: Sequence[Value], others: Mapping[int, Any]
) -> list[Any]:
    """A loop's variables, with the carried ones in `tensors`."""
    changed = {
        index: like.holding(x) if isinstance(like, TensorList) else x
        for (index, like), x in zip(carried.items(), tensors)
    }
    return [{**changed, **others}.get(index, x) for index, x in enumerate(initial)]


OTHERS: dict[str, Callable[..., Any]] = {
    "StatefulPartitionedCall": PartitionedCall,
    "StatelessCase": Case,
    "StatelessIf": If,
    "StatelessWhile": While,
}
