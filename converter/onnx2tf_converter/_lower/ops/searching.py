"""Operators that sort or search, most with a result whose size depends on the data."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError


def TopK(x: Tensor, k: Tensor | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    """With `sorted` off any order will do, so the result is always sorted."""
    count = c.dim_of(k, "k")
    rows = c.move_axis(x, axis, -1)
    values, positions = c.top_k(rows if largest else c.mirrored(rows), count)
    return [
        c.move_axis(part, -1, axis) for part in (values if largest else c.mirrored(values), c.cast(positions, c.I64))
    ]


def NonZero(x: Tensor) -> Tensor:
    """A scalar counts as a vector, as in ONNX Runtime."""
    return c.transpose(c.argwhere(c.cast(x if x.rank else x[None], c.BOOL)), (1, 0))


def Compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if condition.rank != 1 or condition.dtype != c.BOOL:
        raise InvalidModelError(f"its condition is {condition}, not a vector of bool")
    if axis is None:
        x, axis = c.flatten(x), 0
    return c.gather(x, c.true_positions(condition[: x.shape[x.axis(axis)]]), axis)


def Unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    if axis is None:
        x, axis = c.flatten(x), 0
    slices = c.move_axis(x, axis, 0)
    size = slices.shape[0]
    order, is_first = _sorted_runs(c.reshape(slices, [size, c.product(slices.shape[1:])]))
    firsts = c.gather(order, c.true_positions(is_first), 0)
    groups = c.segment("SegmentSum", c.cumsum(c.cast(is_first, c.I32), 0) - 1, order, size)
    if not sorted:
        by_occurrence = c.argsort(firsts)
        firsts, groups = c.gather(firsts, by_occurrence, 0), c.gather(c.argsort(by_occurrence), groups, 0)
    counts = c.segment("SegmentSum", c.full([size], 1, c.I32), groups, firsts.size)
    return [c.gather(x, firsts, axis), *(c.cast(part, c.I64) for part in (firsts, groups, counts))]


def _sorted_runs(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The lexicographic order of a matrix's rows, and which of the sorted rows differ from the one before."""
    size, width = rows.shape
    if rows.is_float:
        # NaN has no place in an order. It goes last, as in NumPy.
        missing = c.is_nan(rows)
        rows = c.reshape(c.stack([c.where(missing, np.inf, rows), c.cast(missing, c.F32)], 2), [size, 2 * width])
    rows = c.cast(rows, c.I32) if rows.dtype == c.BOOL else rows
    order = positions = c.arange(size)
    for column in reversed(range(rows.shape[1])):
        c.current().count_node()
        order = c.gather(order, c.argsort(c.gather(rows[:, column], order, 0)), 0)
    rows = c.gather(rows, order, 0)
    changes = c.cast(~c.equal(rows, c.gather(rows, c.maximum(positions - 1, 0), 0)), c.I32)
    return order, (c.reduce_sum(changes, [1], keepdims=False) > 0) | c.equal(positions, 0)


def TfIdfVectorizer(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    if mode not in ("TF", "IDF", "TFIDF") or x.rank not in (1, 2) or min(ngram_indexes, default=-1) < 0:
        raise InvalidModelError(f"it cannot count in {x} with mode {mode!r} and these indexes")
    rows = c.cast(x if x.rank == 2 else x[None], c.I64)
    found = []
    for length, pool in enumerate(np.split(np.array(pool_int64s, np.int64), ngram_counts)[1:], 1):
        if pool.size % length:
            raise InvalidModelError(f"its pool has {pool.size} items for n-grams of length {length}")
        grams = pool.reshape(-1, length).T
        if grams.size and min_gram_length <= length <= max_gram_length:
            found.append(_occurrences(rows, c.constant(grams), max_skip_count if length > 1 else 0))
        else:
            found.append(c.full([grams.shape[1], rows.shape[0]], 0))
    counts = c.minimum(c.concat(found, 0), 1) if mode == "IDF" else c.concat(found, 0)
    c.same_size(counts.shape[0], len(ngram_indexes))
    counts = counts * np.array(weights)[:, None] if weights and mode != "TF" else counts
    columns = c.segment("SegmentSum", counts, c.constant(ngram_indexes, c.I32), max(ngram_indexes) + 1)
    return c.reshape(c.transpose(columns, (1, 0)), [*x.shape[:-1], columns.shape[0]])


def _occurrences(rows: Tensor, grams: Tensor, max_skip: int) -> Tensor:
    """How often each column of `grams` occurs in each row, with up to `max_skip` items between its own."""
    length, size = int(grams.shape[0]), rows.shape[1]
    starts, strides = c.arange(size), c.arange(c.min_dim(max_skip + 1, size))[:, None] + 1
    places = [c.flatten(starts + strides * item) for item in range(length)]
    matches = [
        c.equal(c.gather(rows, c.minimum(place, size - 1), 1), grams[item, :, None, None])
        for item, place in enumerate(places)
    ]
    return c.reduce_sum(c.cast(functools.reduce(operator.and_, matches, places[-1] < size), c.F32), [2], keepdims=False)
