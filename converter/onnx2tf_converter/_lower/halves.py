"""Which tensors the model has as float16 or bfloat16. The core holds them as float32, and CastLike must know."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import TensorProto

from onnx2tf_converter._core import Tensor

HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def marked(value: Any, elem_type: int | None) -> Any:
    """`value` as a tensor of that type. It is a copy, since one tensor may stand for values of several types."""
    if not isinstance(value, Tensor) or not value.is_float or value.declared == elem_type or elem_type == 0:
        return value
    if value.declared not in HALVES and elem_type not in HALVES:
        return value
    alias = copy.copy(value)
    alias.declared = elem_type
    return alias


def carried(
    schema: onnx.defs.OpSchema | None,
    inputs: Sequence[Any],
    attributes: Mapping[str, onnx.AttributeProto],
    results: Any,
) -> Any:
    """A lowering's results, marked with the types that the node gives them."""
    named = next((attributes[name].i for name in _TYPE_ATTRIBUTES if name in attributes), 0)
    floats = {index: x for index, x in enumerate(inputs) if isinstance(x, Tensor) and x.is_float}
    if named not in HALVES and not any(x.declared in HALVES for x in floats.values()):
        return results

    def type_of(position: int) -> int | None:
        alike = (x for index, x in floats.items() if schema is None or _share_a_type(schema, index, position))
        return named or next((x.declared for x in alike), 0)

    if isinstance(results, list):
        return [marked(result, type_of(position)) for position, result in enumerate(results)]
    return marked(results, type_of(0))


def _share_a_type(schema: onnx.defs.OpSchema, input_index: int, output_index: int) -> bool:
    # The last parameter stands for the rest, where it is variadic.
    formal = schema.inputs[min(input_index, len(schema.inputs) - 1)]
    result = schema.outputs[min(output_index, len(schema.outputs) - 1)]
    return formal.type_str == result.type_str and formal.is_homogeneous
