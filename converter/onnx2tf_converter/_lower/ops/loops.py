"""Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import onnx

from onnx2tf_converter import _core as c
from onnx2tf_converter import _limits
from onnx2tf_converter._core import Iteration, Tensor, branches
from onnx2tf_converter._core.selection import END
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._lower.nested import Subgraph, settled
from onnx2tf_converter._lower.ops import containers
from onnx2tf_converter._lower.ops.containers import Growing, Listed, Stacked, TensorSequence

_Result = TypeVar("_Result")


def _either(first: Callable[[], _Result], second: Callable[[], _Result]) -> _Result:
    """What `first` builds or, if it is refused, what `second` does."""
    try:
        with branches.tracing() as graph:
            result = first()
    except InvalidModelError:
        raise
    except ConversionError:
        branches.count_retrace()
        return second()
    branches.inline(graph)
    return result


def Loop(trips: Tensor | None = None, condition: Tensor | None = None, *state: Any, body: Subgraph) -> list[Any]:
    if len(body.proto.output) <= len(state) or len(body.proto.input) < 2:
        raise InvalidModelError("its body has too few inputs or outputs")
    count = None if trips is None else _trip_count(trips)
    first = c.constant(True) if condition is None else branches.as_condition(condition)

    def rolled() -> list[Any]:
        return _rolled(body, count, first, state)

    def unrolled() -> list[Any]:
        return _unrolled(body, count, first, state)

    if isinstance(count, c.Expr) or first.const is None or count == 0 or not first.const:
        return rolled()
    if c.avoids("WHILE"):
        return unrolled()
    if count is None or count > _limits.MAX_UNROLLED:
        return rolled()
    if count == 1 or not all(isinstance(value, Tensor) for value in state):
        return _either(unrolled, rolled)
    # A body may need the number of its iteration as a constant, or change the rank of its state.
    return _either(rolled, unrolled)


def _trip_count(trips: Tensor) -> c.Dim | None:
    """None for the huge number that exporters give a loop which only its condition ends."""
    count = c.dim_of(trips, "trip count")
    if not isinstance(count, c.Expr):
        return max(count, 0) if count < END else None
    return count if count.nonnegative else c.max_dim(c.min_dim(count, END), 0)


def _iterate(body: Subgraph, index: Tensor, state: Sequence[Any]) -> tuple[Tensor, list[Any], list[Tensor]]:
    """One iteration. As in ONNX Runtime, the body's condition counts even if the loop was given none."""
    ranks = [len(info.type.tensor_type.shape.dim) for info in body.proto.input[:2]]
    counters = [c.reshape(x, [1] * rank) for x, rank in zip((c.cast(index, c.I64), c.constant(True)), ranks)]
    proceed, *results = settled(body.lower([*counters, *state]))
    return branches.as_condition(proceed), results[: len(state)], results[len(state) :]


def _unrolled(body: Subgraph, count: c.Dim | None, first: Tensor, state: Sequence[Any]) -> list[Any]:
    rows: list[list[Tensor]] = []
    proceed = first
    while len(rows) != count and proceed.require_const("condition, for the loop to be unrolled,"):
        if len(rows) == _limits.MAX_UNROLLED:
            raise ConversionError(f"it cannot be unrolled past {len(rows)} iterations", hint="Allow WHILE.")
        proceed, state, made = _iterate(body, c.constant(len(rows), c.I32), state)
        rows.append(made)
    return [*state, *(c.stack(column, 0) for column in zip(*rows))]


def _rolled(body: Subgraph, count: c.Dim | None, first: Tensor, state: Sequence[Any]) -> list[Any]:
    """Tensors are the loop's state. What the body appends to a sequence is collected like a scan output."""
    slots = {slot: Growing(object()) for slot, value in enumerate(state) if not isinstance(value, Tensor)}

    def step(index: Tensor, tensors: list[Tensor]) -> Iteration:
        given = iter(tensors)
        proceed, after, rows = _iterate(body, index, [slots.get(slot) or next(given) for slot in range(len(state))])
        for slot, value in enumerate(after):
            if not (_appended(value, slots[slot]) if slot in slots else isinstance(value, Tensor)):
                raise ConversionError(
                    "a loop that is not unrolled can carry only tensors, and sequences that it appends to",
                    hint="Carry a tensor instead, or give the loop a constant trip count.",
                )
        added = [containers.rows_of(Listed(after[slot].items)) for slot in slots]
        return Iteration([x for x in after if isinstance(x, Tensor)], added + rows, proceed)

    last, rows = c.while_loop(step, [x for x in state if isinstance(x, Tensor)], count, first)
    for slot, added in zip(slots, rows):
        last.insert(slot, _extended(state[slot], added))  # type: ignore[arg-type]
    scanned = zip(rows[len(slots) :], body.proto.output[1 + len(state) :])
    return [*last, *(_as_declared_if_empty(stacked, info) for stacked, info in scanned)]


