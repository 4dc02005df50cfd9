"""Operators that select or place elements by index."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator, from_rank
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import (
    ANY,
    BOOL,
    NUMBER,
    WIDE,
    DrawnTensor,
    Symbolic,
    around_zero,
    is_static,
    require,
    resized,
)
from pytest_onnx2tf.strategies._values import Fill


def _indices(g: Sketch, shape: Sequence[int], size: int) -> DrawnTensor:
    bounds = (-size if g.chance(0.5) and g.opset >= 11 else 0, size - 1)
    return g.operand(shape, g.choose("int64", "int64", "int32"), bounds, run_time=0.3)


def _signed(g: Sketch, index: int, size: int) -> int:
    return index - size if g.chance(0.25) else index


def _regular_indices(g: Sketch, size: int) -> list[int]:
    """Indices that a converter may take for a slice, a reversal or no change at all, rightly or not."""
    start = g.between(-size if g.opset >= 11 else 0, size - 1)
    run = list(range(start, min(start + g.between(1, size), size)))
    every = list(range(size))
    return g.choose(run, run, run[::-1], every[::2], every[::-1], g.shuffled(every), [0, *g.shuffled(every[1:])])


def gather(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis = g.axis(x)
    size = x.shape[axis]
    if is_static(size) and size <= 8 and g.chance(0.25):
        indices = g.literal(_regular_indices(g, size))
    elif not is_static(size) and g.opset >= 11 and g.chance(0.5):
        indices = g.literal(g.choose(-1, -1, [-1], [0, -1]))
    elif g.chance(0.08):
        indices = _indices(g, [g.long_side(300)], size)
    else:
        indices = _indices(g, [min(g.side(1), 4) for _ in range(g.choose(0, 0, 1, 1, 1, 1, 2, 2, 3))], size)
    written = None if axis == 0 and g.chance(0.5) else g.written(axis, x.rank)
    return g.op("Gather", x, indices, out=x.moved(resized(x.shape, axis, *indices.shape)), axis=written)


def embedding(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """Computed indices into a table."""
    rows = int(x.magnitude) + 1
    require(rows <= max(32, g.max_side) and (x.bounds[0] >= 0 or g.opset >= 11))
    table = g.constant([rows, g.side() if rows <= 1000 else 2], "float32")
    return g.op("Gather", table, x, out=table.moved([*x.shape, table.shape[1]]))


def gather_elements(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis = g.axis(x)
    shape = [g.between(1, size) if is_static(size) and g.chance(0.2) else size for size in x.shape]
    indices = _indices(g, resized(tuple(shape), axis, g.side(1)), x.shape[axis])
    return g.op("GatherElements", x, indices, out=x.moved(indices.shape), axis=g.written(axis, x.rank))


def gather_nd(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    batch = g.maybe(0, min(1, x.rank - 1), min(2, x.rank - 1), since=12) or 0
    depth = g.between(1, x.rank - batch)
    lead = [*x.shape[:batch], *(g.between(1, 3) for _ in range(g.between(0, 2)))]
    require(is_static(*lead))
    sizes = x.shape[batch : batch + depth]
    rows = [[g.between(-size, size - 1) for size in sizes] for _ in range(math.prod(lead))]
    indices = g.literal(np.reshape(rows, [*lead, depth]), run_time=0.3)
    return g.op("GatherND", x, indices, out=x.moved([*lead, *x.shape[batch + depth :]]), batch_dims=batch or None)


def _reduction(g: Sketch, x: DrawnTensor) -> str | None:
    # The references disagree on the larger of a NaN and a number.
    has_extremes = g.opset >= 18 and x.fill is not Fill.NON_FINITE
    choices = ("none", "add", "mul", *(("max", "min") if has_extremes else ()))
    return None if x.dtype == "float16" else g.maybe(*choices, since=16)


def _scattered(x: DrawnTensor, updates: DrawnTensor, reduction: str | None, repeats: int) -> DrawnTensor:
    if reduction == "add":
        return x.computed(x.shape, around_zero(x.magnitude + repeats * updates.magnitude))
    if reduction == "mul":
        return x.computed(x.shape, around_zero(x.magnitude * updates.magnitude**repeats))
    return x.moved(x.shape, updates)


def scatter_nd(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    depth, reduction = g.between(1, min(x.rank, 3)), _reduction(g, x)
    count = math.prod(x.shape[:depth])
    flat = g.rng.sample(range(count), min(g.between(1, 4), count))
    places = np.transpose(np.unravel_index(flat, x.shape[:depth])).tolist()
    # The spec leaves the result open where indices repeat, unless there is a reduction.
    repeats = 2 if reduction not in (None, "none") and g.chance(0.5) else 1
    rows = [[_signed(g, index, size) for index, size in zip(place, x.shape)] for place in places * repeats]
    updates = g.operand([len(rows), *x.shape[depth:]], x.dtype, run_time=0.5)
    out = _scattered(x, updates, reduction, repeats)
    return g.op("ScatterND", x, g.literal(rows, run_time=0.3), updates, out=out, reduction=reduction)


def scatter_elements(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis, reduction = g.axis(x), _reduction(g, x)
    size = x.shape[axis]
    shape = [g.between(1, min(n, 3)) if g.chance(0.5) or not is_static(n) else n for n in x.shape]
    count, others = shape[axis], resized(tuple(shape), axis)
    require(math.prod(shape) <= 200)
    # The spec leaves the result open where indices repeat, unless there is a reduction.
    pick = g.rng.sample if reduction in (None, "none") else g.rng.choices
    lines = [[_signed(g, n, size) for n in pick(range(size), k=count)] for _ in range(math.prod(others))]
    indices = g.literal(np.moveaxis(np.reshape(lines, [*others, count]), -1, axis), run_time=0.3)
    updates = g.operand(shape, x.dtype, run_time=0.5)
    out = _scattered(x, updates, reduction, count)
    return g.op("ScatterElements", x, indices, updates, out=out, axis=g.written(axis, x.rank), reduction=reduction)


def one_hot(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(x.bounds[0] >= 0 or g.opset >= 11)
    depth, axis = g.count(g.side(), rarely=(10, 100, 300)), g.between(0, x.rank)
    dtype = g.choose("float32", "float32", "int64")
    out = DrawnTensor((*x.shape[:axis], depth, *x.shape[axis:]), dtype, (-1, 3), spread=False)
    values = g.literal(g.choose([0, 1], [-1, 3], [1, 0]), dtype)
    written = None if axis == x.rank and g.chance(0.5) else g.written(axis, out.rank)
    return g.op("OneHot", x, g.literal(depth), values, out=out, axis=written)


def top_k(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    # Sorting compares every pair, so many more values could come within rounding of each other than at a step.
    require(x.exact or (x.clear_of_steps and x.size <= 256))
    axis = g.axis(x)
    k = g.between(1, min(x.shape[axis], 300))
    shape = resized(x.shape, axis, k)
    values, _ = g.ops(
        "TopK",
        x,
        outs=[x.moved(shape), DrawnTensor(shape, "int64", (0, x.shape[axis] - 1))],
        k=k if g.opset < 10 else None,
        K=[k] if g.opset >= 10 else None,
        axis=None if axis == x.rank - 1 and g.chance(0.5) else g.written(axis, x.rank),
        largest=g.maybe(0, 0, 1, since=11),
        sorted=g.maybe(1, since=11),
    )
    return values


def non_zero(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(x.exact)
    return g.op("NonZero", x, out=DrawnTensor((x.rank, Symbolic(1)), "int64", (0, max(x.shape))), final=True)


def compress(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis = g.axis(x)
    require(is_static(x.shape[axis]))
    keep = g.shuffled([True, *(g.chance(0.5) for _ in range(x.shape[axis] - 1))])
    if g.chance(0.3):
        # The condition may end early, and without an axis it counts all the elements in a row.
        keep = keep[: g.between(keep.index(True) + 1, len(keep))]
        if g.chance(0.5):
            out = x.moved([Symbolic(sum(keep))])
            return g.op("Compress", x, g.literal(keep, "bool", run_time=0.5), out=out, final=True)
    out = x.moved(resized(x.shape, axis, Symbolic(sum(keep))))
    return g.op("Compress", x, g.literal(keep, "bool", run_time=0.5), out=out, final=True, axis=g.written(axis, x.rank))


def non_max_suppression(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    # The spec does not say which of two boxes with one score comes first.
    scores = g.unrelated(x)
    require(x.size <= 600)
    centred = g.maybe(0, 1)
    boxes = g.operand([x.shape[0], x.shape[2], 4], "float32", (0.25, 2), run_time=0.8)
    return g.op(
        "NonMaxSuppression",
        boxes,
        scores,
        g.literal([g.count(g.between(1, 8), rarely=(20, 100, 300), odds=0.3)]),
        g.literal([g.choose(0.1, 0.3, 0.6, 0.0)], "float32"),
        g.literal([g.choose(-1.0, 0.0, 1.5, 9.0)], "float32") if g.chance(0.6) else None,
        out=DrawnTensor((Symbolic(1), 3), "int64", (0, max(x.shape))),
        final=True,
        center_point_box=centred,
    )


OPERATORS = [
    OperatorGenerator("Gather", gather, ANY, from_rank(1), 4, names_axes=True),
    OperatorGenerator("Gather", embedding, WIDE, range(5), 4),
    OperatorGenerator("GatherElements", gather_elements, ANY, from_rank(1), 0.8, names_axes=True),
    OperatorGenerator("GatherND", gather_nd, ANY, from_rank(1), 0.8, names_axes=True),
    OperatorGenerator("ScatterND", scatter_nd, NUMBER, from_rank(1), 0.8, names_axes=True),
    OperatorGenerator("ScatterElements", scatter_elements, NUMBER, from_rank(1), 0.8, names_axes=True),
    OperatorGenerator("OneHot", one_hot, ("int64",), range(1, 5), 2),
    OperatorGenerator("TopK", top_k, ("float32", *WIDE), from_rank(1), 2, names_axes=True),
    OperatorGenerator("NonZero", non_zero, ("float32", *WIDE, *BOOL), from_rank(1), 0.6),
    OperatorGenerator("Compress", compress, NUMBER, from_rank(1), 0.2),
    OperatorGenerator("NonMaxSuppression", non_max_suppression, ("float32",), (3,), 0.8),
]
