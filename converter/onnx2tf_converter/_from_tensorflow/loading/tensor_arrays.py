"""TensorFlow 1's tensor arrays as lists. The list takes the place of the array's flow, which orders its uses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._tf import tf

_ANY_SHAPE = -1


class TensorArrays:
    def __init__(self) -> None:
        self._item_shapes: dict[Any, Any] = {}
        """What the writes have shown so far, by the operator that made the array."""

    def as_list_operator(self, op: Any, inputs: Sequence[Any]) -> list[Any]:
        array = _maker(op)
        dtype = array.get_attr("dtype")
        shape = self._item_shapes.setdefault(array, tf.TensorShape(array.get_attr("element_shape")))
        common = {"element_shape": _ANY_SHAPE, "element_dtype": dtype}
        match op.type, inputs:
            case "TensorArrayV3", [size]:
                unused_handle = tf.constant(0)
                return [unused_handle, tf.raw_ops.TensorListReserve(num_elements=size, **common)]
            case "TensorArraySizeV3", [_, items]:
                return [tf.raw_ops.TensorListLength(input_handle=items)]
            case "TensorArrayReadV3", [_, index, items]:
                return [tf.ensure_shape(tf.raw_ops.TensorListGetItem(input_handle=items, index=index, **common), shape)]
            case "TensorArrayGatherV3", [_, indices, items]:
                stacked = tf.raw_ops.TensorListStack(input_handle=items, **common)
                stacked = tf.ensure_shape(stacked, tf.TensorShape([None]).concatenate(shape))
                return [stacked if _is_whole_length(op.inputs[1]) else tf.gather(stacked, indices)]
            case "TensorArrayWriteV3", [_, index, item, items]:
                self._item_shapes[array] = item.shape
                options = {"resize_if_index_out_of_bounds": array.get_attr("dynamic_size")}
                return [tf.raw_ops.TensorListSetItem(input_handle=items, index=index, item=item, **options)]
            case "TensorArrayScatterV3", [_, indices, stacked, _] if _counts_up(indices):
                self._item_shapes[array] = stacked.shape[1:]
                return [tf.raw_ops.TensorListFromTensor(tensor=stacked, element_shape=_ANY_SHAPE)]
        raise ConversionError(
            "a tensor array can only be read, written, stacked and unstacked", node=op.name, op_type=op.type
        )


def _maker(op: Any) -> Any:
    """Follow the handle, which is each operator's first input, out of the loops and branches."""
    maker = op
    while maker.type != "TensorArrayV3":
        if not maker.inputs:
            raise ConversionError("it is from before TensorFlow 1.0", node=op.name, op_type=op.type)
        maker = maker.inputs[0].op
    return maker


def _counts_up(indices: Any) -> bool:
    """Whether they are 0, 1, 2 and so on."""
    if indices.op.type == "Range":
        start, _, step = map(tf.get_static_value, indices.op.inputs)
        return bool(start == 0 and step == 1)
    known = tf.get_static_value(indices)
    return known is not None and np.array_equal(known, np.arange(len(known)))


def _is_whole_length(indices: Any) -> bool:
    return indices.op.type == "Range" and _counts_up(indices) and indices.op.inputs[1].op.type == "TensorArraySizeV3"
