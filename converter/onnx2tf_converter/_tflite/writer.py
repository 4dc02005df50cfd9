"""Tensors, operators and subgraphs of a TFLite model. Kernels say what to write, and this says how."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from ai_edge_litert import schema_py_generated as schema

from onnx2tf_converter import _graph
from onnx2tf_converter._core import DType, Target
from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._graph import Array, Size
from onnx2tf_converter._tflite import tables
from onnx2tf_converter._tflite.aliasing import unsafe_operands
from onnx2tf_converter._tflite.integer_rules import IntegerRule
from onnx2tf_converter._tflite.quantization import (
    AnyQuantization,
    BlockQuantization,
    ChannelQuantization,
    packed_int4,
    quantization_of,
    with_quantization,
)
from onnx2tf_converter._tflite.versions import operator_version

KernelInput: TypeAlias = "ir.Value | Array | None"

_TENSOR_TYPES = {
    ir.DataType.BFLOAT16: schema.TensorType.BFLOAT16,
    ir.DataType.BOOL: schema.TensorType.BOOL,
    ir.DataType.DOUBLE: schema.TensorType.FLOAT64,
    ir.DataType.FLOAT: schema.TensorType.FLOAT32,
    ir.DataType.FLOAT16: schema.TensorType.FLOAT16,
    **{
        ir.DataType[name]: getattr(schema.TensorType, name)
        for name in ("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32")
    },
}
# The operands whose values decide the size of a kernel's result.
_SIZED_BY = {
    **dict.fromkeys(("BROADCAST_TO", "MIRROR_PAD", "PAD", "PADV2", "RESHAPE", "TILE"), slice(1, 2)),
    **dict.fromkeys(("IF", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "RANGE", "WHERE", "WHILE"), slice(None)),
    **dict.fromkeys((f"UNSORTED_SEGMENT_{name}" for name in ("MAX", "MIN", "PROD", "SUM")), slice(None)),
    "SCATTER_ND": slice(2, 3),
    "STRIDED_SLICE": slice(1, None),
    "TOPK_V2": slice(None),
}
# Below this, the operator that widens float16 weights takes more room than it saves.
_MIN_HALF_ELEMENTS = 256


@dataclass(frozen=True)
class Kernel:
    """How a core operator is written, and the dtypes and the highest rank that every supported runtime gets right."""

    write: Callable[[SubgraphWriter, ir.Node], object]
    dtypes: frozenset[DType]
    rank: int
    integer: IntegerRule | None = None
    """None for an operator that has no kernel for quantized tensors."""


def tensor_type(dtype: ir.DataType | None) -> int:
    assert dtype is not None
    return _TENSOR_TYPES[dtype]


def options(kind: str, **fields: Any) -> tuple[int, Any]:
    """An operator's options, such as `options("Softmax", beta=1.0)`. The schema's defaults are all 0."""
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return getattr(schema.BuiltinOptions, f"{kind}Options"), table


class ModelWriter:
    def __init__(self, kernels: Mapping[str, Kernel], target: Target, half_weights: bool) -> None:
        self.kernels, self.target, self.half_weights = kernels, target, half_weights
        self.subgraphs: list[SubgraphWriter] = []
        self.opcodes: dict[tuple[str, int], int] = {}
        """The index of each operator code, by name and version."""
        # Buffer 0 is the empty one, by convention.
        self.weights: list[Array | None] = [None]
        self.names: set[str] = set()
        self._by_sample: dict[tuple[object, ...], list[int]] = {}

    def add_subgraph(self, graph: Iterable[ir.Node], inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> int:
        """Write nodes as a subgraph and return its index. `inputs` must include all that it reads from outside."""
        writer = SubgraphWriter(self)
        writer.write(graph, inputs, outputs)
        return writer.index

    def buffer(self, data: Array) -> int:
        """The index of a buffer with these bytes. Equal weights are stored once."""
        if not data.size:
            return 0
        small = data.size <= 64
        sample = data if small else data.flat[:: data.size // 61]
        candidates = self._by_sample.setdefault((data.dtype, data.size, sample.tobytes()), [])
        for index in candidates:
            stored = self.weights[index]
            assert stored is not None
            bits = f"u{data.itemsize}"
            if small or np.array_equal(stored.view(bits).reshape(data.shape), data.view(bits)):
                return index
        candidates.append(len(self.weights))
        self.weights.append(data)
        return candidates[-1]

    def unique_name(self, wanted: str) -> str:
        """Tools that edit TFLite files tell tensors apart by name."""
        name = wanted
        while name in self.names:
            name = f"{name}:{len(self.names)}"
        self.names.add(name)
        return name

    def operator_codes(self) -> list[Any]:
        codes = []
        for name, version in self.opcodes:
            code = schema.OperatorCodeT()
            code.builtinCode = getattr(schema.BuiltinOperator, name)
            code.deprecatedBuiltinCode = min(code.builtinCode, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
            code.version = version
            codes.append(code)
        return codes


class SubgraphWriter:
    def __init__(self, model: ModelWriter) -> None:
        self.model, self.index = model, len(model.subgraphs)
        model.subgraphs.append(self)
        self.table = schema.SubGraphT()
        self.table.name = f"subgraph_{self.index}" if self.index else "main"
        self.table.tensors, self.table.operators = [], []
        self.origins: dict[int, _graph.Origin] = {}
        self.operators: list[tuple[str, ir.Node | None]] = []
        self._node: ir.Node | None = None
        self._indices: dict[ir.Value, int] = {}
        self._values: dict[int, ir.Value] = {}
        self._constants: dict[tuple[object, ...], int] = {}

    def write(self, graph: Iterable[ir.Node], inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> None:
        self.table.inputs = [self.tensor(value) for value in inputs]
        for self._node in graph:
            try:
                self.model.kernels[self._node.op_type].write(self, self._node)
            except ConversionError as error:
                raise error._at(self._node.name, self._node.doc_string) from None
        # Each output needs a tensor of its own, to carry its name and to be written by this subgraph.
        taken = set(self.table.inputs)
        self.table.outputs = []
        for value in outputs:
            if self.tensor(value) in taken or value.const_value is not None:
                value = self.copy(value, self.temp(value))
            elif value.uses() and self.on_gpu(value):
                # The accelerator would fold the one reader into the operator before, and so change this output.
                value = self.duplicate(value)
            if self.index == 0 and self._may_have_no_memory(value):
                value = self.op("CAST", [value], [self.temp(value)])
            taken.add(self.tensor(value))
            self.table.outputs.append(self.tensor(value))
        for position, slot in reversed(list(unsafe_operands(self.table, [name for name, _ in self.operators]))):
            self._copy_operand(position, slot)

    def _copy_operand(self, position: int, slot: int) -> None:
        reader, self._node = self.table.operators[position], self.operators[position][1]
        end = len(self.operators)
        reader.inputs[slot] = self.tensor(self.duplicate(self._values[reader.inputs[slot]]))
        for operators in (self.table.operators, self.operators):
            operators[position:] = operators[end:] + operators[position:end]

    def _may_have_no_memory(self, value: ir.Value) -> bool:
        """An empty tensor that its kernel sized while running has none, and the interpreter refuses to return it."""
        if all(isinstance(size, int) and size for size in _graph.shape_of(value)):
            return False
        index = self.tensor(value)
        name, inputs = next(
            (name, operator.inputs)
            for (name, _), operator in zip(self.operators, self.table.operators)
            if index in operator.outputs
        )
        return name in _SIZED_BY and any(not self.table.tensors[at].buffer for at in inputs[_SIZED_BY[name]])

    def op(
        self,
        name: str,
        inputs: Sequence[KernelInput],
        outputs: Sequence[ir.Value],
        chosen: tuple[int, Any] | None = None,
    ) -> ir.Value:
        """Write a builtin operator, and return its first output."""
        if name in self.model.target.avoid:
            raise ConversionError(
                f"it cannot be written without {name}, which is to be avoided",
                hint="Allow that operator, or change the model.",
            )
        operator = tables.OperatorEntry()
        operator.inputs = [-1 if operand is None else self.tensor(operand) for operand in inputs]
        operator.outputs = [self.tensor(value) for value in outputs]
        if chosen is not None:
            operator.builtinOptionsType, operator.builtinOptions = chosen
        code = name, operator_version(name, operator, self.table.tensors)
        operator.opcodeIndex = self.model.opcodes.setdefault(code, len(self.model.opcodes))
        self.table.operators.append(operator)
        self.operators.append((name, self._node))
        return outputs[0]

    def temp(self, like: ir.Value | Sequence[Size], dtype: ir.DataType | None = None) -> ir.Value:
        """A tensor between the operators of one kernel: shaped like a value, or float32 with the given sizes."""
        if not isinstance(like, ir.Value):
            return _graph.new_value(like, dtype or ir.DataType.FLOAT)
        shape = _graph.shape_of(like)
        return self.resized(like, shape) if dtype is None else _graph.new_value(shape, dtype)

    def resized(self, like: ir.Value, shape: Sequence[Size]) -> ir.Value:
        """A tensor between the operators of one kernel, with a value's dtype and scale."""
        return with_quantization(_graph.new_value(shape, like.dtype), quantization_of(like))

    def reshape(self, value: KernelInput, target: KernelInput, result: ir.Value) -> ir.Value:
        if _graph.shape_of(result) == ():
            # An empty shape operand has no buffer, so it would count as run-time data.
            return self.op("RESHAPE", [value], [result], options("Reshape", newShape=[]))
        return self.op("RESHAPE", [value, self.int32(target)], [result])

    def copy(self, value: ir.Value, result: ir.Value) -> ir.Value:
        shape = _graph.shape_of(value)
        target = _graph.reshape_target(shape)
        return self.reshape(value, self.shape(value) if target is None else target, result)

    def duplicate(self, value: ir.Value, result: ir.Value | None = None) -> ir.Value:
        """A copy that shares no memory with its source, and that no runtime fuses away."""
        result = result or self.temp(value)
        # The GPU accelerator takes no MAXIMUM of a tensor with itself.
        if self.on_gpu(value):
            return self.op("NEG", [self.op("NEG", [value], [self.temp(value)])], [result])
        return self.op("MAXIMUM", [value, value], [result])

    def on_gpu(self, value: ir.Value) -> bool:
        return self.model.target.gpu and value.dtype == ir.DataType.FLOAT

    def shape(self, value: ir.Value) -> ir.Value:
        sizes = self.temp([len(_graph.shape_of(value))], ir.DataType.INT32)
        return self.op("SHAPE", [value], [sizes], options("Shape", outType=schema.TensorType.INT32))

    def int32(self, operand: KernelInput) -> KernelInput:
        """A parameter as the kernels want it."""
        array = _graph.const_of(operand) if isinstance(operand, ir.Value) else operand
        if array is not None:
            return array.astype(np.int32)
        assert isinstance(operand, ir.Value)
        if operand.dtype == ir.DataType.INT32:
            return operand
        return self.op("CAST", [operand], [self.temp(operand, ir.DataType.INT32)])

    def tensor(self, operand: ir.Value | Array) -> int:
        """The index of a tensor, which is declared when first mentioned."""
        if not isinstance(operand, ir.Value):
            return self._constant(np.asarray(operand))
        if operand not in self._indices:
            quantization = quantization_of(operand)
            if (array := _graph.const_of(operand)) is not None:
                self._indices[operand] = self._constant(array, quantization)
            else:
                named = _graph.origin(operand)
                index = self.declare(_graph.shape_of(operand), operand.dtype, named.name if named else None)
                self._indices[operand], self._values[index] = index, operand
                self._set_quantization(index, quantization)
                if named is not None:
                    self.origins[index] = named
        return self._indices[operand]

    def _set_quantization(self, index: int, quantization: AnyQuantization | None) -> None:
        if quantization is None:
            return
        tensor = self.table.tensors[index]
        parameters = tensor.quantization = schema.QuantizationParametersT()
        if isinstance(quantization, BlockQuantization):
            tensor.type = schema.TensorType.INT4
            parameters.detailsType = schema.QuantizationDetails.BlockwiseQuantization
            blocks = parameters.details = schema.BlockwiseQuantizationT()
            blocks.scales, blocks.zeroPoints = self.tensor(quantization.scales), -1
            blocks.blockSize = quantization.block_size
        elif isinstance(quantization, ChannelQuantization):
            parameters.scale = quantization.scales.astype(np.float32)
            parameters.zeroPoint = np.zeros(quantization.scales.size, np.int64)
            parameters.quantizedDimension = quantization.axis if quantization.scales.size > 1 else 0
        else:
            parameters.scale, parameters.zeroPoint = [quantization.scale], [quantization.zero_point]

    def _constant(self, array: Array, quantization: AnyQuantization | None = None) -> int:
        halved = self._as_half(array)
        stored = array if halved is None else halved
        buffer = self.model.buffer(packed_int4(array) if isinstance(quantization, BlockQuantization) else stored)
        key = (buffer, array.shape, array.dtype, quantization)
        if key not in self._constants:
            if halved is None:
                self._constants[key] = self.declare(array.shape, _graph.ir_dtype(array.dtype), None, buffer)
                self._set_quantization(self._constants[key], quantization)
            else:
                self._constants[key] = self.tensor(self.op("DEQUANTIZE", [halved], [self.temp(array.shape)]))
        return self._constants[key]

    def _as_half(self, array: Array) -> Array | None:
        if not self.model.half_weights or array.dtype != np.float32 or array.size < _MIN_HALF_ELEMENTS:
            return None
        halved = array.astype(np.float16)
        return halved if np.array_equal(halved, array) else None

    def declare(self, shape: Sequence[Size], dtype: ir.DataType | None, name: str | None, buffer: int = 0) -> int:
        """Add a tensor to `table.tensors`."""
        limit = self.model.target.max_rank
        if limit is not None and len(shape) > limit:
            raise ConversionError(
                f"{f'the tensor {name!r}' if name else 'a tensor'} has rank {len(shape)}, and the limit is {limit}",
                hint="Raise max_rank, or change the model.",
            )
        tensor = tables.TensorEntry()
        tensor.shape = [size if isinstance(size, int) else 1 for size in shape]
        if tensor.shape != list(shape):
            tensor.shapeSignature = [size if isinstance(size, int) else -1 for size in shape]
        tensor.type, tensor.buffer, tensor.hasRank = tensor_type(dtype), buffer, True
        role = "constant" if buffer else "tensor"
        tensor.name = self.model.unique_name(name or f"{role}_{len(self.model.names)}")
        self.table.tensors.append(tensor)
        return len(self.table.tensors) - 1
