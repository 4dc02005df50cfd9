"""How coarsely a TFLite file computes each tensor. Only what a tensor is computed from counts."""

from __future__ import annotations

import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from ai_edge_litert import schema_py_generated as schema

from pytest_onnx2tf._candidate.quick_tables import root

Storage = Literal[
    "float32",
    "float16",
    "float16_arithmetic",
    "int8_weights",
    "dynamic_int8",
    "int16",
    "int8",
    "int4_weights",
    "dynamic_int4",
]
"""The coarsest numbers on the way to a tensor. Each name allows for those before it: int16 has int8 weights.

``_weights`` are only dequantized. A ``dynamic_`` kernel takes them as they are, and so rounds its input to 8 bits too.
"""

_ORDER: tuple[Storage, ...] = typing.get_args(Storage)
_OPERATORS, _TYPES = schema.BuiltinOperator, schema.TensorType
_BELOW_A_BYTE = {code for name, code in vars(_TYPES).items() if name in ("INT2", "INT4", "UINT4")}
_ONLY_READING = (_OPERATORS.DEQUANTIZE, _OPERATORS.GATHER, _OPERATORS.EMBEDDING_LOOKUP)
_IN_A_KERNEL: Mapping[Storage, Storage] = {"int8_weights": "dynamic_int8", "int4_weights": "dynamic_int4"}
# The options of each operator that runs subgraphs, and the fields that name those whose results it gives.
_CALLERS = {
    _OPERATORS.IF: (schema.IfOptions, ("ThenSubgraphIndex", "ElseSubgraphIndex")),
    _OPERATORS.WHILE: (schema.WhileOptions, ("BodySubgraphIndex",)),
    _OPERATORS.STABLEHLO_COMPOSITE: (schema.StableHLOCompositeOptions, ("DecompositionSubgraphIndex",)),
}


def coarsest(storages: Iterable[Storage]) -> Storage:
    return max(storages, key=_ORDER.index, default="float32")


def builtin_code(code: Any) -> int:
    """An operator's number. Old files set only the deprecated 8-bit field."""
    return max(code.BuiltinCode(), code.DeprecatedBuiltinCode())


def tensor_precisions(data: bytes) -> list[Storage]:
    """For each tensor of the main graph, by index."""
    return _Reader(root(data)).tensors(0)


class _Reader:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._codes = [builtin_code(model.OperatorCodes(index)) for index in range(model.OperatorCodesLength())]
        self._results: dict[int, Storage] = {}

    def tensors(self, subgraph: int) -> list[Storage]:
        graph = self._model.Subgraphs(subgraph)
        tensors = [graph.Tensors(index) for index in range(graph.TensorsLength())]
        own = [self._own(tensor) for tensor in tensors]
        found = own.copy()
        halves = {index for index, tensor in enumerate(tensors) if tensor.Type() == _TYPES.FLOAT16}
        if self._model.SubgraphsLength() == 1 and set(found) <= {"float32"} and not halves:
            return found
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            code = self._codes[operator.OpcodeIndex()]
            if code == _OPERATORS.SHAPE:
                continue
            inputs = [index for index in map(operator.Inputs, range(operator.InputsLength())) if index >= 0]
            before = [found[index] for index in inputs]
            if code not in _ONLY_READING:
                before += [_IN_A_KERNEL[own[index]] for index in inputs if own[index] in _IN_A_KERNEL]
            before += map(self._result, _called(operator, code))
            for index in map(operator.Outputs, range(operator.OutputsLength())):
                # A cast computes nothing. If the model has none, it is a fault, and must not earn a tolerance.
                in_half = index in halves and code != _OPERATORS.CAST
                # The rows of a table are weights still, though they are no constant.
                is_rows = code == _OPERATORS.GATHER and own[inputs[0]] in _IN_A_KERNEL
                found[index] = coarsest(
                    before if is_rows else [*before, "float16_arithmetic" if in_half else own[index]]
                )
        return found

    def _result(self, subgraph: int) -> Storage:
        if subgraph not in self._results:
            self._results[subgraph] = "float32"  # A subgraph may call itself.
            graph, found = self._model.Subgraphs(subgraph), self.tensors(subgraph)
            self._results[subgraph] = coarsest(found[graph.Outputs(i)] for i in range(graph.OutputsLength()))
        return self._results[subgraph]

    def _own(self, tensor: Any) -> Storage:
        kind = tensor.Type()
        if kind in _BELOW_A_BYTE:
            return "int4_weights"
        if kind == _TYPES.FLOAT16:
            return "float16" if self._is_constant(tensor) else "float32"
        if kind not in (_TYPES.INT8, _TYPES.UINT8, _TYPES.INT16):
            return "float32"
        quantization = tensor.Quantization()
        if quantization is None or not (quantization.ScaleLength() or quantization.DetailsType()):
            return "float32"
        if kind == _TYPES.INT16:
            return "int16"
        return "int8_weights" if self._is_constant(tensor) else "int8"

    def _is_constant(self, tensor: Any) -> bool:
        buffer = self._model.Buffers(tensor.Buffer())
        return bool(buffer.DataLength() or buffer.Size())


def _called(operator: Any, code: int) -> list[int]:
    if code not in _CALLERS:
        return []
    kind, fields = _CALLERS[code]
    table, options = operator.BuiltinOptions() or operator.BuiltinOptions2(), kind()
    options.Init(table.Bytes, table.Pos)
    return [getattr(options, field)() for field in fields]
