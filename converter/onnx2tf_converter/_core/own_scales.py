"""Keep a quantized model's scales for the integer kernels, as FakeQuantize nodes in a graph of real numbers.

DequantizeLinear(MaxPool(QuantizeLinear(x)))    ->    FakeQuantize(MaxPool(FakeQuantize(x)))
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._core.arithmetic import cast
from onnx2tf_converter._core.builder import current, emit
from onnx2tf_converter._core.tensor import F32, I16, DType, Tensor

# The operators that only move or pick elements, with the positions of those operands. None stands for all.
_PICKING: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("DepthToSpace", "Expand", "Gather", "Identity", "MaxPool", "ReduceMax", "ReduceMin"), (0,)),
    **dict.fromkeys(("Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"), (0,)),
    **dict.fromkeys(("Clip", "Concat", "Max", "Min", "Relu"), None),
    "Pad": (0, 2),
    "Resize": (0,),
    "Where": (1, 2),
}

INPUT_TWIN = "real twin"
"""In the `meta` of an integer input that may become real numbers: None, and then their scale and their value."""


class OwnScale(NamedTuple):
    scale: float
    zero_point: int
    """As the model has it, for its own dtype."""
    dtype: DType


def own_scale(scale: Tensor, zero_point: Tensor, dtype: DType) -> OwnScale | None:
    """The parameters of a run-time tensor, if the file's integer activations can take them."""
    wanted = current().target.integer_activations
    if wanted is None or dtype.itemsize != wanted.itemsize or scale.const is None or zero_point.const is None:
        return None
    if scale.const.size != 1 or zero_point.const.size != 1 or not 1e-12 < scale.const.item() < 1e12:
        return None
    found = OwnScale(float(np.float32(scale.const.item())), int(zero_point.const.item()), dtype)
    return None if wanted == I16 and _signed_zero_point(found) else found


def _signed_zero_point(own: OwnScale) -> int:
    return own.zero_point - 2 ** (8 * own.dtype.itemsize - 1) if own.dtype.kind == "u" else own.zero_point


def scales_seen() -> list[OwnScale]:
    """Those of the integers that the model has made so far."""
    keys = (key for key in current().computed if isinstance(key, tuple) and key[0] == "reals")
    return list(dict.fromkeys(own for _, _, own in keys))


def fake_quantize(x: Tensor, own: OwnScale) -> Tensor:
    """The real numbers nearest to `x` that the integers can stand for."""
    attributes = {"scale": own.scale, "zero_point": _signed_zero_point(own), "bits": 8 * own.dtype.itemsize}
    node = None if x.value is None else x.value.producer()
    if node is not None and node.op_type == "FakeQuantize" and _graph.attribute_values(node) == attributes:
        return x
    return emit("FakeQuantize", [x], x.shape, **attributes)


def remember_reals(levels: Tensor, reals: Tensor, own: OwnScale) -> None:
    """Note that `levels` are the integers of `reals`, so that dequantizing them costs nothing."""
    for same in (levels, cast(levels, F32)):
        current().computed["reals", same.value, own] = reals


def reals_of(levels: Tensor, own: OwnScale) -> Tensor | None:
    """The real numbers behind run-time integers, if these were only moved about since they were made."""
    value = None if levels.value is None else _real_twin(levels.value, own)
    return None if value is None else Tensor(levels.shape, F32, value=value)


def _real_twin(value: ir.Value, own: OwnScale) -> ir.Value | None:
    builder = current()
    if (known := builder.computed.get(("reals", value, own))) is not None:
        return known.value
    if (array := _graph.const_of(value)) is not None:
        return _graph.constant(np.asarray((array.astype(F32) - own.zero_point) * np.float32(own.scale)))
    if INPUT_TWIN in value.meta:
        return _input_twin(value, own)
    node = value.producer()
    if node is not None and node.op_type == "Cast":
        keeps_levels = value.dtype is not None and np.can_cast(own.dtype, value.dtype.numpy())
        return _real_twin(_graph.required(node), own) if keeps_levels else None
    if node is None or not _only_picks(node, own):
        return None
    operands = list(node.inputs)
    for position in _PICKING[node.op_type] or range(len(operands)):
        operands[position] = _real_twin(_graph.required(node, position), own)
        if operands[position] is None:
            return None
    results = [_graph.new_value(_graph.shape_of(result), ir.DataType.FLOAT) for result in node.outputs]
    twin = ir.Node("", node.op_type, operands, list(node.attributes.values()), outputs=results, name=node.name)
    twin.doc_string = node.doc_string
    builder.graph.append(twin)
    for result, real in zip(node.outputs, results):
        builder.computed["reals", result, own] = Tensor((), F32, value=real)
    return results[node.outputs.index(value)]


def _input_twin(value: ir.Value, own: OwnScale) -> ir.Value | None:
    if value.meta[INPUT_TWIN] is None and value.dtype == _graph.ir_dtype(own.dtype):
        value.meta[INPUT_TWIN] = own, _graph.new_value(_graph.shape_of(value), ir.DataType.FLOAT)
    claimed, twin = value.meta[INPUT_TWIN] or (None, None)
    return twin if claimed == own else None


def _only_picks(node: ir.Node, own: OwnScale) -> bool:
    """A linear Resize counts too: its weights sum to 1, so it blends levels as it would their real numbers."""
    return node.op_type in _PICKING and (node.op_type != "Relu" or own.zero_point == 0)
