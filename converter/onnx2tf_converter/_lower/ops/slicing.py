"""Slice, Gather and Pad."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._core.selection import END
from onnx2tf_converter._errors import InvalidModelError


def Slice(
    x: Tensor,
    starts: Tensor | Sequence[int],
    ends: Tensor | Sequence[int],
    axes: Tensor | Sequence[int] | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    count = _count_of_bounds(x, starts, ends, axes, steps)
    first, last = _bounds(starts, count, 0), _bounds(ends, count, END)
    cut = c.normal_axes(range(len(first)) if axes is None else c.ints_of(axes, "axes"), x.rank)
    strides = [1] * len(first) if steps is None else c.ints_of(steps, "steps")
    if len({len(cut), len(first), len(last), len(strides)}) > 1:
        raise InvalidModelError("its starts, ends, axes and steps differ in length")
    spans = {}
    for axis, start, end, step in zip(cut, first, last, strides):
        # Going backwards, ONNX clamps a start before the front to the first element. Python takes nothing.
        if step < 0 and start != -1 and not c.is_nonnegative(start):
            start = c.max_dim(start, -x.shape[axis])
        spans[axis] = slice(start, end, step)
    return c.slice_axes(x, spans)


def _count_of_bounds(x: Tensor, *parameters: Tensor | Sequence[int] | None) -> int:
    """How many axes are sliced, if any parameter shows it. Otherwise all may be."""
    lengths = [given.size if isinstance(given, Tensor) else len(given) for given in parameters if given is not None]
    return next((length for length in lengths if isinstance(length, int)), x.rank)


def _bounds(given: Tensor | Sequence[int], count: int, whole_axis: int) -> list[c.Dim]:
    """The starts or the ends. A vector that was itself sliced at run time has no known length, so it is filled up."""
    if isinstance(given, Tensor) and not c.is_static(given.shape):
        given = c.narrow(c.concat([c.flatten(given), c.full([count], whole_axis, given.dtype)], 0), 0, 0, count)
    return c.dims_of(given)


def Gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    if indices.rank == 0 and indices.const is not None and not c.is_static([x.shape[axis]]):
        return x[(slice(None),) * axis + (int(indices.const),)]
    if indices.dtype == c.I64 and indices.data is None and c.current().target.int32_indices:
        indices = c.cast(indices, c.I32)
    return c.gather(x, c.wrap_negative(indices, x.shape[axis]), axis)


def Pad(
    x: Tensor,
    pads: Tensor | Sequence[int] | None = None,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
    value: float = 0.0,
    paddings: Sequence[int] = (),
) -> Tensor:
    """`paddings` is opset 1's name for `pads`."""
    amounts = c.dims_of(paddings if pads is None else pads)
    padded = list(range(x.rank)) if axes is None else c.normal_axes(c.ints_of(axes, "axes"), x.rank)
    if len(amounts) != 2 * len(padded):
        raise InvalidModelError(f"it has {len(amounts)} pads for {len(padded)} axes")
    pairs: list[tuple[c.Dim, c.Dim]] = [(0, 0)] * x.rank
    for axis, before, after in zip(padded, amounts, amounts[len(padded) :]):
        pairs[axis] = (before, after)
    grown = [(c.max_dim(before, 0), c.max_dim(after, 0)) for before, after in pairs]
    if mode != "constant":
        return c.pad(_crop(x, pairs), grown, mode=mode)
    # A crop at one end may reach into the padding at the other.
    return _crop(
        c.pad(x, grown, value if constant_value is None or constant_value.size == 0 else constant_value), pairs
    )


def _crop(x: Tensor, pads: Sequence[tuple[c.Dim, c.Dim]]) -> Tensor:
    """What negative pads leave."""
    for axis, (before, after) in enumerate(pads):
        front = c.max_dim(-before, 0)
        size = x.shape[axis] - front - c.max_dim(-after, 0)
        if isinstance(size, int) and size < 0:
            raise InvalidModelError(f"its pads crop more than an axis of size {x.shape[axis]} holds")
        x = c.narrow(x, axis, front, size)
    return x
