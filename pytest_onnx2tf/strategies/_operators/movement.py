"""Operators that rearrange, cut, join and pad."""

from __future__ import annotations

import itertools
import math

import numpy as np

from pytest_onnx2tf.strategies._operators.convolution import pointwise_conv
from pytest_onnx2tf.strategies._operators.entry import LONG_LISTS, Generate, OperatorGenerator, from_rank
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import (
    ANY,
    BYTE,
    FLOAT,
    NUMBER,
    REAL,
    DrawnShape,
    DrawnTensor,
    derived,
    is_one,
    is_static,
    pin,
    product,
    require,
    resized,
    same,
    same_shape,
    scaled,
)

_FAR, _FAR_32 = 2**63 - 1, 2**31 - 1


def _permutation(g: Sketch, rank: int) -> list[int]:
    axes = list(range(rank))
    if rank < 3:
        return axes[::-1] if g.chance(0.9) else axes
    channels_last, channels_first = [0, *axes[2:], 1], [0, rank - 1, *axes[1:-1]]
    return g.choose(channels_last, channels_first, [*axes[:-2], rank - 1, rank - 2], *[g.shuffled(axes)] * 2)


def permuted(g: Sketch, x: DrawnTensor, perm: list[int]) -> DrawnTensor:
    is_default = perm == list(reversed(range(x.rank))) and g.chance(0.3)
    return g.op("Transpose", x, out=x.moved(x.shape[axis] for axis in perm), perm=None if is_default else perm)


