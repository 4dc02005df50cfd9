"""ONNX element types in the core, which computes all floats in float32."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from onnx2tf_converter import _core as c
from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._graph import Array

# The types that a run-time tensor can have, as they are at a file's inputs and outputs.
INTERFACE_DTYPES: dict[int, c.DType] = {
    TensorProto.BOOL: c.BOOL,
    TensorProto.INT8: c.I8,
    TensorProto.INT16: c.I16,
    TensorProto.INT32: c.I32,
    TensorProto.INT64: c.I64,
    TensorProto.UINT8: c.U8,
    TensorProto.UINT16: c.U16,
    TensorProto.UINT32: c.U32,
    TensorProto.BFLOAT16: np.dtype(ml_dtypes.bfloat16),
    TensorProto.FLOAT16: np.dtype(np.float16),
    TensorProto.FLOAT: c.F32,
    TensorProto.DOUBLE: np.dtype(np.float64),
}


def type_name(elem_type: int) -> str:
    known = elem_type in TensorProto.DataType.values()
    return TensorProto.DataType.Name(elem_type).lower() if known else f"number {elem_type}"


def core_dtype(elem_type: int) -> c.DType:
    if elem_type not in INTERFACE_DTYPES:
        raise ConversionError(
            f"TFLite has no kernels for the element type {type_name(elem_type)}",
            hint="Export the model with float32, int32 or int64 here.",
        )
    return c.F32 if "float" in INTERFACE_DTYPES[elem_type].name else INTERFACE_DTYPES[elem_type]


def stored_constant(array: Array, elem_type: int) -> c.Tensor:
    """A stored tensor. Types that exist only as storage are widened to one that holds them exactly."""
    name = type_name(elem_type)
    dtype: Any
    if "float" in name:
        dtype = c.F32
    elif name in ("int2", "int4", "uint2", "uint4"):
        dtype = c.U8 if name.startswith("u") else c.I8
    else:
        dtype = core_dtype(elem_type)
    tensor = c.Tensor(array.shape, dtype, array) if elem_type == TensorProto.DOUBLE else c.constant(array, dtype)
    tensor.declared = elem_type
    return tensor
