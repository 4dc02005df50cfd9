"""The version that each operator needs, and the oldest runtime that has it.

A runtime refuses a version that it does not know, which is all that stops it from running an operator on types that
it would get wrong. Versions and releases are those of LiteRT's own tables. Releases are TensorFlow's numbers, which
tflite-runtime shares; every LiteRT is newer than 2.17.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ai_edge_litert import schema_py_generated as schema

Release: TypeAlias = tuple[int, ...]

METADATA_NAME = "min_runtime_version"

_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}

# For each operator, the first release of version 1, 2, 3 and so on. A key may list several operators.
_RELEASES_BY_GROUP = {
    "ABS": "1.13 2.4 2.5 2.6 2.12",
    "ADD": "1.5 1.14 2.4 2.6 2.13",
    "ARG_MAX ARG_MIN": "1.9 1.14 2.9",
    "ATAN2 RELU_0_TO_1 UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM": "2.10",
    "AVERAGE_POOL_2D MAX_POOL_2D SOFTMAX": "1.5 1.14 2.3",
    "BATCH_MATMUL": "2.3 2.3 2.4 2.5",
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": "1.6 1.14 2.3 2.12",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "1.14 1.14 1.14",
    "BIDIRECTIONAL_SEQUENCE_RNN UNIDIRECTIONAL_SEQUENCE_RNN": "1.14 1.14 2.3",
    "BITCAST BITWISE_XOR RIGHT_SHIFT": "2.13",
    "BROADCAST_ARGS CONV_3D_TRANSPOSE REDUCE_ALL ASSIGN_VARIABLE READ_VARIABLE VAR_HANDLE": "2.6",
    "BROADCAST_TO": "2.5 2.5 2.5",
    "BUCKETIZE MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM": "2.8",
    "CALL_ONCE COMPLEX_ABS CONV_3D IMAG REAL RFFT2D": "2.5",
    "CAST": "1.5 2.7 2.8 2.9 2.12 2.15 2.17",
    "ADD_N CEIL COS ELU MATRIX_DIAG MATRIX_SET_DIAG RANK REVERSE_SEQUENCE ROUND UNIQUE": "1.14",
    "CONCATENATION": "1.5 1.14 2.3 2.14",
    "CONV_2D": "1.5 1.14 1.14 2.3 2.4 2.9 2.11 2.15",
    "CUMSUM": "2.4",
    "DENSIFY SEGMENT_SUM": "2.2",
    "DEPTH_TO_SPACE": "2.1 2.5",
    "DEPTHWISE_CONV_2D": "1.5 1.12 1.14 2.2 2.3 2.3 2.11",
    "DEQUANTIZE": "1.13 1.14 1.15 2.2 2.7 2.18",
    "DILATE REDUCE_WINDOW STABLEHLO_RNG_BIT_GENERATOR STABLEHLO_SCATTER": "2.15",
    "DIV": "1.6 2.3",
    "DYNAMIC_UPDATE_SLICE": "2.9 2.17 2.19 2.20",
    "EMBEDDING_LOOKUP": "1.13 1.14 1.14 2.18",
    "EMBEDDING_LOOKUP_SPARSE HASHTABLE_LOOKUP LSH_PROJECTION SKIP_GRAM": "1.5",
    "EQUAL": "1.14 1.14 2.3 2.13",
    "EXP": "1.7 2.12",
    "EXPAND_DIMS POW SHAPE": "1.10",
    "FAKE_QUANT": "1.5 1.10",
    "FILL": "1.13 2.3 2.5 2.12",
    "FLOOR NEG SIN": "1.9",
    "FLOOR_DIV GREATER_EQUAL LESS": "1.14 1.14 2.13",
    "FLOOR_MOD": "1.13 2.13",
    "FULLY_CONNECTED": "1.5 1.10 1.14 1.14 2.0 2.1 2.3 2.3 2.3 2.11 2.15 2.17 2.18",
    "GATHER": "1.6 1.14 1.15 2.4 2.5 2.13 2.15",
    "GATHER_ND": "1.14 2.3 2.5 2.13 2.16",
    "GELU": "2.9 2.9",
    "GREATER LESS_EQUAL LOG_SOFTMAX": "1.14 1.14",
    "HARD_SWISH IF WHILE": "1.15",
    "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE": "2.5",
    "L2_NORMALIZATION SPACE_TO_DEPTH": "1.5 1.14",
    "L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION RELU_N1_TO_1 RESHAPE": "1.5",
    "LEAKY_RELU SPLIT_V": "1.13 2.3",
    "LOG": "1.14 2.15",
    "LOGICAL_AND LOGICAL_NOT LOGICAL_OR ONE_HOT REDUCE_ANY": "1.11",
    "LOGISTIC NOT_EQUAL TANH": "1.14 1.14 2.3",
    "LSTM": "1.7 1.10 1.14 2.3",
    "MAXIMUM MINIMUM": "1.14 1.14 2.3 2.3",
    "MEAN": "1.6 1.14 2.4",
    "MIRROR_PAD": "1.13 2.3 2.12",
    "MUL": "1.5 1.14 1.15 2.3 2.6 2.11 2.13",
    "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND": "2.1",
    "PACK": "1.11 1.14 2.3 2.13",
    "PAD": "1.5 1.14 2.4 2.6 2.20",
    "PADV2": "1.9 1.14 2.4 2.6 2.20",
    "PRELU": "1.8",
    "QUANTIZE": "1.14 1.15 2.7",
    "RANGE": "1.13 2.14",
    "REDUCE_MAX REDUCE_MIN": "1.11 1.14 2.5",
    "REDUCE_PROD": "1.11 2.6",
    "RELU": "1.5 2.1 2.5",
    "RELU6": "1.5 1.14 2.5",
    "RESIZE_BILINEAR": "1.7 1.14 2.2 2.5",
    "RESIZE_NEAREST_NEIGHBOR": "1.13 1.14 2.3 2.4",
    "REVERSE_V2": "1.14 2.2 2.5",
    "RNN": "1.5 1.14 2.3",
    "RSQRT": "1.10 2.5 2.15",
    "SELECT": "1.14 1.14 2.12 2.12",
    "SELECT_V2": "2.2 2.12",
    "SIGN": "2.11 2.12",
    "SLICE": "1.14 1.14 1.14 2.4 2.5 2.14",
    "SPARSE_TO_DENSE": "1.9 1.14 1.15",
    "SPLIT": "1.5 1.14 1.14 2.3",
    "SQRT": "1.10 2.21",
    "SQUARE ZEROS_LIKE": "1.12",
    "SQUARED_DIFFERENCE": "1.13 2.5",
    "SQUEEZE": "1.6 2.5",
    "STABLEHLO_ADD STABLEHLO_GATHER STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY": "2.16",
    "STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW": "2.16",
    "STABLEHLO_AND STABLEHLO_CASE STABLEHLO_CBRT STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT": "2.17",
    "STRIDED_SLICE": "1.6 1.14 2.1 2.2 2.5 2.6 2.14 2.14",
    "SUB": "1.6 1.14 2.3 2.4 2.4",
    "SUM": "1.10 1.15",
    "SVDF": "1.5 1.14 2.2 2.3",
    "TILE": "1.10 2.2 2.8",
    "TOPK_V2": "1.7 1.14 2.13",
    "TRANSPOSE": "1.6 1.14 1.15 2.3 2.4 2.12 2.15",
    "TRANSPOSE_CONV": "1.9 2.2 2.3 2.13 2.15",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "1.13 1.14 2.3 2.12",
    "UNPACK": "1.11 1.14 2.2 2.3",
    "UNSORTED_SEGMENT_MIN": "2.11",
    "WHERE": "1.14 2.8",
}
# The version that the type of the data brings in. Where several rules apply, the highest version holds.
_BY_TYPE_BY_GROUP = {
    "ABS": {"int8": 2, "uint8": 2, "int16": 3, "int32": 5},
    "ADD": {"int8": 2, "int16": 3, "int64": 4},
    "ARG_MAX ARG_MIN": {"int8": 2, "bool": 3},
    "AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD REDUCE_MAX "
    "REDUCE_MIN RELU RELU6 RSQRT SOFTMAX TANH TOPK_V2 PACK": {"int8": 2, "int16": 3},
    "BROADCAST_TO": {"int8": 3, "int16": 3},
    "CAST": {"uint32": 2, "int8": 3, "uint16": 4, "float16": 5, "float64": 5, "int4": 6, "bfloat16": 7},
    "CONV_2D": {"int8": 3, "int16": 4},
    "DEPTH_TO_SPACE GELU GREATER L2_NORMALIZATION LESS_EQUAL LOG_SOFTMAX NOT_EQUAL SELECT SPACE_TO_DEPTH SPLIT_V "
    "SQUARED_DIFFERENCE STRIDED_SLICE SUM TRANSPOSE_CONV": {"int8": 2},
    "DEPTHWISE_CONV_2D": {"int8": 3, "int16": 5},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3, "int4": 6},
    "EQUAL MAXIMUM MINIMUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE": {"int8": 2, "int16": 4},
    "EXP LOG REDUCE_PROD SQRT": {"int8": 2, "int16": 2},
    "FULLY_CONNECTED": {"int8": 4, "int16": 7},
    "GATHER": {"int8": 2, "bool": 3, "int16": 4, "int4": 7},
    "GATHER_ND": {"int16": 3, "bool": 5},
    "LEAKY_RELU": {"int16": 2},
    "MUL": {"int8": 2, "int16": 4, "int64": 5, "uint32": 7},
    "PAD PADV2": {"int8": 2, "int16": 3, "bool": 5},
    "RANGE": {"int64": 2},
    "SIGN": {"int32": 2},
    "SPLIT": {"int8": 2, "int32": 3, "int16": 4},
    "SUB": {"int8": 2, "int64": 4, "int16": 5},
    "TILE": {"int8": 3},
    "TRANSPOSE": {"int8": 2, "bool": 3, "int16": 5, "int4": 7},
}
# The version that a rank above 4 brings in.
_BY_RANK = {
    "DIV": 2,
    "MAXIMUM": 3,
    "MINIMUM": 3,
    "PAD": 4,
    "PADV2": 4,
    "SLICE": 5,
    "STRIDED_SLICE": 4,
    "SUB": 3,
    "TRANSPOSE": 4,
}
# Where the data is, if it is not the first operand.
_DATA_OPERAND = {"SPLIT": 1, "TRANSPOSE_CONV": 2}


def _by_operator(groups: dict[str, Any]) -> dict[str, Any]:
    return {name: entry for names, entry in groups.items() for name in names.split()}


_RELEASES, _BY_TYPE = _by_operator(_RELEASES_BY_GROUP), _by_operator(_BY_TYPE_BY_GROUP)


class _Call(NamedTuple):
    """An operator's tensors and options, as the schema's objects. An omitted operand is None."""

    inputs: Sequence[Any]
    output: Any
    options: Any

    def dtype(self, operand: int) -> str:
        return _TYPES[self.inputs[operand].type]

    def has_many_scales(self, operand: int) -> bool:
        parameters = self.inputs[operand].quantization
        return parameters is not None and parameters.scale is not None and len(parameters.scale) > 1

    @property
    def is_hybrid(self) -> bool:
        return (self.dtype(0), self.dtype(1)) == ("float32", "int8")


def _conv(call: _Call) -> int:
    if call.dtype(1) == "int4":
        return 7
    if call.inputs[0].shape[-1] > call.inputs[1].shape[-1]:
        return 6
    if call.is_hybrid:
        return 5 if call.has_many_scales(1) else 2
    return 1


def _depthwise_conv(call: _Call) -> int:
    if call.dtype(1) == "int4":
        return 7
    if call.is_hybrid:
        return 6 if call.has_many_scales(1) else 4
    return 2 if max(call.options.dilationWFactor, call.options.dilationHFactor) > 1 else 1


def _fully_connected(call: _Call) -> int:
    if call.dtype(1) == "int4":
        return 10 if call.dtype(0) == "int8" else 13
    if call.is_hybrid and call.has_many_scales(1):
        return 12
    if call.is_hybrid and call.options.asymmetricQuantizeInputs:
        return 9
    if len(call.inputs) < 3 or call.inputs[2] is None:
        return 6
    if call.options.keepNumDims:
        return 5
    return 3 if call.is_hybrid else 1


def _transpose_conv(call: _Call) -> int:
    if call.options.fusedActivationFunction:
        return 4
    return 3 if len(call.inputs) > 3 else 1


def _resize_nearest(call: _Call) -> int:
    return 3 if call.options.halfPixelCenters or call.options.alignCorners else 1


_BY_FORM: dict[str, Callable[[_Call], int]] = {
    "BROADCAST_TO": lambda call: 2,
    "CAST": lambda call: _BY_TYPE["CAST"].get(_TYPES[call.output.type], 1),
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise_conv,
    "DEQUANTIZE": lambda call: 5 if call.has_many_scales(0) else 1,
    "EMBEDDING_LOOKUP": lambda call: 4 if call.dtype(1) == "int4" or call.has_many_scales(1) else 1,
    "FULLY_CONNECTED": _fully_connected,
    "QUANTIZE": lambda call: 2 if call.output.type == schema.TensorType.INT16 else 1,
    "RESIZE_BILINEAR": lambda call: 3 if call.options.halfPixelCenters else 1,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "TRANSPOSE": lambda call: 6 if _rank(call.inputs[0]) > 5 else 1,
    "TRANSPOSE_CONV": _transpose_conv,
}


def _rank(tensor: Any) -> int:
    return 0 if tensor.shape is None else len(tensor.shape)


def operator_version(name: str, operator: Any, tensors: Sequence[Any]) -> int:
    """The lowest version of a builtin that takes this operator's types, ranks and options."""
    if name not in _BY_TYPE and name not in _BY_RANK and name not in _BY_FORM:
        return 1
    data = tensors[operator.inputs[_DATA_OPERAND.get(name, 0)]]
    version = _BY_TYPE.get(name, {}).get(_TYPES[data.type], 1)
    if name in _BY_RANK and _rank(data) > 4:
        version = max(version, _BY_RANK[name])
    if name in _BY_FORM:
        inputs = [None if index < 0 else tensors[index] for index in operator.inputs]
        version = max(version, _BY_FORM[name](_Call(inputs, tensors[operator.outputs[0]], operator.builtinOptions)))
    return version


@functools.cache
def oldest_release(name: str, version: int) -> Release | None:
    """The first runtime with this version of a builtin, such as (2, 14). None where the table does not say."""
    releases = _RELEASES.get(name, "").split()
    return tuple(map(int, releases[version - 1].split("."))) if 0 < version <= len(releases) else None


class Requirement(NamedTuple):
    """What one operator of a file asks of a runtime."""

    subgraph: int
    position: int
    operator: str
    version: int
    release: Release | None


def runtime_requirements(tflite: bytes) -> list[Requirement]:
    """For a file from any converter. An operator's version is the declared one, or what it needs if that is higher."""
    model, found = schema.ModelT.InitFromPackedBuf(tflite, 0), []
    for number, subgraph in enumerate(model.subgraphs):
        for position, operator in enumerate(subgraph.operators or ()):
            code = model.operatorCodes[operator.opcodeIndex]
            name = _OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")
            version = max(code.version, operator_version(name, operator, subgraph.tensors))
            found.append(Requirement(number, position, name, version, oldest_release(name, version)))
    return found
