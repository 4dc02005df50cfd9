"""Find where a TFLite file computes with an integer input in a type that cannot hold all its values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_onnx2tf._candidate.quick_tables import root
from pytest_onnx2tf._candidate.tflite_file import dtype_name, io_indices, operator_names, text

# A result of these holds the values of any input, or something computed from them.
_COMBINING = frozenset(
    {"ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"}
    | {"ADD_N", "CONCATENATION", "PACK", "SELECT", "SELECT_V2", "BITWISE_XOR", "RIGHT_SHIFT", "BATCH_MATMUL"}
)
# These take data first. Their other inputs are indices and sizes, which are small anyway.
_OF_FIRST_INPUT = frozenset(
    {"ABS", "NEG", "SIGN", "SQUARE", "FLOOR", "CEIL", "ROUND", "CUMSUM", "SUM", "MEAN", "TOPK_V2", "FULLY_CONNECTED"}
    | {"REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "BROADCAST_TO"}
    | {"SLICE", "STRIDED_SLICE", "SPLIT_V", "UNPACK", "TILE", "GATHER", "GATHER_ND", "PAD", "PADV2", "REVERSE_V2"}
)


@dataclass(frozen=True)
class Narrowing:
    """A tensor that holds an input's integers in fewer bits, and whose values are then used as numbers."""

    position: int
    """Of the input, in the file's order."""
    tensor: str
    dtype: str


def largest_integer(dtype: str) -> int:
    """Up to which number the type holds every integer."""
    return 2 ** (np.finfo(dtype).nmant + 1) if dtype.startswith("float") else int(np.iinfo(dtype).max)


def narrowings(data: bytes) -> list[Narrowing]:
    """Those of the main graph. One that only becomes an index, or a real number for good, does not count."""
    model = root(data)
    graph, (inputs, outputs) = model.Subgraphs(0), io_indices(model)

    def dtype(tensor: int) -> str:
        return dtype_name(graph.Tensors(tensor))

    wide = {tensor: position for position, tensor in enumerate(inputs) if dtype(tensor) in ("int32", "int64")}
    narrow: dict[int, Narrowing] = {}
    found: list[Narrowing] = []
    names = operator_names(model)
    for operator in map(graph.Operators, range(graph.OperatorsLength() if wide else 0)):
        name = names[operator.OpcodeIndex()]
        if name != "CAST" and name not in _COMBINING and name not in _OF_FIRST_INPUT:
            continue
        result = operator.Outputs(0)
        for source in map(operator.Inputs, range(operator.InputsLength() if name in _COMBINING else 1)):
            if name == "CAST" and not dtype(result).startswith(("int", "uint", "float")):
                continue
            if name == "CAST" and source in narrow:
                found += [narrow[source]] if "int" in dtype(source) or "int" in dtype(result) else []
            elif source in narrow:
                narrow[result] = narrow[source]
            elif source in wide and largest_integer(dtype(result)) < largest_integer(dtype(source)):
                narrow[result] = Narrowing(wide[source], text(graph.Tensors(result).Name()), dtype(result))
            elif source in wide:
                wide[result] = wide[source]
    found += [narrow[tensor] for tensor in outputs if tensor in narrow and "int" in dtype(tensor)]
    return list({(each.position, each.dtype): each for each in found}.values())
