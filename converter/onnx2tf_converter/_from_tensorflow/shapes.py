"""Operators that read shapes, or that rearrange, join, repeat or pad a tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow.builder import I64, OnnxBuilder, PartialSize, Spec, Value
from onnx2tf_converter._from_tensorflow.elementwise import widened


def Shape(g: OnnxBuilder, x: Value, *, results: Sequence[Spec]) -> Value:
    if x.const is not None:
        return g.constant(np.array(x.const.shape, results[0].dtype))
    return g.cast(g.Shape(x), results[0].dtype)


def ShapeN(g: OnnxBuilder, tensors: Sequence[Value], *, results: Sequence[Spec]) -> list[Value]:
    return [Shape(g, x, results=results) for x in tensors]


def _size(g: OnnxBuilder, x: Value, *, results: Sequence[Spec]) -> Value:
    return g.cast(g.Size(x), results[0].dtype)


def Rank(g: OnnxBuilder, x: Value) -> Value:
    return g.constant(np.array(x.rank, np.int32))


def _target(g: OnnxBuilder, shape: Value, result: Spec) -> list[PartialSize]:
    """The entries of a shape operand, as numbers wherever TensorFlow could infer them."""
    entries = g.entries(shape)
    return [entry if size is None else size for entry, size in zip(entries, result.shape or [None] * len(entries))]


def Reshape(g: OnnxBuilder, x: Value, shape: Value, *, results: Sequence[Spec]) -> Value:
    return g.reshape(x, _target(g, shape, results[0]))


def Squeeze(g: OnnxBuilder, x: Value, *, squeeze_dims: Sequence[int]) -> Value:
    if not squeeze_dims and None in x.dims:
        raise ConversionError("the rank of its result depends on a dynamic size", hint="Name the axes to squeeze.")
    axes = {axis % x.rank for axis in squeeze_dims} or {axis for axis, size in enumerate(x.dims) if size == 1}
    return g.Squeeze(x, sorted(axes)) if axes else x


def ExpandDims(g: OnnxBuilder, x: Value, axis: Value) -> Value:
    return g.Unsqueeze(x, [int(np.ravel(axis.known("axis"))[0]) % (x.rank + 1)])


def Transpose(g: OnnxBuilder, x: Value, perm: Value) -> Value:
    axes = perm.known("permutation")
    return g.transpose(x, [axis % len(axes) for axis in axes])


def ConcatV2(g: OnnxBuilder, parts: Sequence[Value], axis: Value) -> Value:
    return g.Concat(*parts, axis=int(np.ravel(axis.known("axis"))[0]))


def Pack(g: OnnxBuilder, parts: Sequence[Value], *, axis: int) -> Value:
    return g.Concat(*(g.Unsqueeze(x, [axis]) for x in parts), axis=axis)


def Unpack(g: OnnxBuilder, x: Value, *, axis: int, num: int) -> list[Value]:
    return [g.Squeeze(part, [axis]) for part in g.node("Split", [x, [1] * num], [None] * num, axis=axis)]


def Split(g: OnnxBuilder, axis: Value, x: Value, *, num_split: int) -> list[Value]:
    along = axis.known("axis")
    return g.node("Split", [x, [g.size(x, along) // num_split] * num_split], [None] * num_split, axis=along)


def SplitV(g: OnnxBuilder, x: Value, sizes: Value, axis: Value) -> list[Value]:
    along, shares = axis.known("axis"), g.entries(sizes)
    # One share may be -1, for what the others leave.
    rest = g.size(x, along) - sum(g.at_least(share, 0) for share in shares)
    shares = [(rest if n == -1 else n) if isinstance(n, int) else g.Where(g.Less(n, 0), [rest], n) for n in shares]
    return g.node("Split", [x, shares], [None] * len(shares), axis=along)


def Tile(g: OnnxBuilder, x: Value, multiples: Value) -> Value:
    return g.Tile(x, g.entries(multiples)) if x.rank else x


def BroadcastTo(g: OnnxBuilder, x: Value, shape: Value, *, results: Sequence[Spec]) -> Value:
    return g.Expand(x, _target(g, shape, results[0]))


def BroadcastArgs(g: OnnxBuilder, a: Value, b: Value) -> Value:
    left, right = g.entries(a), g.entries(b)
    first, second = (g.vector([1] * (max(len(left), len(right)) - len(own)) + own) for own in (left, right))
    return g.cast(g.Where(g.Equal(first, 1), second, first), a.dtype)


def Fill(g: OnnxBuilder, shape: Value, fill: Value, *, results: Sequence[Spec]) -> Value:
    return BroadcastTo(g, fill, shape, results=results)


def Range(g: OnnxBuilder, start: Value, stop: Value, step: Value) -> Value:
    if start.dtype.kind != "f":
        return widened(g, g.Range, start, stop, step)
    # Some runtimes add up the steps, and with them their rounding errors.
    count = g.cast(g.Ceil(g.Abs((stop - start) / step)), I64)
    return start + g.cast(g.Range(0, count, 1), start.dtype) * step


def pad(
    g: OnnxBuilder, x: Value, amounts: Sequence[PartialSize], fill: Value | float = 0, mode: str = "constant"
) -> Value:
    """`amounts` has TensorFlow's order: before and after, for each axis in turn."""
    if all(amount == 0 for amount in amounts):
        return x
    pads = [*amounts[::2], *amounts[1::2]]
    value = fill if isinstance(fill, Value) else g.constant(np.array(fill, x.dtype))
    return widened(g, lambda x, value: g.Pad(x, pads, value, mode=mode), x, value)


