"""Operators on sequences and optionals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.nested import Subgraph, settled
from onnx2tf_converter._lower.ops import containers
from onnx2tf_converter._lower.ops.containers import Absent, Growing, Listed, Stacked, TensorSequence, items_of, readable


def SequenceEmpty(*, dtype: int = 1) -> Listed:
    return Listed(())


def SequenceConstruct(*items: Tensor) -> Listed:
    return Listed(items)


def _length(sequence: TensorSequence) -> c.Dim:
    sequence = readable(sequence)
    return len(sequence.items) if isinstance(sequence, Listed) else sequence.rows.shape[0]


def SequenceLength(sequence: TensorSequence) -> Tensor:
    return c.reshape(c.vector([_length(sequence)], c.I64), [])


def _position(position: Tensor, length: int, *, past_end: bool = False) -> int:
    index = c.int_of(position, "position")
    if not -length <= index < length + past_end:
        raise InvalidModelError(f"position {index} is out of range for a sequence of {length}")
    return index + length if index < 0 else index


def SequenceAt(sequence: TensorSequence, position: Tensor) -> Tensor:
    sequence = readable(sequence)
    if isinstance(sequence, Listed) and position.const is not None:
        return sequence.items[_position(position, len(sequence.items))]
    index = c.wrap_negative(c.reshape(position, []), _length(sequence))
    if isinstance(sequence, Stacked) or len({item.shape for item in sequence.items}) == 1:
        return c.gather(containers.rows_of(sequence), index, 0)
    # The gather fails at run time on a position that is out of range.
    return _pick(sequence.items, c.gather(c.arange(len(sequence.items)), index, 0), 0)


def _pick(items: Sequence[Tensor], index: Tensor, first: int) -> Tensor:
    """A binary search, for tensors of different sizes."""
    half = len(items) // 2
    if not half:
        return items[0]
    return c.cond(
        index < first + half,
        lambda: [_pick(items[:half], index, first)],
        lambda: [_pick(items[half:], index, first + half)],
    )[0]


def SequenceInsert(sequence: TensorSequence, item: Tensor, position: Tensor | None = None) -> TensorSequence:
    if position is None and isinstance(sequence, Growing):
        return Growing(sequence.slot, (*sequence.items, item))
    if position is None and isinstance(sequence, Stacked) and sequence.rows.shape[1:] == item.shape:
        return Stacked(c.concat([sequence.rows, item[None]], 0))
    items = items_of(sequence)
    index = len(items) if position is None else _position(position, len(items), past_end=True)
    return Listed((*items[:index], item, *items[index:]))


def SequenceErase(sequence: TensorSequence, position: Tensor | None = None) -> Listed:
    items = items_of(sequence)
    index = _position(c.constant(-1) if position is None else position, len(items))
    return Listed(items[:index] + items[index + 1 :])


def SplitToSequence(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Listed | Stacked:
    axis = x.axis(axis)
    if split is not None and split.rank:
        return Listed(tuple(c.split(x, c.dims_of(split), axis)))
    size, total = 1 if split is None else c.dims_of(split)[0], x.shape[axis]
    squeezed = [] if keepdims or split is not None else [axis]
    if size == 1 and isinstance(total, c.Expr):
        return Stacked(c.move_axis(x if squeezed else c.unsqueeze(x, [axis + 1]), axis, 0))
    if size < 1:
        raise InvalidModelError(f"it splits into parts of size {size}")
    return Listed(tuple(c.squeeze(part, squeezed) for part in containers.chunks(x, int(size), axis)))


def ConcatFromSequence(sequence: TensorSequence, *, axis: int, new_axis: int = 0) -> Tensor:
    sequence = readable(sequence)
    if isinstance(sequence, Listed):
        if not sequence.items:
            raise InvalidModelError("its sequence is empty")
        return c.stack(sequence.items, axis) if new_axis else c.concat(sequence.items, axis)
    if new_axis:
        return c.move_axis(sequence.rows, 0, axis)
    count, *shape = sequence.rows.shape
    axis = c.normal_axis(axis, len(shape))
    shape[axis] *= count
    return c.reshape(c.move_axis(sequence.rows, 0, axis), shape)


def SequenceMap(sequence: TensorSequence, *others: Any, body: Subgraph) -> list[Listed]:
    length = len(items_of(sequence))
    columns = [[x] * length if isinstance(x, Tensor) else items_of(x) for x in (sequence, *others)]
    results = [settled(body.lower(inputs)) for inputs in zip(*columns, strict=True)]
    return [Listed(tuple(made[slot] for made in results)) for slot in range(len(body.proto.output))]


def Optional(element: Any = None, *, type: object = None) -> Any:
    return Absent() if element is None else element


def OptionalHasElement(optional: Any = None) -> Tensor:
    return c.constant(optional is not None and not isinstance(optional, Absent))


def OptionalGetElement(optional: Any) -> Any:
    if isinstance(optional, Absent):
        raise InvalidModelError("its input has no element")
    return optional