def transpose(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    return permuted(g, x, _permutation(g, x.rank))


def between_transposes(g: Sketch, x: DrawnTensor, generate: Generate) -> DrawnTensor:
    """Transpose, apply `generate`, and most often transpose back: what an optimizer tries to cancel."""
    perm = _permutation(g, x.rank)
    result = generate(g, permuted(g, x, perm))
    if result not in g.pool or result.rank < 2:
        return result
    if result.rank == x.rank and g.chance(0.8):
        return permuted(g, result, [perm.index(axis) for axis in range(x.rank)])
    return transpose(g, result)


def _factors(g: Sketch, size: int) -> tuple[int, int]:
    require(is_static(size))
    first = g.one_of([n for n in range(2, size) if size % n == 0] or [1, size])
    require(first)
    return first, size // first


def regrouped(g: Sketch, shape: DrawnShape) -> DrawnShape:
    """Another shape of as many elements: axes merged or split, ones added, or the sizes in another order."""
    kind = g.choose("merge", "merge", "split", "split", "shuffle", "both", "one") if shape else "one"
    if kind == "one":
        at = g.between(0, len(shape))
        return (*shape[:at], 1, *shape[at:])
    if kind == "shuffle":
        return (shape[0], *g.shuffled(shape[1:]))
    if kind != "split" and len(shape) > 1:
        start = g.choose(min(2, len(shape) - 2), g.between(0, len(shape) - 2))
        end = g.choose(len(shape), g.between(start + 2, len(shape)))
        shape = (*shape[:start], product(shape[start:end]), *shape[end:])
    if kind != "merge":
        axis = g.one_of([axis for axis, size in enumerate(shape) if size >= 4] or range(len(shape)))
        shape = resized(shape, axis, *_factors(g, shape[axis]))
    return shape


def reshaped(g: Sketch, x: DrawnTensor, shape: DrawnShape) -> DrawnTensor:
    """Reshape to a constant target, which writes sizes as 0 (kept) or -1 (inferred) where it must or may."""
    kept = [axis < x.rank and same(size, x.shape[axis]) for axis, size in enumerate(shape)]
    target = [
        0 if is_kept and (g.chance(0.15) or not is_static(size)) else int(size) if is_static(size) else -1
        for size, is_kept in zip(shape, kept)
    ]
    require(target.count(-1) <= 1)
    if -1 not in target and target and g.chance(0.4):
        target[g.between(0, len(target) - 1)] = -1
    allowzero = None if 0 in target else g.maybe(0, 1, since=14)
    if not x.size:
        require(g.opset >= 14 and is_static(*shape))
        target, allowzero = list(shape), 1
    return g.op("Reshape", x, g.literal(target), out=x.moved(shape), allowzero=allowzero)


def reshape(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    # Back to a shape that the graph has had, as from tokens to a feature map.
    earlier = g.existing(lambda y: y.size == x.size and y.shape != x.shape and is_static(*x.shape, *y.shape))
    if g.chance(0.5) and earlier:
        return reshaped(g, x, earlier.shape)
    return reshaped(g, x, () if x.size == 1 and is_static(*x.shape) and g.chance(0.3) else regrouped(g, x.shape))


def flatten(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis = g.choose(1, g.between(0, x.rank))
    out = x.moved([product(x.shape[:axis]), product(x.shape[axis:])])
    written = axis if axis == x.rank else g.written(axis, x.rank)
    return g.op("Flatten", x, out=out, axis=None if axis == 1 and g.chance(0.5) else written)


def squeeze(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    ones = [axis for axis, size in enumerate(x.shape) if is_one(size)]
    unnamed = g.chance(0.15) and is_static(*x.shape)
    axes = ones if unnamed else g.some(ones)
    if g.opset < 11:
        axes.sort()  # Shape inference for the first version expects it.
    out = x.moved(size for axis, size in enumerate(x.shape) if axis not in axes)
    return g.op("Squeeze", x, out=out, axes=None if unnamed else g.all_written(axes, x.rank))


def unsqueeze(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    rank = x.rank + g.choose(1, 1, 1, 2)
    axes, sizes = g.shuffled(range(rank))[: rank - x.rank], iter(x.shape)
    out = x.moved([1 if axis in axes else next(sizes) for axis in range(rank)])
    return g.op("Unsqueeze", x, out=out, axes=g.all_written(axes, rank))


def concat(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis = g.axis(x)

    def fits(y: DrawnTensor) -> bool:
        return y.dtype == x.dtype and y.rank == x.rank and same_shape(resized(y.shape, axis), resized(x.shape, axis))

    def part() -> DrawnTensor:
        found = g.existing(fits)
        if g.chance(0.65) and found:
            return found
        return g.operand(resized(x.shape, axis, g.choose(x.shape[axis], g.side(1))), x.dtype, run_time=0.5)

    parts = g.shuffled([x, *(part() for _ in range(g.count(1, 1, 1, 2, 2, 0, rarely=LONG_LISTS)))])
    sizes = [tensor.shape[axis] for tensor in parts]
    out = parts[0].moved(resized(x.shape, axis, derived(sum(sizes), *sizes)), *parts[1:])
    return g.op("Concat", *parts, out=out, axis=g.written(axis, x.rank))


def split(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis = g.axis(x)
    size = x.shape[axis]
    require(is_static(size) and size and (size > 1 or g.chance(0.3)))
    count = min(g.one_of(LONG_LISTS) if size > 8 and g.chance(0.5) else g.choose(2, 2, 2, 3, 3, 4, 1), size)
    chunk = math.ceil(size / count)
    evenly = g.chance(0.4) and (size % count == 0 or (g.opset >= 18 and chunk * (count - 1) < size))
    cuts = range(chunk, size, chunk) if evenly else sorted(g.rng.sample(range(1, size), count - 1))
    sizes = [end - start for start, end in itertools.pairwise([0, *cuts, size])]
    parts = g.ops(
        "Split",
        x,
        outs=[x.moved(resized(x.shape, axis, part)) for part in sizes],
        axis=None if axis == 0 and g.chance(0.5) else g.written(axis, x.rank),
        split=None if evenly else sizes,
        num_outputs=count if evenly and g.opset >= 18 else None,
    )
    return g.one_of(parts)


def _slice_of(g: Sketch, size: int) -> tuple[int, int, int]:
    step = g.choose(1, 1, 1, 1, 2, 2, 3, -1, -1, -2, -3, 5) if g.opset >= 10 else 1
    if size > 8 and g.opset >= 10 and g.chance(0.3):
        step = g.choose(4, 8, 17, -7)
    first, last = sorted([g.between(0, size - 1), g.between(0, size - 1)], reverse=step < 0)
    start, end = g.choose(first, first - size), last + (1 if step > 0 else -1)
    if g.chance(0.15):
        # A start beyond the axis is clamped to it.
        start = g.choose(-size - 2, -_FAR) if step > 0 else g.choose(size, size + 2, _FAR)
    if end in (size, -1) or g.chance(0.2):
        return start, g.choose(size, size + 3, _FAR) if step > 0 else g.choose(-size - 1, -_FAR), step
    return start, g.choose(end, end - size), step


def slice_(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axes = [g.axis(x)] if g.chance(0.5) else g.some(range(x.rank))
    # At opset 10, ONNX infers that a sliced symbolic size stays as it was, and ONNX Runtime fails on that.
    require(g.opset != 10 or is_static(*(x.shape[axis] for axis in axes)))
    starts, ends, steps = map(list, zip(*(_slice_of(g, x.shape[axis]) for axis in axes)))
    shape = list(x.shape)
    for axis, start, end, step in zip(axes, starts, ends, steps):
        if step < 0 or start < 0 <= end < _FAR:
            pin(shape[axis])  # On a longer axis, this slice might be empty.
        shape[axis] = derived(len(range(shape[axis])[start:end:step]), shape[axis])
    named = None if axes == list(range(len(axes))) and g.chance(0.5) else g.all_written(axes, x.rank)
    strides = None if set(steps) == {1} and (g.chance(0.5) or g.opset < 10) else steps
    if g.opset >= 10 and g.chance(0.1):
        # In 32 bits, the far end is another number.
        lists = [None if n is None else np.clip(n, -_FAR_32, _FAR_32) for n in (starts, ends, named, strides)]
        return g.op("Slice", x, *(None if n is None else g.literal(n, "int32") for n in lists), out=x.moved(shape))
    return g.op("Slice", x, out=x.moved(shape), starts=starts, ends=ends, axes=named, steps=strides)


def pad(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    mode = g.choose(None, "constant", "reflect", "edge", "wrap" if g.opset >= 19 else "reflect")
    filled = mode in (None, "constant")
    axes = list(range(2, x.rank)) if g.chance(0.4) and x.rank > 2 else g.some(range(x.rank))
    widths = {}
    for axis in axes:
        most = g.count(2, rarely=(3, 5, 9, 17, 40))
        if mode in ("reflect", "wrap"):
            most = min(most, x.shape[axis] - 1 if mode == "reflect" else x.shape[axis])
        least = -1 if filled and x.shape[axis] > 2 and g.chance(0.15) else 0
        widths[axis] = (g.between(least, most), g.between(least, most))
    named = g.opset >= 18 and g.chance(0.4)
    pads = [widths.get(axis, (0, 0))[end] for end in (0, 1) for axis in (axes if named else range(x.rank))]
    shape = [derived(n + sum(widths[axis]), n) if axis in axes else n for axis, n in enumerate(x.shape)]
    value = (
        g.maybe(1.0, 3.0, 0.0, 0.5 if x.dtype in REAL else 7.0, 1.0 if x.dtype == "uint8" else -2.0) if filled else None
    )
    out = x.moved(shape, DrawnTensor((), x.dtype, (value or 0, value or 0))) if filled else x.moved(shape)
    return g.op(
        "Pad",
        x,
        out=out,
        pads=pads,
        mode=mode,
        axes=g.all_written(axes, x.rank) if named else None,
        value=value if g.opset < 11 else None,
        constant_value=value if g.opset >= 11 else None,
    )


def tile(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    repeats = [g.count(1, 1, 2, 3, rarely=(4, 5, 9)) for _ in x.shape]
    return g.op("Tile", x, out=x.moved(scaled(x.shape, repeats)), repeats=repeats)


def expand(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    added = [g.side(1) for _ in range(g.choose(0, 0, 1))]
    shape = [g.side(1) if is_one(size) else size for size in x.shape]
    target = [size if is_static(size) and (size != old or g.chance(0.5)) else 1 for size, old in zip(shape, x.shape)]
    while not added and target[1:] and target[0] == 1 and g.chance(0.4):
        del target[0]  # The target is broadcast too, so it may have fewer axes.
    return g.op("Expand", x, g.literal([*added, *target]), out=x.moved([*added, *shape]))


def depth_to_space(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    block = g.choose(2, 2, 2, 3, 3, 4)
    if not is_static(x.shape[1]) or x.shape[1] % block**2:
        x = pointwise_conv(g, x, block**2 * g.between(1, 3))
    batch, channels, *sides = x.shape
    out = x.moved([batch, channels // block**2, *(derived(side * block, side) for side in sides)])
    return g.op("DepthToSpace", x, out=out, blocksize=block, mode=g.maybe("CRD", "CRD", "DCR", since=11))


def space_to_depth(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    block = g.choose(2, 2, 2, 3, 4)
    if not is_static(*x.shape[2:]) or x.shape[2] % block or x.shape[3] % block:
        x = g.input([*x.shape[:2], block * g.between(1, 3), block * g.between(1, 3)], x.dtype)
    batch, channels, height, width = x.shape
    out = x.moved([batch, derived(channels * block**2, channels), height // block, width // block])
    return g.op("SpaceToDepth", x, out=out, blocksize=block)


def trilu(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    out = x.moved(x.shape, DrawnTensor((), x.dtype, (0, 0)))
    return g.op("Trilu", x, out=out, k=g.maybe(-1, 0, 1, 2, -3, 9), upper=g.maybe(0, 1))


def reverse_sequence(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    batch_axis, time_axis = g.shuffled([0, 1])
    lengths = g.operand([x.shape[batch_axis]], "int64", (1, x.shape[time_axis]), run_time=0.5)
    return g.op("ReverseSequence", x, lengths, out=x.moved(x.shape), batch_axis=batch_axis, time_axis=time_axis)


OPERATORS = [
    OperatorGenerator("Transpose", transpose, ANY, from_rank(2), 9, names_axes=True),
    OperatorGenerator("Reshape", reshape, ANY, weight=13, names_axes=True),
    OperatorGenerator("Flatten", flatten, ANY, from_rank(1), 1.5, names_axes=True),
    OperatorGenerator("Squeeze", squeeze, ANY, from_rank(1), 4, names_axes=True),
    OperatorGenerator("Unsqueeze", unsqueeze, ANY, range(6), 2.5, names_axes=True),
    OperatorGenerator("Concat", concat, ANY, from_rank(1), 5, names_axes=True),
    OperatorGenerator("Split", split, ANY, from_rank(1), 5, names_axes=True),
    OperatorGenerator("Slice", slice_, ANY, from_rank(1), 4, names_axes=True),
    OperatorGenerator("Pad", pad, (*NUMBER, *BYTE), from_rank(1), 4, names_axes=True),
    OperatorGenerator("Tile", tile, ANY, from_rank(1), names_axes=True),
    OperatorGenerator("Expand", expand, ANY, weight=1.5, names_axes=True),
    OperatorGenerator("DepthToSpace", depth_to_space, FLOAT, (4,), 2, names_axes=True),
    OperatorGenerator("SpaceToDepth", space_to_depth, FLOAT, (4,), names_axes=True),
    OperatorGenerator("Trilu", trilu, (*REAL, "int64"), from_rank(2), 0.5, names_axes=True),
    OperatorGenerator("ReverseSequence", reverse_sequence, NUMBER, from_rank(2), 0.3),
]