def PadV2(g: OnnxBuilder, x: Value, amounts: Value, fill: Value | float = 0) -> Value:
    return pad(g, x, g.entries(amounts), fill)


def MirrorPad(g: OnnxBuilder, x: Value, amounts: Value, *, mode: str) -> Value:
    entries = g.entries(amounts)
    if mode == "REFLECT":
        return pad(g, x, entries, mode="reflect")
    # SYMMETRIC repeats the edge, which ONNX's modes do not.
    for axis, (size, before, after) in enumerate(zip(g.sizes(x), entries[::2], entries[1::2])):
        if (before, after) != (0, 0):
            period = g.vector([size * 2])
            phase = (g.arange(size + before + after) - g.vector([before])) % period
            x = g.Gather(x, g.Min(phase, period - 1 - phase), axis=axis)
    return x


def _regroup(
    g: OnnxBuilder, x: Value, split: Sequence[PartialSize], perm: Sequence[int], merged: Sequence[PartialSize]
) -> Value:
    return g.reshape(g.transpose(g.reshape(x, split), perm), merged)


def SpaceToBatchND(g: OnnxBuilder, x: Value, block_shape: Value, paddings: Value) -> Value:
    blocks, amounts = block_shape.known("block shape"), g.entries(paddings)
    count = len(blocks)
    batch, *sizes = g.sizes(x)
    rest = sizes[count:]
    outer = [(size + sum(amounts[2 * axis : 2 * axis + 2])) // blocks[axis] for axis, size in enumerate(sizes[:count])]
    split = [batch, *(size for pair in zip(outer, blocks) for size in pair), *rest]
    perm = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, len(split))]
    padded = pad(g, x, [0, 0, *amounts, *[0, 0] * len(rest)])
    return _regroup(g, padded, split, perm, [batch * math.prod(blocks), *outer, *rest])


def batch_to_space(g: OnnxBuilder, x: Value, blocks: Sequence[int]) -> Value:
    count = len(blocks)
    batch, *sizes = g.sizes(x)
    batch = batch // math.prod(blocks)
    split = [*blocks, batch, *sizes]
    perm = [count, *(axis for i in range(count) for axis in (count + 1 + i, i)), *range(2 * count + 1, len(split))]
    return _regroup(g, x, split, perm, [batch, *(size * block for size, block in zip(sizes, blocks)), *sizes[count:]])


OTHERS: dict[str, Callable[..., Any]] = {
    "OnesLike": lambda g, x: g.full(g.Shape(x), 1, x.dtype),
    "Pad": PadV2,
    "Size": _size,
    "VariableShape": Shape,
    "ZerosLike": lambda g, x: g.full(g.Shape(x), 0, x.dtype),
}
