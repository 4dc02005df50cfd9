"""The loop that Loop, Scan and the recurrent operators share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from onnx2tf_converter._core.arithmetic import avoids, equal, is_splat
from onnx2tf_converter._core.branches import as_condition, discard, require, set_outputs, tracing
from onnx2tf_converter._core.builder import current, emit, emit_many, value_of
from onnx2tf_converter._core.dims import Dim, Expr, as_size, max_dim
from onnx2tf_converter._core.reductions import reduce
from onnx2tf_converter._core.selection import narrow
from onnx2tf_converter._core.shaping import concat, flatten, full, reshape, stack
from onnx2tf_converter._core.sizes import compute_sizes, dims_of, vector
from onnx2tf_converter._core.tensor import BOOL, I32, DType, Tensor, as_tensor, constant
from onnx2tf_converter._errors import ConversionError


class Iteration(NamedTuple):
    state: Sequence[Tensor]
    rows: Sequence[Tensor] = ()
    """The loop stacks each of these over its iterations, along a new first axis."""
    proceed: Tensor | None = None


# From the number of the iteration, an int32 scalar, and the state.
Step: TypeAlias = Callable[[Tensor, list[Tensor]], Iteration]


@dataclass(frozen=True)
class _Collector:
    """The state that gathers one row from each iteration."""

    updated: list[Tensor]
    start: Callable[[], list[Tensor]]
    finish: Callable[[list[Tensor], Dim], Tensor]
    """The stacked rows, from the last state and the number of iterations."""


def while_loop(
    step: Step, state: Sequence[Tensor], count: Dim | None, condition: Tensor | None = None
) -> tuple[list[Tensor], list[Tensor]]:
    """Run `step` at most `count` times, while `condition` and then each iteration's `proceed` hold.

    Returns the last state and the stacked rows. The state keeps its ranks and dtypes, and may change its sizes.
    """
    # Computed here, a symbolic count is not computed again in each iteration.
    limit = compute_sizes(as_tensor(count, I32)) if isinstance(count, Expr) else count
    graph, index, varying, iteration = _trace_until_stable(step, state)
    first, proceed = (constant(True) if x is None else as_condition(x) for x in (condition, iteration.proceed))
    total = count if is_splat(first, True) and is_splat(proceed, True) else None
    with tracing(graph):
        collectors = [_collector(row, index, total) for row in iteration.rows]
        following = index + 1
        collected = [x for collector in collectors for x in collector.updated]
        set_outputs([_goes_on(proceed, following, limit), following, *iteration.state, *collected])
    zero = constant(0, I32)
    starts = [x for collector in collectors for x in collector.start()]
    types: list[tuple[Sequence[Dim | None], DType]] = [([], BOOL), ([], I32), *zip(varying, (x.dtype for x in state))]
    types += [(x.shape if _is_outer(x.shape, graph) else [None], x.dtype) for x in collected]
    _, done, *results = emit_many(
        "While", [_goes_on(first, zero, limit), zero, *state, *starts], types, data=(), body=graph
    )
    length = as_size(dims_of(done)[0]) if total is None else total
    rest = iter(results[len(state) :])
    rows = [collector.finish([next(rest) for _ in collector.updated], length) for collector in collectors]
    return results[: len(state)], rows


def _goes_on(proceed: Tensor, index: Tensor, limit: Tensor | int | None) -> Tensor:
    if limit is None:
        return proceed
    return index < limit if is_splat(proceed, True) else proceed & (index < limit)


def _carried(shape: Sequence[Dim | None], dtype: DType) -> Tensor:
    """A new input of the body that is being traced."""
    builder = current()
    tensor = builder.runtime_tensor(shape, dtype)
    builder.graph.inputs.append(value_of(tensor))
    return tensor


def _trace_until_stable(
    step: Step, state: Sequence[Tensor]
) -> tuple[ir.Graph, Tensor, list[list[Dim | None]], Iteration]:
    """Trace the body on sizes that hold in every iteration. Those that it changes are None in the shapes returned."""
    builder = current()
    # An enclosing loop may trace this one again. Starting from what is known keeps that from being exponential.
    changing = builder.changing_axes.setdefault((builder.source, *(x.rank for x in state)), set())
    while True:
        shapes = [
            [None if (slot, axis) in changing else size for axis, size in enumerate(x.shape)]
            for slot, x in enumerate(state)
        ]
        with tracing() as graph:
            _, index = _carried([], BOOL), _carried([], I32)
            iteration = step(index, [_carried(shape, x.dtype) for shape, x in zip(shapes, state)])
            for before, after in zip(state, iteration.state, strict=True):
                if (before.rank, before.dtype) != (after.rank, after.dtype):
                    raise ConversionError(
                        f"a value enters its body as {before} and leaves as {after}",
                        hint="Give the initial value the rank and the dtype that it has in later iterations.",
                    )
        changed = {
            (slot, axis)
            for slot, (shape, after) in enumerate(zip(shapes, iteration.state))
            for axis, size in enumerate(shape)
            if size is not None and size != after.shape[axis]
        }
        if not changed:
            return graph, index, shapes, iteration
        changing |= changed
        discard(graph)


def _is_outer(dims: Sequence[Dim], graph: ir.Graph) -> bool:
    """Whether the sizes have a meaning outside `graph`."""
    atoms = [atom for dim in dims if isinstance(dim, Expr) for term in dim.terms for atom in term]
    return all(
        atom.args[0].value.graph is not graph if atom.kind in ("size", "value") else _is_outer(atom.args, graph)
        for atom in atoms
    )


def _collector(row: Tensor, index: Tensor, total: Dim | None) -> _Collector:
    if not _is_outer(row.shape, current().graph):
        return _append_with_sizes(row, index)
    if total is None or 0 in (total, row.size):
        return _append(row)
    # The kernel checks that a row fits even if the loop never runs.
    shape = [max_dim(total, 1), row.size]
    table = _carried(shape, row.dtype)
    position = concat([index[None], constant([0], I32)], 0)
    return _Collector(
        [emit("UpdateSlice", [table, reshape(row, [1, row.size]), position], shape, data=(0, 1))],
        lambda: [full(shape, 0, row.dtype)],
        lambda last, length: reshape(narrow(last[0], 0, 0, length), [length, *row.shape]),
    )


def _append(row: Tensor) -> _Collector:
    """For an unknown number of rows."""
    return _Collector(
        [concat([_carried([None], row.dtype), flatten(row)], 0)],
        lambda: [constant([], row.dtype)],
        lambda last, length: reshape(last[0], [length, *row.shape]),
    )


def _append_with_sizes(row: Tensor, index: Tensor) -> _Collector:
    """For rows whose sizes only the body knows. Without an iteration those are 0, as in ONNX Runtime."""
    outer = [_is_outer([size], current().graph) for size in row.shape]
    elements, previous = _carried([None], row.dtype), _carried([row.rank], I32)
    sizes = vector(row.shape)
    alike = equal(index, 0) | equal(reduce("ReduceMax", abs(sizes - previous), [0], keepdims=False), 0)

    def finish(last: list[Tensor], length: Dim) -> Tensor:
        found = zip(outer, row.shape, dims_of(last[1]))
        return reshape(last[0], [length, *(own if known else as_size(seen) for known, own, seen in found)])

    return _Collector(
        [concat([elements, flatten(row)], 0), require(alike, sizes)],
        lambda: [constant([], row.dtype), constant([0] * row.rank, I32)],
        finish,
    )


def repeat(step: Step, state: Sequence[Tensor], count: Dim, unroll: int = 1) -> tuple[list[Tensor], list[Tensor]]:
    """`while_loop` for exactly `count` iterations. Up to `unroll` of them are written out, with no loop."""
    if isinstance(count, Expr) or count == 0 or (count > unroll and not avoids("WHILE")):
        return while_loop(step, state, count)
    rows = []
    for index in range(count):
        current().count_node()
        state, made, _ = step(constant(index, I32), list(state))
        rows.append(made)
    return list(state), [stack(column, 0) for column in zip(*rows)]
