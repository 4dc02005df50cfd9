"""A TFLite file as objects, with the flow of its main graph."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter._for_plugin import read_origins
from pytest_onnx2tf._candidate.quick_tables import root
from pytest_onnx2tf._check.nodes.flow import Flow, Step
from pytest_onnx2tf._check.nodes.grids import TYPES, Grid, dtype_of, is_quantized
from pytest_onnx2tf._check.nodes.operators import SIZING_IN_FILE
from pytest_onnx2tf._source.model import Array

_OPERATOR_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_SMALL_CONSTANT_BYTES = 1 << 14
_REARRANGING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "QUANTIZE", "DEQUANTIZE", "CAST")
_ERRATIC = ("RANDOM_", "MULTINOMIAL", "STABLEHLO_RNG", "VAR_HANDLE", "HASHTABLE")


def indices(numbers: Iterable[int] | None) -> list[int]:
    """A vector of tensor indices, which the schema gives as an array or as None."""
    if isinstance(numbers, np.ndarray):
        return list(numbers.tolist())
    return [] if numbers is None else [int(number) for number in numbers]


def subgraph_fields(options: Any) -> list[str]:
    """The fields of an operator's options that name a subgraph."""
    return [] if options is None else [field for field in vars(options) if field.endswith("SubgraphIndex")]


class TfliteGraph:
    """The weights stay where they are, in ``data``."""

    def __init__(self, data: bytes) -> None:
        self.data, self.origins = data, read_origins(data)
        self.model = schema.ModelT.InitFromObj(root(data))
        self.main = self.model.subgraphs[0]
        self.tensors: list[Any] = self.main.tensors
        self.operators: list[Any] = self.main.operators or []
        self.inputs, self.outputs = indices(self.main.inputs), indices(self.main.outputs)
        codes = self.model.operatorCodes or []
        self._kinds = [_OPERATOR_NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode), "") for code in codes]
        rounded = (index for index, tensor in enumerate(self.tensors) if self.is_narrow(tensor))
        self.flow = Flow([self._step(operator) for operator in self.operators], self.inputs, rounded)

    def _step(self, operator: Any) -> Step[int]:
        read = tuple(index for index in indices(operator.inputs) if index >= 0)
        erratic = any(
            self.kind(inner).startswith(_ERRATIC) or any(tensor.isVariable for tensor in operands)
            for inner, operands in self.within(operator, self.main)
        )
        kind = self.kind(operator)
        sizing = tuple(read[position] for position in SIZING_IN_FILE.get(kind, ()) if position < len(read))
        written, reads_shape = tuple(indices(operator.outputs)), kind in ("SHAPE", "RANK")
        return Step(read, written, reads_shape, erratic, sizing, kind == "WHERE", rearranges=kind in _REARRANGING)

    def kind(self, operator: Any) -> str:
        return self._kinds[operator.opcodeIndex]

    def content(self, tensor: Any) -> Array:
        """A constant's bytes. Empty for a tensor that is computed."""
        buffer = self.model.buffers[tensor.buffer]
        if buffer.offset > 1:
            return np.frombuffer(self.data, np.uint8, buffer.size, buffer.offset)
        return np.zeros(0, np.uint8) if buffer.data is None else buffer.data

    def small_constant(self, tensor: Any) -> Array | None:
        """The plain numbers that a tensor holds, also where the file widens them from float16 first."""
        tensor = self._stored_behind.get(id(tensor), tensor)
        content, dtype = self.content(tensor), dtype_of(tensor)
        if dtype is None or is_quantized(tensor) or tensor.sparsity is not None:
            return None
        return content.view(dtype) if 0 < content.size <= _SMALL_CONSTANT_BYTES else None

    @functools.cached_property
    def _stored_behind(self) -> dict[int, Any]:
        return {
            id(graph.tensors[operator.outputs[0]]): graph.tensors[operator.inputs[0]]
            for graph in self.model.subgraphs
            for operator in graph.operators or ()
            if self.kind(operator) == "DEQUANTIZE"
        }

    def within(self, operator: Any, graph: Any) -> Iterator[tuple[Any, list[Any]]]:
        """An operator and those of its subgraphs, each with the tensors that it reads and writes."""
        operands = indices(operator.inputs) + indices(operator.outputs)
        yield operator, [graph.tensors[index] for index in operands if index >= 0]
        for options in (operator.builtinOptions, operator.builtinOptions2):
            for field in subgraph_fields(options):
                subgraph = self.model.subgraphs[getattr(options, field)]
                for inner in subgraph.operators or ():
                    yield from self.within(inner, subgraph)

    def tensors_of(self, steps: Iterable[int]) -> list[Any]:
        """All that these operators read and write, in their subgraphs too."""
        nested = (self.within(self.operators[index], self.main) for index in steps)
        return [tensor for operators in nested for _, operands in operators for tensor in operands]

    @functools.cached_property
    def _computes_in_half(self) -> bool:
        """A mere cast to float16 and back is kept as it is: if the model has none, it is a fault."""
        return any(
            self.kind(operator) != "CAST" and graph.tensors[index].type == TYPES.FLOAT16
            for graph in self.model.subgraphs
            for operator in graph.operators or ()
            for index in indices(operator.outputs)
        )

    @functools.cached_property
    def _plain_integers(self) -> set[int]:
        return {id(graph.tensors[index]) for graph in self.model.subgraphs for index in self._scaled_for_one(graph)}

    def _scaled_for_one(self, graph: Any) -> Iterator[int]:
        """The tensors that have a scale only for the operator that converts them. To the rest they are integers."""
        readers = defaultdict(set, {index: {"output"} for index in indices(graph.outputs)})
        for operator in graph.operators or ():
            for index in indices(operator.inputs):
                readers[index].add(self.kind(operator))
        for operator in graph.operators or ():
            if self.kind(operator) == "QUANTIZE":
                yield from (index for index in indices(operator.outputs) if readers[index] == {"CAST"})
            elif not any(is_quantized(graph.tensors[index]) for index in indices(operator.inputs) if index >= 0):
                yield from (index for index in indices(operator.outputs) if readers[index] == {"DEQUANTIZE"})

    def grid(self, tensor: Any) -> Grid | None:
        return Grid.of(tensor) if self.is_narrow(tensor) else None

    def holds_plain_integers(self, tensor: Any) -> bool:
        return is_quantized(tensor) and id(tensor) in self._plain_integers

    def is_narrow(self, tensor: Any) -> bool:
        """Whether the tensor holds real numbers more coarsely than float32."""
        if tensor.type == TYPES.FLOAT16:
            return tensor.sparsity is None and (self._computes_in_half or bool(self.content(tensor).size))
        return is_quantized(tensor) and tensor.sparsity is None and id(tensor) not in self._plain_integers
