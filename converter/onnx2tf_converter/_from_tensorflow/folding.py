"""Operators on constants are run by TensorFlow itself, which is how parameters such as axes become known."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx2tf_converter import _limits
from onnx2tf_converter._from_tensorflow.builder import I32, I64, UNKNOWN, Value
from onnx2tf_converter._from_tensorflow.functions import callees, spec_of
from onnx2tf_converter._graph import Array
from onnx2tf_converter._tf import tf

# Operators that only move elements, each with the inputs that hold those.
_MOVES = {
    "Cast": slice(1),
    "ConcatV2": slice(-1),
    "GatherV2": slice(1),
    "Pack": slice(None),
    "Reshape": slice(1),
    "Slice": slice(1),
    "StridedSlice": slice(1),
}
_MAX_SIZES = 2 * _limits.MAX_RANK


def evaluate(op: Any, inputs: Sequence[Any], max_growth: int | None) -> list[Array] | None:
    """The results, if the inputs are constant and the results outgrow them by at most `max_growth` bytes."""
    if op.type == "Const":
        return [np.asarray(tf.make_ndarray(op.get_attr("value")))]
    arrays = [x.const for x in inputs if isinstance(x, Value) and x.const is not None]
    specs = [spec_of(tensor) for tensor in op.outputs]
    if not inputs or len(arrays) < len(inputs) or op.op_def.is_stateful or op.type == "Identity" or callees(op):
        return None
    if any(spec.dtype.kind not in "biuf" for spec in specs) or any(x.dtype == tf.resource for x in op.inputs):
        return None
    budget = sum(array.nbytes for array in arrays) + (_limits.MAX_FOLDED_BYTES if max_growth is None else max_growth)
    if sum(math.prod(filter(None, spec.shape or ())) * spec.dtype.itemsize for spec in specs) > budget:
        return None
    results = _run(op, arrays)
    return results if results and sum(array.nbytes for array in results) <= budget else None


def evaluate_partly(op: Any, inputs: Sequence[Any]) -> Array | None:
    """Follow the constant entries of a shape through the operators that take it apart and put it together."""
    spec = spec_of(op.outputs[0])
    if op.type == "Shape" and inputs[0].shape is not None:
        return np.array([UNKNOWN if size is None else size for size in inputs[0].shape], spec.dtype)
    if op.type not in _MOVES or any(dtype not in (I32, I64) for dtype in (spec.dtype, inputs[0].dtype)):
        return None
    moved = range(len(inputs))[_MOVES[op.type]]
    arrays = [_stand_in(x) if index in moved else x.const for index, x in enumerate(inputs)]
    if any(array is None for array in arrays):
        return None
    results = _run(op, arrays)  # type: ignore[arg-type]
    return results[0] if results else None


def _stand_in(x: Value) -> Array | None:
    known = x.partial if x.const is None else x.const
    if known is None and x.shape is not None and None not in x.shape:
        known = np.broadcast_to(np.array(UNKNOWN, x.dtype), x.shape)  # type: ignore[arg-type]
    return known if known is not None and known.size <= _MAX_SIZES else None


def _run(op: Any, arrays: Sequence[Array]) -> list[Array] | None:
    """None if the kernel is missing or refuses, in which case the operator is translated like any other."""
    # tf.raw_ops would do, but for the parameters that it renames.
    from tensorflow.python.eager import context, execute

    attributes: list[Any] = []
    for attr in op.op_def.attr:
        value = op.get_attr(attr.name)
        attributes += [attr.name, tf.nest.map_structure(lambda x: getattr(x, "as_datatype_enum", x), value)]
    with tf.init_scope(), tf.device("CPU"):
        tensors = [tf.constant(array) for array in arrays]
        try:
            results = execute.execute(op.type.encode(), len(op.outputs), tensors, tuple(attributes), context.context())
        except tf.errors.OpError:
            return None
    return [np.asarray(result) for result in results]
