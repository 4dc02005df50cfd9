"""Sequences and optionals. TFLite has neither, so they exist only while lowering.

An optional that has an element is that element.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import ConversionError


@dataclass(frozen=True)
class Absent:
    """An optional without an element."""


@dataclass(frozen=True)
class Listed:
    """A sequence of known length."""

    items: tuple[Tensor, ...]


@dataclass(frozen=True)
class Stacked:
    """A sequence of tensors of one shape, as the rows of a tensor. Its length may be symbolic."""

    rows: Tensor


@dataclass(frozen=True)
class Growing:
    """The sequence in one slot of a loop's state, as the body sees it: it can only be added to."""

    slot: object
    items: tuple[Tensor, ...] = ()


TensorSequence: TypeAlias = Listed | Stacked | Growing


def readable(sequence: TensorSequence) -> Listed | Stacked:
    if isinstance(sequence, Growing):
        raise ConversionError(
            "a loop that is not unrolled can only append to a sequence that it carries",
            hint="Carry a tensor instead, or give the loop a constant trip count.",
        )
    return sequence


def rows_of(sequence: TensorSequence) -> Tensor:
    """The elements along a new first axis."""
    sequence = readable(sequence)
    if isinstance(sequence, Stacked):
        return sequence.rows
    if len({item.shape for item in sequence.items}) != 1:
        raise ConversionError("a sequence of unknown length must hold tensors of one shape", hint=c.STATIC_HINT)
    return c.stack(sequence.items, 0)


def items_of(sequence: TensorSequence) -> tuple[Tensor, ...]:
    sequence = readable(sequence)
    if isinstance(sequence, Listed):
        return sequence.items
    return tuple(c.squeeze(row, [0]) for row in chunks(sequence.rows, 1, 0))


def chunks(x: Tensor, size: int, axis: int) -> list[Tensor]:
    """Parts of `size` along an axis of known length. The last may be shorter."""
    total = int(x.shape[axis])
    sizes = []
    for start in range(0, total, size):
        c.current().count_node()
        sizes.append(min(size, total - start))
    return c.split(x, sizes, axis) if sizes else []


def tensors_in(value: Any) -> tuple[Tensor, ...]:
    if isinstance(value, Listed | Growing):
        return value.items
    if isinstance(value, Absent):
        return ()
    return (value.rows if isinstance(value, Stacked) else value,)


def with_tensors(value: Any, tensors: Iterator[Tensor]) -> Any:
    """The inverse of `tensors_in`: a value like this one, made of the next tensors."""
    taken = tuple(next(tensors) for _ in tensors_in(value))
    match value:
        case Listed():
            return Listed(taken)
        case Growing():
            return Growing(value.slot, taken)
        case Stacked():
            return Stacked(*taken)
    return taken[0] if taken else value


def form(value: Any) -> object:
    """What two values must share for one set of run-time tensors to stand for both."""
    return type(value), getattr(value, "slot", None), [(x.rank, x.dtype) for x in tensors_in(value)]