def _as_declared_if_empty(stacked: Tensor, info: onnx.ValueInfoProto) -> Tensor:
    """Without an iteration no row shows its sizes, so ONNX Runtime takes those that the body declares."""
    length, *sizes = stacked.shape
    declared = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
    if c.is_nonnegative(length - 1) or len(declared) != len(sizes):
        return stacked
    ran = c.min_dim(length, 1)
    for axis, (size, fixed) in enumerate(zip(sizes, declared)):
        if isinstance(size, c.Expr) and fixed > 0:
            sizes[axis] = c.as_size(ran * size + (1 - ran) * fixed)
    return c.reshape(stacked, [length, *sizes])


def _appended(value: Any, start: Growing) -> bool:
    return isinstance(value, Growing) and value.slot is start.slot and bool(value.items)


def _extended(sequence: TensorSequence, added: Tensor) -> Stacked:
    """`added` has an axis for the iterations, and one for the tensors that each appended."""
    rows = c.reshape(added, [c.product(added.shape[:2]), *added.shape[2:]])
    parts = [rows] if sequence == Listed(()) else [containers.rows_of(sequence), rows]
    if not all(c.is_static(part.shape[1:]) for part in parts):
        name, _ = c.current().source
        c.note(f"The file fails at run time if the tensors that Loop {name!r} collects differ in shape.")
    elif parts[0].shape[1:] != rows.shape[1:]:
        raise ConversionError("a sequence of unknown length must hold tensors of one shape", hint=c.STATIC_HINT)
    return Stacked(c.concat(parts, 0))


def Scan(
    *inputs: Any,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
    directions: Sequence[int] | None = None,
    opset: int,
) -> list[Tensor]:
    carried = len(inputs) - num_scan_inputs - (opset < 9)
    if num_scan_inputs < 1 or not 0 <= carried <= len(body.proto.output):
        raise InvalidModelError(f"it cannot have {num_scan_inputs} scan inputs")
    unmoved = [0] * num_scan_inputs
    if opset < 9:
        return _batched_scan(body, inputs[0], inputs[1:], carried, directions or unmoved)
    results = _scan(body, inputs, carried, scan_input_axes or unmoved, scan_input_directions or unmoved)
    unmoved = [0] * (len(results) - carried)
    placed = zip(results[carried:], scan_output_axes or unmoved, scan_output_directions or unmoved, strict=True)
    return results[:carried] + [c.move_axis(c.flip(x, 0) if back else x, 0, axis) for x, axis, back in placed]


def _scan(
    body: Subgraph, inputs: Sequence[Tensor], carried: int, axes: Sequence[int], directions: Sequence[int]
) -> list[Tensor]:
    scanned = list(zip(inputs[carried:], axes, directions, strict=True))
    count = c.same_size(*(x.shape[x.axis(axis)] for x, axis, _ in scanned))

    def step(index: Tensor, state: list[Tensor]) -> Iteration:
        items = [c.gather(x, count - 1 - index if back else index, axis) for x, axis, back in scanned]
        results = settled(body.lower([*state, *items]))
        return Iteration(results[:carried], results[carried:])

    state, rows = c.repeat(step, inputs[:carried], count)
    return state + rows


def _batched_scan(
    body: Subgraph, lengths: Tensor | None, inputs: Sequence[Tensor], carried: int, directions: Sequence[int]
) -> list[Tensor]:
    """In opset 8 every input has a batch axis first, and each entry of the batch is scanned by itself."""
    if lengths is not None:
        raise ConversionError("its sequence_lens input is not supported", hint="Export with opset 9 or later.")

    def step(index: Tensor, _: list[Tensor]) -> Iteration:
        entries = [c.gather(x, index, 0) for x in inputs]
        return Iteration([], _scan(body, entries, carried, [0] * len(directions), directions))

    return c.repeat(step, [], c.same_size(*(x.shape[x.axis(0)] for x in inputs)))[1]
