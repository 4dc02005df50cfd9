"""TensorLists, the operators behind `tf.TensorArray`. A list is one tensor with its items along the first axis."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow.builder import I32, I64, OnnxBuilder, PartialShape, PartialSize, Spec, Value
from onnx2tf_converter._from_tensorflow.shapes import pad


@dataclass(frozen=True, eq=False)
class TensorList:
    length: PartialSize
    item: Spec
    items: Value | None = None
    """None before the first write, which is when the sizes of an item become known."""

    def stacked(self, g: OnnxBuilder) -> Value:
        if self.items is not None:
            return self.items
        if self.item.shape is None:
            raise ConversionError(
                "the rank of a list's items is unknown", hint="Give the TensorArray an element_shape."
            )
        sizes = [1 if size is None else size for size in self.item.shape]
        return g.full([self.length, *sizes], 0, self.item.dtype).with_shape(self.shape)

    @property
    def shape(self) -> PartialShape | None:
        length = self.length if isinstance(self.length, int) else None
        return None if self.item.shape is None else (length, *self.item.shape)

    def holding(self, items: Value) -> TensorList:
        return dataclasses.replace(self, items=items.with_shape(self.shape))

    def with_rank_of(self, shape: PartialShape | None) -> TensorList:
        """The same list, once an item of this shape is known to go into it."""
        return dataclasses.replace(self, item=Spec(self.item.dtype, self.item.shape if shape is None else shape))


@dataclass(frozen=True, eq=False)
class ItemLog:
    """Stands for a list inside a loop that does nothing with it but add the iteration's item."""

    item: Value | None = None


def list_of(g: OnnxBuilder, items: Value) -> TensorList:
    return TensorList(g.size(items, 0), Spec(items.dtype, items.dims[1:]), items)


def list_from_writes(
    g: OnnxBuilder, blank: TensorList, written: Value, count: PartialSize | None, grows: bool
) -> TensorList:
    """The list whose first `count` items are `written`. The others are zeros."""
    written = written.with_shape((count if isinstance(count, int) else None, *written.dims[1:]))
    if count is not None and count == blank.length:
        return list_of(g, written)
    missing = g.at_least(blank.length - g.size(written, 0), 0)
    length = blank.length if isinstance(blank.length, int) and not grows else None
    padded = pad(g, written, [0, missing, *[0, 0] * (written.rank - 1)])
    return list_of(g, padded.with_shape((length, *written.dims[1:])))


def TensorListReserve(g: OnnxBuilder, item_shape: Value, length: Value, *, element_dtype: np.dtype[Any]) -> TensorList:
    # A scalar -1 is a shape of unknown rank.
    sizes = g.entries(item_shape) if item_shape.rank else None
    shape = None if sizes is None else tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)
    return TensorList(g.entries(length)[0], Spec(element_dtype, shape))


def TensorListFromTensor(g: OnnxBuilder, items: Value, item_shape: Value) -> TensorList:
    return list_of(g, items)


def TensorListLength(g: OnnxBuilder, source: TensorList) -> Value:
    return g.cast(g.scalar(source.length), I32)


def TensorListStack(g: OnnxBuilder, source: TensorList, item_shape: Value, *, num_elements: int) -> Value:
    return source.stacked(g)


def TensorListGather(g: OnnxBuilder, source: TensorList, indices: Value, item_shape: Value) -> Value:
    return g.Gather(source.stacked(g), indices, axis=0)


def TensorListConcatV2(g: OnnxBuilder, source: TensorList, item_shape: Value, leading_sizes: Value) -> list[Value]:
    items = source.stacked(g)
    length, rows, *rest = g.sizes(items)
    return [g.reshape(items, [length * rows, *rest]), g.Expand([rows], [length])]


def TensorListGetItem(g: OnnxBuilder, source: TensorList, index: Value, item_shape: Value) -> Value:
    return g.Gather(source.stacked(g), index, axis=0).with_shape(source.item.shape)


def TensorListSetItem(
    g: OnnxBuilder, target: TensorList | ItemLog, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool
) -> TensorList | ItemLog:
    if isinstance(target, ItemLog):
        return ItemLog(item)
    if resize_if_index_out_of_bounds:
        raise ConversionError(
            "a list can grow only by one item in each iteration of a loop", hint="Give the TensorArray a fixed size."
        )
    target = target.with_rank_of(item.shape)
    row = g.Unsqueeze(item, [0])
    if target.length == 1:
        return target.holding(row)
    # Until the first write, the dynamic sizes of an item stand at 1.
    items = g.Expand(target.stacked(g), [1, *g.sizes(item)]) if None in item.dims else target.stacked(g)
    return target.holding(g.ScatterND(items, g.Reshape(g.cast(index, I64), [1, 1]), row))
